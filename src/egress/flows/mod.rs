//! Flow logs: joins what a gateway's replicas observe of a connection into one record, and names its pod.

mod connections;
mod owners;
mod query;
mod record;
mod store;
#[cfg(test)]
mod tests;

pub use owners::Owners;
pub use query::Reader;
pub use record::{Endpoint, Line, Record, Source, Volume};
pub use store::{Loss, Store};

/// Nanoseconds since the Unix epoch.
pub type Nanoseconds = u64;

const SECOND: Nanoseconds = 1_000_000_000;
