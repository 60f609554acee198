//! The process in a gateway pod. The kernel forwards and translates; the agent sets it up and says when it works.
//!
//! | Module | Job |
//! |---|---|
//! | [`settings`] | What the controller tells the agent |
//! | [`protocol`] | BFD, ARP and neighbour discovery, without I/O |
//! | `dataplane` | The wanted nftables rules and routes, without I/O |
//! | `linux` | Sockets, netlink and the loop |

#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

#[cfg(target_os = "linux")]
mod dataplane;
mod family;
#[cfg(target_os = "linux")]
#[allow(clippy::disallowed_methods, reason = "this is the agent's I/O")]
mod linux;
pub mod protocol;
pub mod settings;

pub use family::Family;
#[cfg(target_os = "linux")]
pub use linux::{Args, run};
