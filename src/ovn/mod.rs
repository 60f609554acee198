//! OVN's northbound database: a cache of it, and transactions that turn present rows into wanted ones.
//!
//! ```text
//! server ──> Northbound ──┐
//!            wanted Rows ─┴─> Transaction ──> Ovn::commit ──> server
//! ```
//!
//! A row is ours when its `external_ids` hold `vendor=postern` and name a gateway. Of other rows, only the `policies` of
//! a router, the `qos_rules` of a switch and the counter `nb_cfg` are ever written. The rows of Networks have a cache, a
//! lock and marks of their own: see [`NetworkCache`].

mod acl_match;
mod cache;
mod changes;
mod client;
mod converge;
mod draft;
mod footprint;
mod foreign_acls;
mod labels;
mod northbound;
mod obstacle;
pub mod openflow;
mod policy_match;
mod record;
mod records;
mod rows;
mod segments;
mod sequence;
mod switch_rules;
mod table;
mod topology;
mod trace;
mod transaction;
mod view;

pub use cache::Cache;
pub use changes::Changes;
pub use client::Ovn;
pub use footprint::Footprint;
pub use northbound::Northbound;
pub use obstacle::Obstacle;
pub use ovsdb::{Config, Error, Link, Location, Stats};
pub use policy_match::{Addresses, Match, Term, protocol};
pub use rows::{Acl, Action, Bfd, Direction, ForeignPolicy, Mark, Members, Owner, Policy, Rows, Verdict};
pub use segments::{Intent, NetworkCache, NetworkChanges, Segment};
pub use sequence::Sequence;
pub use topology::{Port, RouterPort};
pub use trace::{Candidate, Packet, last_byte};
pub use transaction::Transaction;
pub use view::{AclEffect, Crossing, OvnView};
