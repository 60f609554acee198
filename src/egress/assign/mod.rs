//! Which replicas are next hops, and which of them each source uses.

mod hops;
mod node_health;
mod probing;
mod replica;

pub use hops::{Evidence, UNREADY_GRACES, assign};
pub use node_health::stranded;
pub use replica::{Hop, InternalPort, Replica};
