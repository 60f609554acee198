//! The `egress` module: chosen pods leave the cluster through gateway pods with known addresses.

pub mod admit;
pub mod spec;
pub mod webhook;
