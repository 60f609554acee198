//! Which replicas are next hops, and which of them each source uses.

mod hops;
mod node_health;
mod probing;
mod replica;
mod session_restarts;

pub use hops::{Evidence, UNREADY_GRACES, assign};
pub use node_health::stranded;
pub use replica::{Hop, InternalPort, Replica};
pub use session_restarts::next_restart_change;
