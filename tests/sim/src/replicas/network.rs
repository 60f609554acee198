//! The two networks between the replicas, and the external router.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use agent::protocol::election::Heartbeat;
use fastrand::Rng;

use super::{MILLISECOND, Replica};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Path {
    Internal,
    External,
}

#[derive(Clone)]
pub enum Arrival {
    /// And whether it came through the router.
    Heartbeat(Box<Heartbeat>, bool),
    RouterAnswered,
    AddressAnswered,
}

pub struct Network {
    /// A replica's link that carries nothing.
    pub unplugged: BTreeSet<(u8, Path)>,
    /// From one replica to another, directly.
    pub cut: BTreeSet<(u8, u8, Path)>,
    pub router_answers_pings: bool,
    /// Of a hundred heartbeats on a direct path. The election relies on a router that answers ARP to answer pings too.
    pub loss: u8,
    /// In milliseconds.
    pub most_delay: u32,
    /// Where the router sends packets for the egress address.
    pub announced: Option<u8>,
    /// Every heartbeat that was sent, with its recipient.
    pub recorded: Vec<(u8, Heartbeat)>,
    pub is_verbose: bool,
    pub(super) began: Instant,
    under_way: Vec<(Instant, u8, Arrival)>,
    asking: Vec<u8>,
    random: Rng,
}

impl Network {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            unplugged: BTreeSet::new(),
            cut: BTreeSet::new(),
            router_answers_pings: true,
            loss: 0,
            most_delay: 1,
            announced: None,
            recorded: Vec::new(),
            is_verbose: std::env::var_os("SEED").is_some(),
            began: Instant::now(),
            under_way: Vec::new(),
            asking: Vec::new(),
            random: Rng::with_seed(!seed),
        }
    }

    fn is_plugged(&self, number: u8, path: Path) -> bool {
        !self.unplugged.contains(&(number, path))
    }

    pub(super) fn carries(&self, (from, to): (u8, u8), path: Path) -> bool {
        self.is_plugged(from, path) && self.is_plugged(to, path) && !self.cut.contains(&(from, to, path))
    }

    fn post(&mut self, to: u8, arrival: Arrival, now: Instant) {
        self.under_way.push((now + MILLISECOND * self.random.u32(1..=self.most_delay), to, arrival));
    }

    pub(super) fn send(
        &mut self,
        ends @ (from, to): (u8, u8),
        heartbeat: &Heartbeat,
        through_router: bool,
        now: Instant,
    ) {
        self.recorded.push((to, heartbeat.clone()));
        let by_router = through_router
            && self.router_answers_pings
            && self.is_plugged(from, Path::External)
            && self.is_plugged(to, Path::External);
        let ways = [
            (self.carries(ends, Path::Internal), false),
            (self.carries(ends, Path::External), false),
            (by_router, true),
        ];
        for (is_open, through_router) in ways {
            if is_open && (through_router || self.random.u8(..100) >= self.loss) {
                self.post(to, Arrival::Heartbeat(heartbeat.clone().into(), through_router), now);
            }
        }
    }

    /// Sends a heartbeat as someone would who has recorded it.
    pub fn replay(&mut self, to: u8, heartbeat: Heartbeat, now: Instant) {
        self.under_way.push((now, to, Arrival::Heartbeat(heartbeat.into(), false)));
    }

    pub(super) fn ask_router(&mut self, from: u8, now: Instant) {
        if self.is_plugged(from, Path::External) {
            self.post(from, Arrival::RouterAnswered, now);
        }
    }

    pub(super) fn ask_for_address(&mut self, from: u8) {
        self.asking.push(from);
    }

    pub(super) fn announce(&mut self, from: u8) {
        if self.is_plugged(from, Path::External) {
            self.announced = Some(from);
        }
    }

    pub(super) fn deliver(&mut self, pods: &mut BTreeMap<u8, Replica>, now: Instant) {
        for asker in std::mem::take(&mut self.asking) {
            let reaches = |other: u8| {
                self.carries((asker, other), Path::External) && self.carries((other, asker), Path::External)
            };
            if pods.iter().any(|(number, replica)| *number != asker && replica.answers(now) && reaches(*number)) {
                self.post(asker, Arrival::AddressAnswered, now);
            }
        }
        for (_, to, arrival) in self.under_way.extract_if(.., |(at, ..)| *at <= now) {
            if let Some(replica) = pods.get_mut(&to).filter(|replica| replica.is_alive()) {
                replica.inbox.push(arrival);
            }
        }
    }
}
