//! The chart and the webhook certificates against a real API server. Each test starts its own, on loopback.
//!
//! Needs `etcd`, `kube-apiserver`, `kubectl`, `helm` and `promtool` in `$POSTERN_TOOLS` or on `PATH`.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod chart;
mod cluster;
mod files;
mod managed;
mod pods;
mod privileges;
mod release;
mod replica;
mod tools;
mod values;
