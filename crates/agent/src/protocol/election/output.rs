//! What the election asks of the kernel, the network and the rest of the agent.

use std::net::IpAddr;
use std::time::Instant;

use super::{Addresses, Heartbeat};
use crate::protocol::Mac;

/// What becomes of a source's packet. It must be in force before the [`Action`]s that came with it are taken.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Forwarding {
    pub lease: Option<Lease>,
    /// Where a packet goes that the lease does not cover. A holder has one too, in case its agent dies.
    pub relay: Option<Addresses>,
    /// The replica whose packets are not relayed, as they would only come back.
    pub not_from: Option<Mac>,
}

/// The right to translate to the egress addresses. The kernel ends it, whatever has become of the agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub until: Instant,
    pub scope: Scope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Everything,
    OpenConnections,
    RelayedBy(Mac),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Over both networks, and maybe through the router.
    Send {
        to: Addresses,
        heartbeat: Box<Heartbeat>,
        through_router: bool,
    },
    AskRouter,
    /// Ask the external network who has this egress address.
    AskFor(IpAddr),
    /// Tell the external network that this egress address is here.
    Announce(IpAddr),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub term: u64,
    pub holds: bool,
    /// Those of the addresses that it answers for.
    pub held: Vec<IpAddr>,
    /// How often this replica has taken the addresses.
    pub takeovers: u64,
    /// The replica whose connections this one is to copy.
    pub holder: Option<Member>,
    /// Whether that one has passed its probe, or has yet to fail it.
    pub is_holder_fit: bool,
    /// Those that are to copy this one's.
    pub standbys: Vec<Member>,
    /// Names the offer during which new connections are refused.
    pub offer: Option<u64>,
    /// Whether it holds, and a replica that stays could take over.
    pub has_successor: bool,
    /// Why connections would not survive the loss of the other replicas.
    pub fault: Option<Fault>,
    /// What is wrong, and leaves the pod ready.
    pub warning: Option<Fault>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub pod: String,
    pub run: u64,
    pub internal: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("no replica holds the egress addresses yet")]
    NoHolder,
    #[error("another host on the external network answers for {0}")]
    Taken(IpAddr),
    #[error("it is behind with copying the connections of pod {0}")]
    Behind(String),
}
