//! OVN's northbound database: a cache of it, and transactions that turn present rows into wanted ones.
//!
//! ```text
//! server ──> Northbound ──┐
//!            wanted Rows ─┴─> Transaction ──> Ovn::commit ──> server
//! ```
//!
//! A row is ours when its `external_ids` hold `vendor=postern` and name a gateway. No other row is ever written, except
//! for the `policies` column of a router.

mod converge;
mod northbound;
mod records;
mod rows;
mod table;
mod topology;
mod transaction;

use std::ops::Deref;

pub use northbound::{Changes, Northbound};
pub use rows::{Action, Bfd, ForeignPolicy, Owner, OwnerKey, Policy, Rows};
pub use topology::Port;
pub use transaction::{Obstacle, Transaction};

use crate::ovsdb::{self, Client, Limits};
pub use crate::ovsdb::{Error, Link, Stats};

/// The OVSDB lock that a writer must hold.
const LOCK: &str = "postern";

/// How to reach the northbound database.
#[derive(Clone, Debug)]
pub struct Config {
    pub endpoints: ovsdb::Endpoints,
    pub tls: Option<ovsdb::TlsFiles>,
}

/// A connection to the northbound database that mends itself. It ends with its last clone.
#[derive(Clone)]
pub struct Ovn(Client<Northbound>);

impl Ovn {
    /// Starts connecting on the current Tokio runtime, and returns at once.
    pub fn connect(config: Config) -> Self {
        Self::connect_with(config, Limits::default())
    }

    /// Like [`Ovn::connect`], with other limits.
    pub fn connect_with(Config { endpoints, tls }: Config, limits: Limits) -> Self {
        Self(Client::connect(ovsdb::Config { endpoints, tls, limits }))
    }

    pub fn link(&self) -> Link {
        self.0.link()
    }

    /// The cache; while the link is down, as it last was. Updates wait for the guard, so never hold it across an await.
    pub fn read(&self) -> impl Deref<Target = Northbound> + '_ {
        self.0.read()
    }

    /// Returns once the cache, the link or the lock has changed since the last return. For one consumer.
    pub async fn changed(&self) {
        self.0.changed().await;
    }

    /// What changed in the cache since the last call, this client's own commits included.
    pub fn take_changes(&self) -> Changes {
        self.read().take_changes()
    }

    /// Becomes the only client that can commit, until this session ends or another client does the same.
    pub async fn fence(&self) -> Result<(), Error> {
        self.0.steal(LOCK).await
    }

    /// Whether this session holds the lock.
    pub fn fenced(&self) -> bool {
        self.0.holds(LOCK)
    }

    /// Commits all of the transaction or none of it. On success the cache shows the result. An empty one is not sent.
    pub async fn commit(&self, transaction: Transaction) -> Result<(), Error> {
        if transaction.is_empty() {
            return Ok(());
        }
        self.0.transact(transaction.into_operations(LOCK)).await
    }

    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}
