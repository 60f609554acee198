//! The handle that callers hold.

use std::{ops::Deref, sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, mpsc, oneshot};

use super::{Endpoints, Error, Operation, Replica, TlsFiles, supervisor};

/// How to reach a database.
#[derive(Clone, Debug)]
pub struct Config {
    pub endpoints: Endpoints,
    pub tls: Option<TlsFiles>,
    pub limits: Limits,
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
        Self { probe: Duration::from_secs(5), reply: Duration::from_mins(1), message_bytes: 128 << 20 }
    }
}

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

pub(super) enum Request {
    Transact(Vec<Operation>),
    Steal(&'static str),
}

pub(super) type Answer = oneshot::Sender<Result<(), Error>>;
pub(super) type Commands = mpsc::Receiver<(Request, Answer)>;

pub(super) struct Shared<R> {
    pub replica: RwLock<R>,
    pub status: Mutex<Status>,
    pub changed: Notify,
}

pub(super) struct Status {
    pub link: Link,
    pub locks: Vec<&'static str>,
    pub stats: Stats,
}

/// A connection that mends itself, and a replica that follows the server. It ends with its last clone.
pub struct Client<R> {
    shared: Arc<Shared<R>>,
    commands: mpsc::Sender<(Request, Answer)>,
}

impl<R> Clone for Client<R> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), commands: self.commands.clone() }
    }
}

impl<R: Replica> Client<R> {
    /// Starts connecting on the current Tokio runtime, and returns at once.
    pub fn connect(config: Config) -> Self {
        let link = Link::Down { reason: format!("connecting to {}", config.endpoints) };
        let shared = Arc::new(Shared {
            replica: RwLock::default(),
            status: Mutex::new(Status { link, locks: Vec::new(), stats: Stats::default() }),
            changed: Notify::new(),
        });
        let (commands, receiver) = mpsc::channel(16);
        tokio::spawn(supervisor::run(config, shared.clone(), receiver));
        Self { shared, commands }
    }

    pub fn link(&self) -> Link {
        self.shared.status.lock().link.clone()
    }

    pub fn stats(&self) -> Stats {
        self.shared.status.lock().stats
    }

    /// The replica; while the link is down, as it last was. Updates wait for the guard, so never hold it across an await.
    pub fn read(&self) -> impl Deref<Target = R> + '_ {
        self.shared.replica.read_recursive()
    }

    /// Returns once the replica, the link or a lock has changed since the last return. For one consumer.
    pub async fn changed(&self) {
        self.shared.changed.notified().await;
    }

    /// Takes a lock from whoever holds it. It is lost with the session, or to the next client that steals it.
    pub async fn steal(&self, lock: &'static str) -> Result<(), Error> {
        self.request(Request::Steal(lock)).await
    }

    pub fn holds(&self, lock: &str) -> bool {
        self.shared.status.lock().locks.contains(&lock)
    }

    /// Runs a transaction once, never again after a lost connection. On success the replica already shows its result.
    pub async fn transact(&self, operations: Vec<Operation>) -> Result<(), Error> {
        let outcome = self.request(Request::Transact(operations)).await;
        let stats = &mut self.shared.status.lock().stats;
        *if outcome.is_ok() { &mut stats.transactions } else { &mut stats.failures } += 1;
        outcome
    }

    async fn request(&self, request: Request) -> Result<(), Error> {
        let (answer, outcome) = oneshot::channel();
        self.commands.send((request, answer)).await.map_err(|_| Error::Down("the client has stopped".to_owned()))?;
        outcome.await.unwrap_or(Err(Error::Interrupted))
    }
}
