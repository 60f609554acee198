//! When a replica takes the addresses, keeps them and loses them.

use std::time::Instant;

use super::{ANNOUNCEMENTS, Election, Fitness, Heard, Peer, Role, Table, Timers};

impl Election {
    pub(super) fn decide(&mut self) {
        match self.role {
            Role::Standby | Role::Accepting { .. } => self.stand_by(),
            Role::Claiming => self.claim(),
            Role::Holding | Role::Offering { .. } => self.hold(),
            Role::Released { .. } => {
                // Until then, what the successor relayed here before it took over may still arrive, and must go back.
                if self.now >= self.role_since + self.timers.lease() {
                    self.enter(Role::Standby);
                }
            }
        }
    }

    fn stand_by(&mut self) {
        if let Some(basis) = self.release() {
            return self.take(basis);
        }
        let role = match self.offer() {
            Some(from) => Role::Accepting { from: from.run() },
            None if self.may_claim() => Role::Claiming,
            None => Role::Standby,
        };
        if role != self.role {
            self.enter(role);
            self.claimed_since = self.now;
        }
    }

    fn may_claim(&self) -> bool {
        let rank = self.heartbeat().rank();
        self.fitness().can_hold()
            // One address that a stranger has must not keep the others from failing over.
            && !self.config.egress.addresses.iter().all(|address| self.is_taken(*address))
            && !self.peers.values().any(|peer| peer.claims(self.timers, self.now))
            && self.live().all(|heard| heard.heartbeat.rank() < rank)
            && self.would_have_heard_a_holder()
    }

    /// Whether every replica is either heard now, or has been silent for longer than any lease of its would last.
    fn would_have_heard_a_holder(&self) -> bool {
        let Self { now, timers, .. } = *self;
        let silent = self.peers.values().filter(|peer| peer.live(timers, now).is_none());
        let slowest = silent.map(|peer| peer.heard.as_ref().map_or(Timers::SLOWEST, |it| it.heartbeat.timers)).max();
        match slowest {
            None if self.held_at.is_some() && !self.peers.is_empty() => true,
            // A holder that the settings do not name yet would be heard too, or answer for an address.
            slowest => self.router.has_listened(timers.max(slowest.unwrap_or(timers)).detection(), timers, now),
        }
    }

    fn claim(&mut self) {
        let timers = self.timers;
        let has_rival = self.live().any(|heard| match heard.heartbeat.role {
            Role::Claiming => heard.run() > self.run,
            role => role.claims(),
        });
        if has_rival || !self.would_have_heard_a_holder() || self.now >= self.role_since + timers.lease() {
            return self.enter(Role::Standby);
        }
        // A peer without the router cannot claim for a while: it has to listen first, or to get this replica's consent.
        let has_listened = self.router.has_listened(timers.detection(), timers, self.now);
        let is_accepted = self.live().all(|Heard { heartbeat, acknowledged, .. }| {
            !heartbeat.role.claims() && *acknowledged >= self.claimed_since
                || has_listened && heartbeat.fitness == Fitness::NoRouter
        });
        if let Some(basis) = self.lease_basis().filter(|_| is_accepted) {
            self.take(basis);
        }
    }

    fn take(&mut self, basis: Instant) {
        self.enter(Role::Holding);
        (self.term, self.takeovers) = (self.term.saturating_add(1).max(self.least_term), self.takeovers + 1);
        (self.claimed_since, self.lease_until) = (self.now, basis + self.timers.lease());
        (self.copied_term, self.table, self.held_at) = (self.term, Table::Original, Some(self.now));
        (self.announcements.0, self.outdone) = (ANNOUNCEMENTS, None);
        self.peers.values_mut().for_each(|peer| peer.progress = super::Progress::default());
    }

    fn hold(&mut self) {
        let is_ousted =
            self.live().any(|it| it.heartbeat.role.holds() && (it.heartbeat.term, it.run()) > (self.term, self.run));
        // Once it has lapsed, a peer may have taken over unheard.
        if self.now >= self.lease_until || is_ousted {
            return self.enter(Role::Standby);
        }
        if let Some(basis) = self.lease_basis() {
            self.lease_until = self.lease_until.max(basis + self.timers.lease());
        }
        // The router has vouched for heartbeats that did not arrive, so it passes none on.
        if let Some(heard) = self.live().filter(|it| it.is_deaf(self.timers)).map(|it| it.echoed).min() {
            self.lease_until = self.lease_until.min(heard + self.timers.lease());
        }
        self.held_at = Some(self.now);
        self.hand_over();
    }

    /// The latest moment at which every peer either heard the claim, or did not reach the router.
    fn lease_basis(&self) -> Option<Instant> {
        let timers = self.timers;
        let of_peer = |peer: &Peer| match peer.live(timers, self.now) {
            Some(heard) => peer.vouched.max(Some(heard.acknowledged)),
            None => peer.vouched,
        };
        self.peers
            .values()
            .map(of_peer)
            .min()
            .unwrap_or(self.router.confirmed())
            .filter(|basis| *basis >= self.claimed_since)
    }
}
