//! Why a request failed.

/// Why a request failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was sent.
    #[error("the database is not connected: {0}")]
    Down(String),
    /// The request may or may not have taken effect. Read again before trying again.
    #[error("the connection was lost before the database answered, so the outcome is unknown")]
    Interrupted,
    /// A `wait` operation failed. Nothing was written.
    #[error("table {table} changed after it was read; nothing was written")]
    Conflict { table: &'static str },
    /// A row has a unique key that another row has too. Nothing was written.
    #[error("the database refused the transaction: {0}")]
    Constraint(String),
    /// The server is a backup, or does not let this client write. The client moves on to the next endpoint.
    #[error("the database takes no writes here: {0}")]
    ReadOnly(String),
    /// An `assert` operation failed. Nothing was written.
    #[error("this connection does not hold the database lock; nothing was written")]
    NotLockOwner,
    /// The server refused the request. Nothing was written.
    #[error("the database refused {what}: {reason}")]
    Refused { what: String, reason: String },
}

impl Error {
    /// Whether the cache was behind, so that planning again from the cache is likely to succeed.
    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Conflict { .. } | Self::Constraint(_))
    }
}

/// Why a connection could not be used, or ended.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("the server closed the connection")]
    Closed,
    #[error("the server does not answer")]
    Silent,
    #[error("the server sent a message of more than {0} bytes")]
    TooLarge(usize),
    #[error("the server does not speak OVSDB: {0}")]
    Protocol(String),
    #[error("this member is at log index {index}, and {seen} was already seen")]
    Stale { index: i64, seen: i64 },
    #[error("{0}")]
    Unusable(String),
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Protocol(error.to_string())
    }
}
