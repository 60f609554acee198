//! The process in a gateway pod. The kernel forwards and translates; the agent sets it up and says when it works.
//!
//! | Module | Job |
//! |---|---|
//! | [`settings`] | What the controller tells the agent |
//! | [`report`] | What the agent tells the controller |
//! | [`flows`] | The connections that it reports, without I/O |
//! | [`buckets`] | Which exit a source uses |
//! | [`protocol`] | BFD, ARP, neighbour discovery, DNS answers, the probe, the election and the replication of connections, without I/O |
//! | `dataplane` | The wanted nftables rules, routes and BIRD's configuration, without I/O |
//! | `linux` | Sockets, netlink and the loop |

#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

pub mod buckets;
#[cfg(target_os = "linux")]
mod dataplane;
mod family;
pub mod flows;
#[cfg(target_os = "linux")]
#[allow(clippy::disallowed_methods, reason = "this is the agent's I/O")]
mod linux;
mod name_pattern;
mod ports;
pub mod protocol;
pub mod report;
pub mod settings;

pub use family::Family;
#[cfg(target_os = "linux")]
pub use linux::{Args, run};
pub use name_pattern::NamePattern;
pub use ports::{PortRange, Ports, Protocol};
