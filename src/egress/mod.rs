//! The `egress` module: chosen pods leave the cluster through gateway pods with known addresses.

pub mod spec;
