//! The `egress` module: chosen pods leave the cluster through gateway pods with known addresses.

pub mod admit;
mod controller;
mod module;
pub mod plan;
pub mod spec;
pub mod webhook;

pub use module::Module;

/// The module's name in routes, logs and metrics.
const MODULE: &str = "egress";
