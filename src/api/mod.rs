//! Postern's own kinds, slim views of other projects' kinds, and writes as data. No I/O.

mod changes;
mod cluster;
pub mod crd;
pub mod egress_pool;
mod event;
mod finding;
pub mod flow_query;
pub mod gateway;
mod intern;
mod kind;
mod loader;
mod meta;
mod multimap;
pub mod net;
pub(crate) mod review;
mod selector;
pub(crate) mod syntax;
mod table;
mod unknown;
pub mod views;
mod write;

pub use changes::Changes;
pub use cluster::{Cluster, View};
pub use event::{Event, Notice, Subject};
pub use finding::{Finding, Findings, Severity};
pub(crate) use intern::intern;
pub use kind::Kind;
pub use loader::{AnyTable, AnyView, Filter, KindLoader};
pub use meta::{Key, Labels, Meta, OwnerRef, Record, hash};
pub(crate) use multimap::MultiMap;
pub use selector::{NAMESPACE_NAME, Operator, Requirement, Selector};
pub use table::{Table, TableIndex};
pub(crate) use unknown::Unknown;
pub use write::{ApiWrite, Verb, WriteError, WriteResult};
