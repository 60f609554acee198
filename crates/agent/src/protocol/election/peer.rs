//! What a replica knows of another.

use std::time::Instant;

use super::{Addresses, Fitness, Heartbeat, Timers};
use crate::protocol::replication::Progress;

#[derive(Clone, Debug, Default)]
pub struct Peer {
    pub addresses: Addresses,
    /// Whether the settings name it. They may lag behind, so a peer that proves itself counts without them.
    pub is_listed: bool,
    pub heard: Option<Heard>,
    /// Until when it may hold, by the word of a heartbeat that could not be verified, and that heartbeat's stamp. This is
    /// all that a new agent learns of a holder that cannot hear it, and it counts only until the pod has been verified once.
    pub unverified_claim: Option<(Instant, u64)>,
    /// Until when heartbeats go through the router too.
    pub through_router_until: Option<Instant>,
    /// When the last round was, if it did.
    pub sent_through_router: Option<Instant>,
    /// When the latest was sent that it has heard if it reaches the router.
    pub vouched: Option<Instant>,
    /// How far it has copied this replica's connections.
    pub progress: Progress,
}

#[derive(Clone, Debug)]
pub struct Heard {
    pub at: Instant,
    pub heartbeat: Heartbeat,
    /// When the latest heartbeat that it has echoed was sent.
    pub echoed: Instant,
    /// The same of those that it had verified, and so acts on.
    pub acknowledged: Instant,
}

impl Heard {
    pub fn run(&self) -> u64 {
        self.heartbeat.stamp.run
    }

    /// Its lease follows its own timers, which may be slower while an edit is on its way.
    pub fn silent_at(&self, timers: Timers) -> Instant {
        self.at + timers.max(self.heartbeat.timers).detection()
    }

    /// Whether it reaches the router and still does not hear this replica, so that it might claim the addresses.
    pub fn is_deaf(&self, timers: Timers) -> bool {
        self.heartbeat.fitness != Fitness::NoRouter && self.at > self.echoed + timers.detection() / 2
    }
}

impl Peer {
    pub fn live(&self, timers: Timers, now: Instant) -> Option<&Heard> {
        self.heard.as_ref().filter(|heard| now < heard.silent_at(timers))
    }

    pub fn claims(&self, timers: Timers, now: Instant) -> bool {
        self.live(timers, now).is_some_and(|heard| heard.heartbeat.role.claims())
            || self.unverified_claim.is_some_and(|(until, _)| now < until)
    }

    pub fn needs_router(&self, timers: Timers, now: Instant) -> bool {
        self.through_router_until.is_some_and(|until| now < until)
            || self.heard.as_ref().is_none_or(|heard| now > heard.acknowledged + timers.interval() * 3 / 2)
    }
}
