//! Elects the one replica that holds a gateway's egress addresses.
//!
//! Two replicas cannot tell each other's death from a partition by themselves, so the external gateway decides: a replica
//! counts on a peer's silence only while that router answers it. Replicas that both reach the router also reach each other,
//! because a heartbeat goes over the internal network, over the external one and, if those fail, as a ping that the router
//! answers to the peer.
//!
//! ```text
//! Standby ──no holder is heard──> Claiming ──every live peer has seen the claim──> Holding
//! Holding ──a peer is fitter──> Offering ──it accepts, and has every connection──> Released ──it holds──> Standby
//! ```
//!
//! The holder's lease counts from a heartbeat that its peers have heard, or would have. It is shorter than the silence
//! that they wait for, so it has ended before another replica takes the addresses.

mod heartbeat;
mod machine;
mod output;
mod peer;
mod router;
mod timers;
mod vetting;

pub use heartbeat::{Addresses, Fitness, Heartbeat, Role};
pub use machine::{Config, Election};
pub use output::{Action, Fault, Forwarding, Lease, Member, Outcome, Scope};
pub use timers::Timers;
