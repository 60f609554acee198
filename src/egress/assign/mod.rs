//! Which replicas are next hops, and which of them each source uses.

mod buckets;
mod hops;
mod node_health;
mod replica;

pub use buckets::winner;
pub use hops::{Evidence, UNREADY_GRACES, assign};
pub use node_health::stranded;
pub use replica::{Hop, InternalPort, Replica};
