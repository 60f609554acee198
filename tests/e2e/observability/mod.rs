//! What users learn of their traffic: flow records, metrics, probes, and what cuts sources off.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod blocked;
mod flows;
mod monitoring;
mod probes;

use postern::egress::flows::Line;

use crate::cli::Ran;

/// The output of `postern flows -o json`.
#[track_caller]
pub fn lines(ran: &Ran) -> Vec<Line> {
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    ran.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
