//! End-to-end suites, one module each. Their tests run side by side, as far as `turn` lets them: see `make e2e`.
#![cfg(target_os = "linux")]

mod admission;
mod bgp;
mod cli;
mod cloud_routes;
mod conformance;
mod destinations;
mod egress;
mod egress_ips;
mod exports;
mod failover;
mod gateway_node;
mod manual;
mod modules;
mod networks;
mod no_leak;
mod observability;
mod originals;
pub mod recovery;
mod resilience;
mod soak;
mod tenants;
pub mod turn;
