//! The election's state, as the kernel and the rest of the agent need it.

use std::net::IpAddr;
use std::time::Instant;

use super::{Election, Fitness, Heard, Role, Table};
use crate::protocol::election::{Fault, Forwarding, Lease, Member, Outcome, Scope};

fn member(heard: &Heard) -> Member {
    Member { pod: heard.heartbeat.pod.clone(), run: heard.run(), internal: heard.heartbeat.addresses.internal.clone() }
}

impl Election {
    /// Whether to answer ARP or neighbour discovery for an address, and to announce it.
    pub fn holds(&self, address: IpAddr, now: Instant) -> bool {
        self.role.holds() && now < self.lease_until && self.vetting.free.contains(&address)
    }

    pub fn forwarding(&self) -> Forwarding {
        let (lease, relay) = match self.role {
            Role::Holding | Role::Offering { .. } => {
                let scope = if self.role == Role::Holding { Scope::Everything } else { Scope::OpenConnections };
                (Some(Lease { until: self.lease_until, scope }), self.successor().map(|(_, heard)| heard))
            }
            Role::Released { to, .. } => (None, self.live().find(|heard| heard.run() == to)),
            Role::Accepting { .. } => {
                let lease = self.offer().map(|holder| Lease {
                    until: holder.echoed + self.timers.lease(),
                    scope: Scope::RelayedBy(holder.heartbeat.addresses.mac),
                });
                (lease, self.offer())
            }
            Role::Standby | Role::Claiming => {
                // One that has released the addresses passes packets on to its successor.
                let released = || self.live().find(|heard| matches!(heard.heartbeat.role, Role::Released { .. }));
                (None, self.holder().or_else(released))
            }
        };
        let relay = relay.map(|heard| heard.heartbeat.addresses.clone());
        let may_return = self.role.holds() || matches!(self.role, Role::Released { .. });
        Forwarding { lease, not_from: relay.as_ref().map(|to| to.mac).filter(|_| !may_return), relay }
    }

    pub fn outcome(&self) -> Outcome {
        let holds = self.role.holds();
        Outcome {
            term: self.term,
            holds,
            held: self.held(),
            takeovers: self.takeovers,
            holder: self.holder().filter(|_| !holds).map(member),
            is_holder_fit: !holds && self.holder().is_some_and(|it| it.heartbeat.fitness > Fitness::ProbeFailed),
            standbys: self.live().filter(|_| holds).map(member).collect(),
            offer: self.offer_number(),
            has_successor: holds && self.live().any(|heard| heard.heartbeat.fitness != Fitness::Terminating),
            warning: self.taken().filter(|_| holds),
            fault: self.fault(),
        }
    }

    fn holder(&self) -> Option<&Heard> {
        self.live().filter(|heard| heard.heartbeat.role.holds()).max_by_key(|heard| heard.heartbeat.term)
    }

    fn taken(&self) -> Option<Fault> {
        self.config.egress.addresses.iter().copied().find(|address| self.is_taken(*address)).map(Fault::Taken)
    }

    fn fault(&self) -> Option<Fault> {
        // An election that goes well is over by then.
        let is_recent = self.held_at.is_some_and(|at| self.now < at + self.timers.detection() * 3);
        if self.role.holds() || self.table > Table::Behind && is_recent {
            return None;
        }
        let behind = self.holder().map(|holder| Fault::Behind(holder.heartbeat.pod.clone()));
        behind.or(self.taken()).or(Some(Fault::NoHolder))
    }
}
