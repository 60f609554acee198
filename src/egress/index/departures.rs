//! Addresses that have stopped being a source's, whose connections the agents must forget.

use std::collections::VecDeque;

use ipnet::IpNet;
use k8s_openapi::jiff::Timestamp;

use agent::settings::Departure;

/// How long a kubelet gets to show a departure to its agent, in milliseconds.
const KEPT_FOR: u64 = 60_000;
/// Bounds the annotation that carries them.
const MOST: usize = 1000;

/// The latest ones, oldest first.
#[derive(Debug, Default)]
pub struct Departures(VecDeque<Departure>);

impl Departures {
    pub fn add(&mut self, source: IpNet, date: Timestamp) {
        let at = date.as_millisecond().unsigned_abs();
        self.0.retain(|old| old.source != source && old.at + KEPT_FOR >= at);
        if self.0.len() == MOST {
            self.0.pop_front();
        }
        self.0.push_back(Departure { at, source });
    }

    /// What to tell an agent that has been `told` some. Nothing expires by itself, so an idle gateway is not written to.
    pub fn merged_with(&self, told: &[Departure]) -> Vec<Departure> {
        let newest = self.0.back().map_or(0, |last| last.at);
        let mut all: Vec<Departure> =
            told.iter().filter(|old| old.at + KEPT_FOR >= newest).chain(&self.0).copied().collect();
        all.sort_unstable();
        all.dedup();
        all.split_off(all.len().saturating_sub(MOST))
    }
}
