//! `postern agent` on real packets, between network namespaces of the tests' own.
//!
//! Needs root, and `ip`, `setpriv`, `nft`, `conntrack` and `bird` in `$POSTERN_TOOLS` or on `PATH`.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod bfd;
mod bird;
mod connections;
mod egress;
mod flows;
mod forwarding;
mod lifecycle;
mod names;
mod namespace;
mod pair;
mod probe;
mod replica;
mod rig;
mod traffic;
