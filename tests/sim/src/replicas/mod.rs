//! The agents' real election and replication, against model kernels and a model network, a millisecond at a time.
//!
//! After every millisecond at most one kernel may translate, and only its agent may answer for the addresses.

mod agent;
mod network;
mod script;
mod stream;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    time::{Duration, Instant},
};

use ::agent::protocol::{
    election::{Fitness, Scope, Timers},
    replication::{Change, Entry, Protocol, Tuple},
};
use fastrand::Rng;

pub use self::{
    agent::Replica,
    network::{Network, Path},
    script::{run_replica_seed, timers},
};

pub const MILLISECOND: Duration = Duration::from_millis(1);

pub struct Replicas {
    pub now: Instant,
    pub timers: Timers,
    /// By a number that no two pods share.
    pub pods: BTreeMap<u8, Replica>,
    pub network: Network,
    /// Each open connection as the outside knows it, and when it began.
    pub connections: BTreeMap<Tuple, (SocketAddr, Instant)>,
    pub random: Rng,
    next_pod: u8,
    next_port: u16,
}

impl Replicas {
    /// Returns once one of them holds the addresses, and all are ready.
    pub fn settled(count: u8, timers: Timers, seed: u64) -> Self {
        let mut replicas = Self {
            now: Instant::now(),
            timers,
            pods: BTreeMap::new(),
            network: Network::new(seed),
            connections: BTreeMap::new(),
            random: Rng::with_seed(seed),
            next_pod: 0,
            next_port: 1024,
        };
        for _ in 0..count {
            replicas.add();
        }
        replicas.settle();
        replicas
    }

    /// The others' settings name it only from their next [`list_peers`](Self::list_peers).
    pub fn add(&mut self) -> u8 {
        self.next_pod += 1;
        let mut replica = Replica::new(self.next_pod, self.timers);
        replica.peers = self.pods.keys().copied().collect();
        replica.start(self.random.u64(..), self.now);
        self.pods.insert(self.next_pod, replica);
        self.next_pod
    }

    pub fn list_peers(&mut self) {
        let all: Vec<u8> = self.pods.keys().copied().collect();
        for (number, replica) in &mut self.pods {
            replica.peers = all.iter().copied().filter(|other| other != number).collect();
        }
    }

    pub fn pod(&mut self, number: u8) -> &mut Replica {
        self.pods.get_mut(&number).unwrap()
    }

    /// The replica whose kernel translates.
    pub fn holder(&self) -> Option<u8> {
        let mut holders =
            self.pods.iter().filter(|(_, it)| it.scope(self.now).is_some_and(|it| !matches!(it, Scope::RelayedBy(_))));
        let holder = holders.next().map(|(number, _)| *number);
        assert_eq!(holders.next().map(|(number, _)| number), None, "it holds the addresses together with {holder:?}");
        holder
    }

    /// The replica that translates a packet which OVN sends to `first`, and whether it would take a new connection.
    pub fn translator(&self, first: u8) -> Option<(u8, bool)> {
        let (mut from, mut at) = (None, first);
        for _ in 0..=self.pods.len() + 1 {
            let replica = self.pods.get(&at)?;
            match replica.scope(self.now) {
                Some(Scope::Everything) => return Some((at, true)),
                Some(Scope::OpenConnections) => return Some((at, false)),
                Some(Scope::RelayedBy(mac)) if from == Some(mac) => return Some((at, true)),
                _ if from.is_some() && from == replica.forwarding.not_from => return None,
                _ => (from, at) = (Some(agent::mac(at)), replica.forwarding.relay.as_ref()?.mac[5]),
            }
        }
        None
    }

    /// Opens a connection through a replica, unless it is refused.
    pub fn connect(&mut self, first: u8) {
        let Some((number, true)) = self.translator(first) else { return };
        self.next_port = self.next_port.checked_add(1).unwrap_or(1024);
        let source = SocketAddr::new([10, 0, 0, 5].into(), self.random.u16(..));
        let tuple =
            Tuple { protocol: Protocol::Tcp, source, destination: SocketAddr::new([203, 0, 113, 7].into(), 443) };
        let egress = SocketAddr::new(agent::EGRESS.into(), self.next_port);
        self.connections.insert(tuple, (egress, self.now));
        self.pod(number).track(Change::Put(Entry { tuple, egress, timeout: 300, is_answered: true, is_assured: true }));
    }

    pub fn close_one(&mut self) {
        let index = self.random.usize(..self.connections.len().max(1));
        if let Some((tuple, holder)) = self.connections.keys().nth(index).copied().zip(self.holder()) {
            self.connections.remove(&tuple);
            self.pod(holder).track(Change::Remove(tuple));
        }
    }

    /// The connections from before `time` that a replica would translate as the outside knows them, and all from then.
    pub fn known_to(&self, number: u8, time: Instant) -> (usize, usize) {
        let older = || self.connections.iter().filter(|(_, (_, began))| *began <= time);
        let table = &self.pods[&number].table;
        (
            older().filter(|(tuple, (egress, _))| table.get(tuple).is_some_and(|(it, _)| it.egress == *egress)).count(),
            older().count(),
        )
    }

    pub fn step(&mut self) {
        self.now += MILLISECOND;
        let Self { now, pods, network, .. } = self;
        network.deliver(pods, *now);
        for replica in pods.values_mut() {
            replica.step(network, *now);
        }
        stream::step_all(pods, network, *now);
        let holder = self.holder();
        for (number, replica) in &self.pods {
            assert!(!replica.answers(self.now) || holder == Some(*number), "{number} answers, and {holder:?} holds");
        }
    }

    pub fn run(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.step();
        }
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) -> Duration {
        let began = self.now;
        while !holds(self) {
            assert!(self.now < began + Duration::from_secs(30), "gave up waiting until {what}");
            self.step();
        }
        self.now - began
    }

    pub fn is_settled(&self) -> bool {
        self.holder()
            .is_some_and(|holder| self.pods[&holder].fitness == Fitness::Fit && self.network.announced == Some(holder))
            && self.pods.values().all(|replica| replica.outcome.fault.is_none() && replica.is_running(self.now))
    }

    pub fn settle(&mut self) {
        self.list_peers();
        self.until("a fit replica holds, and all are ready", |it| it.is_settled());
    }
}
