//! The handle that callers hold.

use std::{ops::Deref, sync::Arc};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, mpsc, oneshot};

use super::{
    Error, Limits, Link, Location, Operation, Replica, Stats,
    shared::{Answer, Request, Shared, Status},
    supervisor,
};

/// A connection that reconnects by itself, and a replica that follows the server. It ends with its last clone.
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
    pub fn connect(location: Location, limits: Limits) -> Self {
        let (client, task) = Self::new(location, limits);
        tokio::spawn(task);
        client
    }

    /// A client, and the task that keeps its connection. The task blocks its thread while a reader holds the replica.
    pub fn new(location: Location, limits: Limits) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let connecting = location.borrow().clone().map(|config| format!("connecting to {}", config.endpoints));
        let link = Link::Down { reason: connecting.unwrap_or_else(|reason| reason) };
        let shared = Arc::new(Shared {
            replica: RwLock::default(),
            status: Mutex::new(Status { link, locks: Vec::new(), stats: Stats::default() }),
            changed: Notify::new(),
        });
        let (commands, receiver) = mpsc::channel(16);
        (Self { shared: shared.clone(), commands }, supervisor::run(location, limits, shared, receiver))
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
