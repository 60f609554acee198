//! Finds out whether another host on the external network has an egress address, before a replica announces it.
//!
//! That host may be a stranger, a pod that had the address as its own, or a replica whose messages cannot be understood.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Instant;

use super::Timers;

/// Questions that must go unanswered.
const QUESTIONS: u8 = 3;

#[derive(Clone, Debug, Default)]
pub struct Vetting {
    /// Those that this replica, or a holder before it, has found free.
    pub free: BTreeSet<IpAddr>,
    /// For each other: the questions since the last answer.
    asked: BTreeMap<IpAddr, u8>,
    answered: BTreeMap<IpAddr, Instant>,
}

impl Vetting {
    pub fn keep_only(&mut self, addresses: &[IpAddr]) {
        self.free.retain(|address| addresses.contains(address));
        self.asked.retain(|address, _| addresses.contains(address));
        self.answered.retain(|address, _| addresses.contains(address));
    }

    /// A holder's round. Returns the addresses to ask for, and whether any has just been found free.
    pub fn round(&mut self, addresses: &[IpAddr]) -> (Vec<IpAddr>, bool) {
        let before = self.free.len();
        self.free.extend(self.asked.extract_if(.., |_, asked| *asked >= QUESTIONS).map(|(address, _)| address));
        let doubtful: Vec<IpAddr> = addresses.iter().copied().filter(|address| !self.free.contains(address)).collect();
        for address in &doubtful {
            *self.asked.entry(*address).or_default() += 1;
        }
        (doubtful, self.free.len() > before)
    }

    pub fn answer(&mut self, address: IpAddr, now: Instant) {
        self.asked.remove(&address);
        self.answered.insert(address, now);
    }

    pub fn is_taken(&self, address: IpAddr, timers: Timers, now: Instant) -> bool {
        self.answered.get(&address).is_some_and(|at| now < *at + timers.lease())
    }
}
