//! Where a database is, and how long to wait for it.

use std::time::Duration;

use tokio::sync::watch;

use super::{Endpoints, Tls};

/// How to reach a database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub endpoints: Endpoints,
    pub tls: Option<Tls>,
}

/// A [`Config`] that may change, or the reason why there is none yet.
pub type Location = watch::Receiver<Result<Config, String>>;

impl Config {
    /// A location that never changes.
    pub fn fixed(self) -> Location {
        watch::channel(Ok(self)).1
    }
}

/// When to give up on a connection.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The silence after which an echo is sent, the time allowed for its answer, and the time allowed to connect.
    pub probe: Duration,
    /// The time allowed for any other answer.
    pub reply: Duration,
    /// The largest message accepted. The first contents of all watched tables are one message.
    pub message_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { probe: Duration::from_secs(5), reply: Duration::from_mins(1), message_bytes: 512 << 20 }
    }
}
