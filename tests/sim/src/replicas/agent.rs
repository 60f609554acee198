//! One gateway pod: a kernel, and an agent that may be dead or frozen.

use std::{collections::BTreeMap, net::IpAddr, time::Instant};

use agent::{
    protocol::{
        Mac,
        election::{Action, Addresses, Config, Election, Fault, Fitness, Forwarding, Outcome, Scope, Timers},
        replication::{Change, Entry, Tuple},
    },
    settings::{Egress, Peer},
};

use super::{
    network::{Arrival, Network},
    stream::Stream,
};

pub const EGRESS: [u8; 4] = [198, 51, 100, 250];

pub fn mac(number: u8) -> Mac {
    [2, 0, 0, 0, 0, number]
}

fn addresses(number: u8) -> Addresses {
    Addresses {
        internal: vec![[10, 16, 0, number].into()],
        external: vec![[198, 51, 100, number].into()],
        mac: mac(number),
    }
}

pub fn number_of(addresses: &[IpAddr]) -> u8 {
    postern::ovn::last_byte(addresses[0])
}

pub struct Replica {
    number: u8,
    pub peers: Vec<u8>,
    pub timers: Timers,
    pub fitness: Fitness,
    pub frozen_until: Option<Instant>,
    /// The kernel's, which outlive the agent. Each connection has its mark.
    pub forwarding: Forwarding,
    pub table: BTreeMap<Tuple, (Entry, u32)>,
    pub outcome: Outcome,
    pub(super) run: u64,
    pub(super) election: Option<Election>,
    pub(super) inbox: Vec<Arrival>,
    /// By the term, and the standby's run.
    pub(super) streams: BTreeMap<(u64, u64), Stream>,
    pub(super) has_news: bool,
    configured: Option<(Vec<u8>, Timers, Fitness)>,
}

impl Replica {
    pub(super) fn new(number: u8, timers: Timers) -> Self {
        Self {
            number,
            peers: Vec::new(),
            timers,
            fitness: Fitness::Fit,
            frozen_until: None,
            forwarding: Forwarding::default(),
            table: BTreeMap::new(),
            outcome: Outcome::default(),
            run: 0,
            election: None,
            inbox: Vec::new(),
            streams: BTreeMap::new(),
            has_news: true,
            configured: None,
        }
    }

    fn config(&self) -> Config {
        let peer = |number: &u8| {
            let Addresses { internal, external, .. } = addresses(*number);
            Peer { pod: number.to_string(), internal, external }
        };
        let peers = self.peers.iter().map(peer).collect();
        let egress =
            Egress { gateway: String::new(), pod: self.number.to_string(), addresses: vec![EGRESS.into()], peers };
        Config { egress, own: addresses(self.number), timers: self.timers, fitness: self.fitness }
    }

    pub fn start(&mut self, run: u64, now: Instant) {
        self.kill();
        (self.run, self.election) = (run, Some(Election::new(self.config(), (run, run % 1000), now)));
    }

    pub fn kill(&mut self) {
        (self.election, self.frozen_until) = (None, None);
        self.outcome = Outcome { fault: Some(Fault::NoHolder), ..Outcome::default() };
        self.inbox.clear();
        self.streams.clear();
    }

    pub fn is_alive(&self) -> bool {
        self.election.is_some()
    }

    pub fn is_running(&self, now: Instant) -> bool {
        self.is_alive() && self.frozen_until.is_none_or(|until| now >= until)
    }

    pub(super) fn scope(&self, now: Instant) -> Option<Scope> {
        self.forwarding.lease.filter(|lease| now < lease.until).map(|lease| lease.scope)
    }

    pub(super) fn answers(&self, now: Instant) -> bool {
        self.is_running(now) && self.election.as_ref().is_some_and(|election| election.holds(EGRESS.into(), now))
    }

    /// The kernel begins or ends a connection.
    pub(super) fn track(&mut self, change: Change) {
        match change {
            Change::Put(entry) => self.table.insert(entry.tuple, (entry, 0)),
            Change::Remove(tuple) => self.table.remove(&tuple),
        };
        self.streams.values_mut().for_each(|stream| stream.event(change));
    }

    pub(super) fn step(&mut self, network: &mut Network, now: Instant) {
        if !self.is_running(now) {
            return;
        }
        let is_same = |(peers, timers, fitness): &(Vec<u8>, _, _)| {
            (peers, *timers, *fitness) == (&self.peers, self.timers, self.fitness)
        };
        let config = (!self.configured.as_ref().is_some_and(is_same)).then(|| self.config());
        let Some(election) = &mut self.election else { return };
        if !std::mem::take(&mut self.has_news) && self.inbox.is_empty() && config.is_none() && now < election.deadline()
        {
            return;
        }
        if let Some(config) = config {
            election.configure(config, now);
            self.configured = Some((self.peers.clone(), self.timers, self.fitness));
        }
        for arrival in self.inbox.drain(..) {
            match arrival {
                Arrival::Heartbeat(heartbeat, through_router) => election.receive(*heartbeat, through_router, now),
                Arrival::RouterAnswered => election.router_answered(),
                Arrival::AddressAnswered => election.address_answered(EGRESS.into(), now),
            }
        }
        let actions = election.advance(now);
        let before = std::mem::replace(&mut self.outcome, election.outcome());
        self.forwarding = election.forwarding();
        if network.is_verbose && before != self.outcome {
            println!("{:?} {}: {:?}", now - network.began, self.number, self.outcome);
        }
        for action in actions {
            match action {
                Action::Send { to, heartbeat, through_router } => {
                    network.send((self.number, number_of(&to.internal)), &heartbeat, through_router, now);
                }
                Action::AskRouter => network.ask_router(self.number, now),
                Action::AskFor(_) => network.ask_for_address(self.number),
                Action::Announce(_) => network.announce(self.number),
            }
        }
    }
}
