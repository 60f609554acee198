//! The planner, driven through a cluster and an OVN that exist only in memory.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod boundaries;
mod failover;
mod kube;
mod overlap;
mod packet;
mod sources;
mod status;
mod workload;
mod world;
