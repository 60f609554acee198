//! The process in a gateway pod. The kernel forwards and translates; the agent sets it up and says when it works.
//!
//! ```text
//! settings file ─┐                ┌─ firewall (nftables)
//!                ├─ daemon ─ wiring ─ routing (rules and tables)
//! netlink ───────┘     │          └─ probe (ARP, ND) ─ gates ─ bfd      on a thread of their own
//!                      ├─ connections (conntrack) ─ source limits
//!                      └─ readiness, metrics, drain
//! ```

pub mod bfd;
pub mod settings;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use linux::{Args, run};
