//! Postern: an egress gateway for Kubernetes.

pub mod agent;
pub mod api;
pub mod egress;
pub mod manifests;
pub mod webhook;
