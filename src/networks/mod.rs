//! The `networks` module: each of ovn4nfv's `Network` objects becomes OVN switches on one router.
//!
//! ```text
//! Network ─> spec ─> admit ─> plan ─> controller ─> finalizer, one OVN transaction, status
//!                      └────> webhook
//! ```

pub mod admit;
mod module;
pub mod plan;
mod reconcile;
mod spec;
#[cfg(test)]
mod tests;

pub use module::{Module, Settings};

/// ovn4nfv's router.
pub const ROUTER: &str = "ovn4nfv-master";
