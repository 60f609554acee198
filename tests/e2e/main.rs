//! End-to-end suites, one module each. They share one running lab, so they run on one thread: see `make e2e`.
#![cfg(target_os = "linux")]

mod admission;
mod cli;
mod cloud_routes;
mod conformance;
mod egress;
mod exports;
mod failover;
mod gateway_node;
mod manual;
mod modules;
mod networks;
mod resilience;
