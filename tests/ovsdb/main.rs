//! The OVSDB client and the northbound layer against real servers on loopback.
//!
//! Needs `ovsdb-server`, `ovsdb-tool`, `ovn-nbctl`, `ovn-northd`, `ovn-trace` and the schemas in `$POSTERN_TOOLS`, or OVN installed.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod authority;
mod cache;
mod converge;
mod discovery;
mod fixture;
mod guards;
mod link;
mod model;
mod northd;
mod raft;
mod random;
mod server;
mod switch_rules;
mod tls;
