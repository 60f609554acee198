//! Postern: an egress gateway for Kubernetes.

// A clock or a random number would make a decision impossible to replay. The files that do I/O say so.
#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

pub mod api;
pub mod cli;
pub mod cloud_routes;
pub mod egress;
pub mod exports;
pub mod gateway_node;
pub mod input;
pub mod manifests;
pub mod networks;
pub mod ovn;
pub mod runtime;
pub mod webhook;
