//! Postern: an egress gateway for Kubernetes.

pub mod agent;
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
pub mod ovsdb;
pub mod runtime;
pub mod webhook;
