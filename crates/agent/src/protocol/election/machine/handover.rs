//! Moves the addresses from a holder that lives to a fitter replica.

use std::time::{Duration, Instant};

use super::{Election, Fitness, Heard, Peer, Role};

/// How long a holder that can waits for a successor that has its connections. The kubelet kills a terminating one after
/// 30 seconds.
const PATIENCE: Duration = Duration::from_secs(20);

impl Election {
    /// The peer that would take over, with the most connections saved.
    pub(super) fn successor(&self) -> Option<(&Peer, &Heard)> {
        let live = self.peers.values().filter_map(|peer| Some((peer, peer.live(self.timers, self.now)?)));
        let own = self.fitness();
        live.filter(|(_, heard)| heard.heartbeat.fitness.can_hold()).max_by_key(|(peer, heard)| {
            let is_offered = self.role == Role::Offering { to: heard.run() };
            (heard.heartbeat.fitness > own, is_offered, peer.progress.is_current(self.now), heard.heartbeat.rank())
        })
    }

    pub(super) fn hand_over(&mut self) {
        let Self { now, role_since, .. } = *self;
        let (timers, own) = (self.timers, self.fitness());
        let Some((peer, heard)) = self.successor().filter(|(_, heard)| heard.heartbeat.fitness > own) else {
            self.outdone = None;
            if self.role != Role::Holding {
                self.enter(Role::Holding);
            }
            return;
        };
        let (to, (since, next_offer)) = (heard.run(), self.outdone.unwrap_or((now, now)));
        let is_ready = heard.heartbeat.role == Role::Accepting { from: self.run }
            && heard.acknowledged >= role_since
            && peer.progress.flushed == self.offer_number();
        let (patience, offer_time) = match own {
            _ if own.can_wait() => (PATIENCE, timers.detection() / 2),
            Fitness::NoSession => (timers.detection(), timers.interval()),
            _ => (Duration::ZERO, timers.interval()),
        };
        let released = Role::Released { to, term: self.term };
        let (role, next_offer) = match self.role {
            Role::Offering { to: offered } if offered != to => (Role::Holding, now),
            Role::Offering { .. } if is_ready => (released, now),
            Role::Offering { .. } if now < role_since + offer_time => (self.role, now),
            Role::Offering { .. } if own.can_wait() => (Role::Holding, now + timers.detection()),
            Role::Offering { .. } => (released, now),
            _ if now >= since + patience && own.can_wait() => (released, now),
            // No router would know where the addresses had gone.
            _ if own.can_wait() && heard.heartbeat.fitness == Fitness::Unprepared => (Role::Holding, next_offer),
            _ if peer.progress.is_current(now) && now >= next_offer => (Role::Offering { to }, now),
            _ if now >= since + patience => (released, now),
            _ => (Role::Holding, next_offer),
        };
        self.outdone = Some((since, next_offer));
        if role != self.role {
            self.enter(role);
        }
    }

    pub(super) fn offer_number(&self) -> Option<u64> {
        let number = (self.role_since - self.started).as_nanos().try_into().unwrap_or(u64::MAX);
        matches!(self.role, Role::Offering { .. }).then_some(number)
    }

    /// The holder that offers this replica the addresses.
    pub(super) fn offer(&self) -> Option<&Heard> {
        self.live().find(|heard| heard.heartbeat.role == Role::Offering { to: self.run })
    }

    /// If the holder has released the addresses to this replica: a moment that was certainly before it did.
    pub(super) fn release(&self) -> Option<Instant> {
        let released = Role::Released { to: self.run, term: self.term };
        let basis = self.live().find(|heard| heard.heartbeat.role == released)?.echoed;
        (self.now < basis + self.timers.lease()).then_some(basis)
    }
}
