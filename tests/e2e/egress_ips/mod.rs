//! Addresses that belong to the gateway, under a thousand open flows. Stalls are recorded in `target/failover.json`.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod addresses;
mod faults;
mod planned;
mod stage;
