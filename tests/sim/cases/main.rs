//! Seeded runs, and single cases in which a test makes each pod itself.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod boundaries;
mod destinations;
mod egress_ips;
mod election;
mod failover;
mod holding;
mod life;
mod moving;
mod outages;
mod overlap;
mod passage;
mod seeds;
mod sources;
mod status;
mod tenants;
mod workload;
mod world;
