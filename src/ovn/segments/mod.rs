//! The rows of Networks, and the cache that they are compared with.
//!
//! ```text
//! Logical_Switch ── peer port ══ router port ── Logical_Router
//! ```

mod cache;
mod converge;
mod records;
mod segment;

pub use cache::{NetworkCache, NetworkChanges};
pub use segment::{Intent, Segment};
