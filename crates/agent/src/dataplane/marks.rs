//! The packet marks and the chains by which the firewall, the routes, the lease and the probe refer to each other.

pub const LEASE: &str = "lease";
/// Where a lease sends packets that may open no connection.
pub const OPEN_ONLY: &str = "open_only";

pub const FROM_INSIDE: u32 = 0b001;
pub const FROM_OUTSIDE: u32 = 0b010;
pub const SIDE_MASK: u32 = FROM_INSIDE | FROM_OUTSIDE;
pub const PLAIN_FROM_INSIDE: u32 = 0b100 | FROM_INSIDE;
pub const PLAIN_FROM_OUTSIDE: u32 = 0b100 | FROM_OUTSIDE;
pub const RELAYED_BIT: u32 = 0b1000;
pub const RELAYED_FROM_INSIDE: u32 = RELAYED_BIT | FROM_INSIDE;
pub const OPEN_ONLY_FROM_INSIDE: u32 = 0b1_0000 | FROM_INSIDE;
/// On a probe: which egress address it leaves with, counting from 1.
pub const PROBE_MASK: u32 = 0xff00;
