//! OVN's northbound database: a cache of it, and transactions that turn present rows into wanted ones.
//!
//! ```text
//! server ──> Northbound ──┐
//!            wanted Rows ─┴─> Transaction ──> Ovn::commit ──> server
//! ```
//!
//! A row is ours when its `external_ids` hold `vendor=postern` and name a gateway. No other row is ever written, except
//! for the `policies` column of a router and the `qos_rules` column of a switch. The rows of Networks have a cache, a
//! lock and marks of their own: see [`Switchboard`].

mod converge;
mod fence;
mod labels;
mod northbound;
mod record;
mod records;
mod rows;
mod segments;
mod switch_rules;
mod table;
mod topology;
mod transaction;

use std::ops::Deref;

pub use fence::Fence;
pub use northbound::{Changes, Northbound};
pub use rows::{Acl, Action, Bfd, Direction, ForeignPolicy, Mark, Owner, OwnerKey, Policy, Rows, Verdict};
pub use segments::{Intent, Segment, Switchboard, Touched};
pub use topology::{Port, RouterPort};
pub use transaction::{Obstacle, Transaction};

use crate::ovsdb::{self, Client, Limits, Replica};
pub use crate::ovsdb::{Error, Link, Stats};

/// The part of the database that one module follows.
pub trait Cache: Replica {
    /// The OVSDB lock that a writer of these rows must hold.
    const LOCK: &'static str;
}

impl Cache for Northbound {
    const LOCK: &'static str = "postern";
}

/// How to reach the northbound database.
#[derive(Clone, Debug)]
pub struct Config {
    pub endpoints: ovsdb::Endpoints,
    pub tls: Option<ovsdb::TlsFiles>,
}

/// A connection to the northbound database that mends itself. It ends with its last clone.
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
        Self::open(config, limits)
    }

    /// What changed in the cache since the last call, this client's own commits included.
    pub fn take_changes(&self) -> Changes {
        self.read().take_changes()
    }
}

impl<C: Cache> Ovn<C> {
    /// Like [`Ovn::connect_with`], for any cache.
    pub fn open(Config { endpoints, tls }: Config, limits: Limits) -> Self {
        Self(Client::connect(ovsdb::Config { endpoints, tls, limits }))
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
    pub async fn fence(&self) -> Result<(), Error> {
        self.0.steal(C::LOCK).await
    }

    /// Whether this session holds the lock.
    pub fn fenced(&self) -> bool {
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
    pub async fn commit_unfenced(&self, transaction: Transaction) -> Result<(), Error> {
        self.0.transact(transaction.into_operations(None)).await
    }

    pub fn stats(&self) -> Stats {
        self.0.stats()
    }
}
