//! One replica's part in the election. The caller brings the messages and the clock.

mod handover;
mod reception;
mod roles;
mod view;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::heartbeat::{Stamp, Table};
use super::peer::{Heard, Peer};
use super::router::Router;
use super::vetting::Vetting;
use super::{Action, Addresses, Fitness, Heartbeat, Role, Timers};
use crate::protocol::replication::Progress;
use crate::settings::Egress;

/// In case one is lost.
const ANNOUNCEMENTS: u8 = 3;
/// Corrects a router that has learned something else meanwhile.
const ANNOUNCEMENT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub egress: Egress,
    pub own: Addresses,
    pub timers: Timers,
    /// As far as anything but the router goes.
    pub fitness: Fitness,
}

#[derive(Clone, Debug)]
pub struct Election {
    config: Config,
    /// Those in force. The configured ones, if they are slower, are adopted once every peer knows to wait for longer.
    timers: Timers,
    /// When heartbeats began to tell of the configured ones.
    timers_since: Instant,
    run: u64,
    started: Instant,
    /// Differs from call to call, so that stamps order events.
    now: Instant,
    role: Role,
    role_since: Instant,
    /// Heartbeats from this moment on have told of the present claim.
    claimed_since: Instant,
    lease_until: Instant,
    term: u64,
    least_term: u64,
    takeovers: u64,
    copied_term: u64,
    table: Table,
    /// When it last held, or heard a holder.
    held_at: Option<Instant>,
    peers: BTreeMap<String, Peer>,
    router: Router,
    vetting: Vetting,
    /// Since when a fitter replica has been there, and when it may next be offered the addresses.
    outdone: Option<(Instant, Instant)>,
    next_round: Instant,
    /// How many rounds still announce, and when the next ones do.
    announcements: (u8, Instant),
    answers: Vec<Action>,
}

impl Election {
    /// `run` is a random number. `least_term` should exceed the terms that no living replica remembers, as the time of day
    /// does.
    pub fn new(config: Config, (run, least_term): (u64, u64), now: Instant) -> Self {
        let mut election = Self {
            config: config.clone(),
            timers: Timers::FASTEST,
            timers_since: now,
            run,
            started: now,
            now,
            role: Role::Standby,
            role_since: now,
            claimed_since: now,
            lease_until: now,
            term: 0,
            least_term,
            takeovers: 0,
            copied_term: 0,
            table: Table::Behind,
            held_at: None,
            peers: BTreeMap::new(),
            router: Router::default(),
            vetting: Vetting::default(),
            outdone: None,
            next_round: now,
            announcements: (0, now),
            answers: Vec::new(),
        };
        election.configure(config, now);
        election
    }

    pub fn configure(&mut self, config: Config, now: Instant) {
        self.set_time(now);
        if config.timers != self.config.timers {
            (self.timers, self.timers_since, self.next_round) = (self.timers.min(config.timers), self.now, self.now);
            self.lease_until = self.lease_until.min(self.now + self.timers.lease());
        }
        self.vetting.keep_only(&config.egress.addresses);
        self.peers.values_mut().for_each(|peer| peer.is_listed = false);
        for listed in &config.egress.peers {
            let peer = self.peers.entry(listed.pod.clone()).or_default();
            peer.is_listed = true;
            (peer.addresses.internal, peer.addresses.external) = (listed.internal.clone(), listed.external.clone());
        }
        self.config = config;
    }

    pub fn router_answered(&mut self) {
        let was_lost = self.router.is_lost();
        self.router.answer(self.timers);
        for peer in self.peers.values_mut().filter(|peer| peer.sent_through_router == self.router.confirmed()) {
            peer.vouched = peer.sent_through_router;
        }
        if was_lost {
            self.announcements.0 = ANNOUNCEMENTS;
        }
    }

    /// Another host has answered a question for this address.
    pub fn address_answered(&mut self, address: IpAddr, now: Instant) {
        if self.config.egress.addresses.contains(&address) {
            self.vetting.answer(address, now);
        }
    }

    pub fn copied(&mut self, run: u64, progress: Progress) {
        for peer in self.peers.values_mut().filter(|peer| peer.heard.as_ref().is_some_and(|it| it.run() == run)) {
            peer.progress = progress;
        }
    }

