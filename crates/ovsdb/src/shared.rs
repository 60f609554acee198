//! What a client and its connection's task share.

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, mpsc, oneshot};

use super::{Error, Operation};

/// The state of the connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    /// The replica is whole and follows the server. Each new connection has a higher `session`.
    Up {
        session: u64,
    },
    Down {
        reason: String,
    },
}

/// Counts since the client was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Transactions that committed.
    pub transactions: u64,
    /// Transactions that did not, or whose outcome is unknown.
    pub failures: u64,
    /// Sessions after the first.
    pub reconnects: u64,
}

pub(crate) enum Request {
    Transact(Vec<Operation>),
    Steal(&'static str),
}

pub(crate) type Answer = oneshot::Sender<Result<(), Error>>;
pub(crate) type Commands = mpsc::Receiver<(Request, Answer)>;

pub(crate) struct Shared<R> {
    pub replica: RwLock<R>,
    pub status: Mutex<Status>,
    pub changed: Notify,
}

pub(crate) struct Status {
    pub link: Link,
    pub locks: Vec<&'static str>,
    pub stats: Stats,
}
