//! The connection to the northbound database.

use std::ops::Deref;

use ovsdb::{Client, Config, Error, Limits, Link, Location, Stats};

use super::{Cache, Northbound, Transaction};

/// A connection to the northbound database that reconnects by itself. It ends with its last clone.
pub struct Ovn<C = Northbound>(Client<C>);

impl<C> Clone for Ovn<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl Ovn {
    /// Starts connecting on the current Tokio runtime, and returns at once.
    pub fn connect(config: Config) -> Self {
        Self::connect_with(config, Limits::default())
    }

    /// Like [`Ovn::connect`], with other limits.
    pub fn connect_with(config: Config, limits: Limits) -> Self {
        Self(Client::connect(config.fixed(), limits))
    }
}

impl<C: Cache> Ovn<C> {
    /// A client, and the task that keeps its connection: see [`Client::new`].
    pub fn new(location: Location) -> (Self, impl Future<Output = ()> + Send + 'static) {
        let (client, task) = Client::new(location, Limits::default());
        (Self(client), task)
    }

    pub fn take_changes(&self) -> C::Changes {
        self.read().take_changes()
    }

    pub fn link(&self) -> Link {
        self.0.link()
    }

    /// The cache; while the link is down, as it last was. Updates wait for the guard, so never hold it across an await.
    pub fn read(&self) -> impl Deref<Target = C> + '_ {
        self.0.read()
    }

    /// Returns once the cache, the link or the lock has changed since the last return. For one consumer.
    pub async fn changed(&self) {
        self.0.changed().await;
    }

    /// Becomes the only client that can commit, until this session ends or another client does the same.
    pub async fn lock(&self) -> Result<(), Error> {
        self.0.steal(C::LOCK).await
    }

    /// Whether this session holds the lock.
    pub fn is_locked(&self) -> bool {
        self.0.holds(C::LOCK)
    }

    /// Commits all of the transaction or none of it. On success the cache shows the result. An empty one is not sent.
    pub async fn commit(&self, transaction: Transaction) -> Result<(), Error> {
        if transaction.is_empty() {
            return Ok(());
        }
        self.0.transact(transaction.into_operations(Some(C::LOCK))).await
    }

    /// Commits whoever holds the lock, for a person's command. The guards against a stale cache still apply.
    pub async fn commit_unlocked(&self, transaction: Transaction) -> Result<(), Error> {
        self.0.transact(transaction.into_operations(None)).await
    }

    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}
