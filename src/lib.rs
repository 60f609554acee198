//! Postern: an egress gateway for Kubernetes.

pub mod agent;