    /// Runs the timers, and gives what is to be sent.
    pub fn advance(&mut self, now: Instant) -> Vec<Action> {
        self.set_time(now);
        if self.peers.values().all(|peer| peer.heard.as_ref().is_some_and(|it| it.acknowledged >= self.timers_since)) {
            self.timers = self.config.timers;
        }
        let timers = self.timers;
        self.peers.retain(|_, peer| peer.is_listed || peer.live(timers, now).is_some());
        self.decide();
        let mut actions = std::mem::take(&mut self.answers);
        if self.now >= self.next_round {
            // A standby leaves the holder's heartbeat time to start its round.
            let is_led = !self.role.holds() && self.held_at.is_some_and(|at| self.now < at + timers.interval() / 2);
            self.next_round =
                self.now + timers.interval() + if is_led { timers.interval() / 4 } else { Duration::ZERO };
            self.round(&mut actions);
        }
        actions
    }

    /// When [`advance`](Self::advance) is next due, if nothing arrives.
    pub fn deadline(&self) -> Instant {
        let silences = self.live().map(|heard| heard.silent_at(self.timers));
        silences.fold(self.next_round, Instant::min)
    }

    fn round(&mut self, actions: &mut Vec<Action>) {
        let Self { now, timers, .. } = *self;
        if self.role.holds() {
            let (doubtful, has_found_any) = self.vetting.round(&self.config.egress.addresses);
            actions.extend(doubtful.into_iter().map(Action::AskFor));
            self.announcements.0 = if has_found_any { ANNOUNCEMENTS } else { self.announcements.0 };
        }
        let (left, next) = self.announcements;
        if self.role.holds() && (left > 0 || now >= next) {
            self.announcements = (left.saturating_sub(1), now + ANNOUNCEMENT_INTERVAL);
            actions.extend(self.vetting.free.iter().copied().map(Action::Announce));
        }
        let own = self.heartbeat();
        for peer in self.peers.values_mut() {
            let heartbeat = Heartbeat {
                echo: peer.heard.as_ref().map(|heard| heard.heartbeat.stamp),
                recipient_is_current: peer.progress.is_current(now),
                ..own.clone()
            };
            let through_router = peer.needs_router(timers, now);
            peer.sent_through_router = through_router.then_some(now);
            actions.push(Action::Send { to: peer.addresses.clone(), heartbeat: heartbeat.into(), through_router });
        }
        // After the heartbeats, so that its answer vouches for them.
        self.router.ask(timers, now);
        actions.push(Action::AskRouter);
        if self.role == Role::Standby && self.held_at.is_none_or(|at| now > at + timers.interval() * 2) {
            actions.extend(self.config.egress.addresses.iter().copied().map(Action::AskFor));
        }
    }

    fn heartbeat(&self) -> Heartbeat {
        let nanoseconds = (self.now - self.started).as_nanos().try_into().unwrap_or(u64::MAX);
        Heartbeat {
            pod: self.config.egress.pod.clone(),
            stamp: Stamp { run: self.run, nanoseconds },
            echo: None,
            is_answer: false,
            addresses: self.config.own.clone(),
            timers: self.config.timers,
            role: self.role,
            fitness: self.fitness(),
            term: self.term,
            copied_term: self.copied_term,
            table: self.table,
            recipient_is_current: false,
            announced: self.held(),
        }
    }

    fn set_time(&mut self, now: Instant) {
        self.now = now.max(self.now + Duration::from_nanos(1));
    }

    /// Peers learn of it at once.
    fn enter(&mut self, role: Role) {
        (self.role, self.role_since, self.next_round) = (role, self.now, self.now);
    }

    fn fitness(&self) -> Fitness {
        match self.router.is_lost() {
            true => Fitness::NoRouter,
            false if self.config.egress.addresses.is_empty() => Fitness::Faulty,
            false => self.config.fitness,
        }
    }

    fn live(&self) -> impl Iterator<Item = &Heard> {
        self.peers.values().filter_map(|peer| peer.live(self.timers, self.now))
    }

    fn held(&self) -> Vec<IpAddr> {
        self.vetting.free.iter().copied().filter(|_| self.role.holds()).collect()
    }

    fn is_taken(&self, address: IpAddr) -> bool {
        self.vetting.is_taken(address, self.timers, self.now)
    }
}
