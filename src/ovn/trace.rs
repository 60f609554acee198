//! Follows a packet through our router policies, as OVN would.

use std::{cmp::Reverse, collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;

use super::{Action, Addresses, Policy, Rows, Term};
use crate::api::{
    Key,
    net::{Family, Ports},
};

/// A packet without a mark, to any destination of its family that is outside the cluster.
#[derive(Clone, Copy, Debug)]
pub struct Packet<'a> {
    pub source: IpAddr,
    /// The switch port that has the source address.
    pub port: &'a str,
    /// kube-ovn's port group of the pods on the sender's node.
    pub node_group: Option<&'a str>,
    pub router: &'a str,
    /// The router's port that the packet enters by.
    pub inport: &'a str,
}

/// A policy that matches a packet if its destination is among `destinations`.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub owner: &'a Key,
    pub policy: &'a Policy,
    pub destinations: &'a BTreeSet<IpNet>,
}

impl Candidate<'_> {
    /// Those that it matches at the destinations.
    pub fn ports(&self) -> Ports {
        self.policy.expression.ports().cloned().unwrap_or_default()
    }

    /// The next hops that OVN chooses among, or none for a drop. `None` if OVN skips the policy.
    pub fn usable_hops(&self, is_session_up: impl Fn(IpAddr) -> bool) -> Option<Vec<IpAddr>> {
        let Action::Reroute { next_hops, bfd } = &self.policy.action else { return Some(Vec::new()) };
        let usable: Vec<IpAddr> = next_hops.iter().copied().filter(|hop| !bfd || is_session_up(*hop)).collect();
        (!usable.is_empty()).then_some(usable)
    }
}

impl Packet<'_> {
    /// The policies that match its source, highest priority first.
    pub fn candidates<'a>(&self, owners: impl IntoIterator<Item = (&'a Key, &'a Rows)>) -> Vec<Candidate<'a>> {
        let mut found = Vec::new();
        for (owner, rows) in owners.into_iter().filter(|(_, rows)| rows.router == self.router) {
            for policy in rows.policies.iter().filter(|it| it.expression.0.iter().all(|term| self.meets(term, rows))) {
                let destinations = policy.expression.0.iter().find_map(|term| match term {
                    Term::Destination(_, set) => rows.address_sets.get(set),
                    _ => None,
                });
                found.extend(destinations.map(|destinations| Candidate { owner, policy, destinations }));
            }
        }
        found.sort_by_key(|candidate| Reverse(candidate.policy.priority));
        found
    }

    fn meets(&self, term: &Term, rows: &Rows) -> bool {
        let is_own = |family: &Family| Family::of(self.source) == *family;
        match term {
            Term::Never | Term::DestinationIn(..) | Term::ToDns => false,
            Term::InPort(ports) => ports.iter().any(|port| port == self.inport),
            Term::Source(family, sets) => is_own(family) && sets.iter().any(|set| self.is_in(set, rows)),
            Term::SourceByte(family, bytes) => is_own(family) && bytes.contains(&last_byte(self.source)),
            Term::Destination(family, _) | Term::Ports(family, _) => is_own(family),
            Term::Unmarked(_) | Term::FromClient => true,
        }
    }

    fn is_in(&self, addresses: &Addresses, rows: &Rows) -> bool {
        match addresses {
            Addresses::Set(name) => {
                rows.address_sets.get(name).into_iter().flatten().any(|it| it.contains(&self.source))
            }
            Addresses::PortGroup(name) => {
                self.node_group == Some(name) || rows.port_groups.get(name).is_some_and(|it| it.contains(self.port))
            }
        }
    }
}

/// What [`Term::SourceByte`] compares.
pub fn last_byte(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(address) => address.octets()[3],
        IpAddr::V6(address) => address.octets()[15],
    }
}
