//! Which packets an owner's policies can match, and at which priorities.

use std::collections::BTreeSet;

use super::{Addresses, Rows, Term};
use crate::api::net::{NetSet, Ports};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub router: String,
    /// That of its highest policy.
    pub priority: u16,
    pub ranges: NetSet,
    /// The switch ports whose addresses are sources.
    pub ports: BTreeSet<String>,
    pub destinations: NetSet,
    pub destination_ports: Ports,
}

impl Rows {
    /// `None` if no policy can match a packet.
    pub fn footprint(&self) -> Option<Footprint> {
        let policies = || self.policies.iter().filter(|policy| !policy.expression.0.contains(&Term::Never));
        let (mut ranges, mut groups, mut destinations) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for term in policies().flat_map(|policy| &policy.expression.0) {
            match term {
                Term::Source(_, sets) => sets.iter().for_each(|set| match set {
                    Addresses::Set(name) => drop(ranges.insert(name)),
                    Addresses::PortGroup(name) => drop(groups.insert(name)),
                }),
                Term::Destination(_, set) => drop(destinations.insert(set)),
                _ => {}
            }
        }
        let union = |names: BTreeSet<&String>| {
            names.into_iter().filter_map(|name| self.address_sets.get(name)).flatten().copied().collect()
        };
        Some(Footprint {
            router: self.router.clone(),
            priority: policies().map(|policy| policy.priority).max()?,
            ranges: union(ranges),
            ports: groups.into_iter().filter_map(|name| self.port_groups.get(name)).flatten().cloned().collect(),
            destinations: union(destinations),
            destination_ports: policies().find_map(|policy| policy.expression.ports()).cloned().unwrap_or_default(),
        })
    }
}
