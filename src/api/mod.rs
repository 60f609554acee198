//! Postern's own kind in both versions, and slim views of other projects' kinds. No I/O.

mod changes;
mod cluster;
pub mod crd;
mod finding;
pub mod gateway;
mod meta;
pub mod net;
pub mod review;
mod selector;
pub mod syntax;
mod unknown;
pub mod views;

pub use changes::Changes;
pub use cluster::{Cluster, Kind, Table, View};
pub use finding::{Finding, Findings, Severity};
pub use meta::{Key, Labels, Meta, OwnerRef, Record, hash};
pub use selector::{Operator, Requirement, Selector};
pub(crate) use unknown::Unknown;
