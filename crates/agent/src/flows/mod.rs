//! What an agent tells the controller of the connections that it translates.
//!
//! ```text
//! the kernel's events and table ──> Tracker ──> Backlog ──> a port on loopback ──> the kubelet ──> each controller replica
//! ```
//!
//! Counts are totals of one kernel, so an observation may be repeated. The controller adds up those of several replicas.

mod backlog;
mod message;
mod tracker;

pub use backlog::Backlog;
pub use message::{Batch, Counts, Flow, Header, MOST_BYTES, Observation, Receipt, State, VERSION, decode, encode};
pub use tracker::{Entry, Event, Role, Tracker};

/// In nanoseconds since 1970, as the times of all messages are.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos().try_into().unwrap_or(u64::MAX)
}
