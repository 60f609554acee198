//! Destinations as addresses and ports, and what a gateway's filter makes of them.

use agent::settings::Filter;

use crate::api::net::{NamePattern, NetSet, Ports};

/// Each of the addresses, at each of the ports.
#[derive(Clone, Debug, Default)]
pub struct Region {
    pub addresses: NetSet,
    pub ports: Ports,
    /// If there are any, only the addresses that a lookup of these has led to.
    pub names: Vec<NamePattern>,
}

/// The destinations that are asked about.
#[derive(Clone, Debug, Default)]
pub struct Question {
    pub region: Region,
    /// The source has looked it up, and it led to one of the addresses.
    pub name: Option<NamePattern>,
    /// Whether it is about one address, of which nobody knows the names.
    pub is_one_address: bool,
}

impl Region {
    pub fn new(addresses: NetSet, ports: Ports) -> Self {
        Self { addresses, ports, names: Vec::new() }
    }

    fn is_empty(&self) -> bool {
        self.addresses.is_empty() || self.ports.is_empty()
    }

    /// `None` if they share nothing.
    pub fn intersection(&self, other: &Self) -> Option<Self> {
        let shared = Self::new(self.addresses.intersection(&other.addresses), self.ports.intersection(&other.ports));
        (!shared.is_empty()).then_some(shared)
    }

    /// Takes its own part out of `regions`, and returns that.
    pub(super) fn take_from(&self, regions: &mut Vec<Self>) -> Vec<Self> {
        let mut taken = Vec::new();
        for region in std::mem::take(regions) {
            let Some(shared) = region.intersection(self) else {
                regions.push(region);
                continue;
            };
            let other_ports = Self::new(shared.addresses.clone(), region.ports.without(&self.ports));
            let elsewhere = Self::new(region.addresses.without(&self.addresses), region.ports);
            regions.extend([other_ports, elsewhere].into_iter().filter(|it| !it.is_empty()));
            taken.push(shared);
        }
        taken
    }
}

impl Question {
    /// Splits what OVN sends to a gateway into what its agents forward, and what they drop with the reason.
    pub(super) fn filtered(&self, taken: Region, filter: Option<&Filter>) -> Vec<(Region, Option<String>)> {
        let Some(Filter { include, exclude, names, ports }) = filter else { return vec![(taken, None)] };
        let is_named = self.name.as_ref().is_some_and(|name| names.iter().any(|listed| listed.covers(name)));
        let allowed = NetSet::everything().without(&exclude.clone().into());
        let listed = if is_named { allowed.clone() } else { allowed.intersection(&include.clone().into()) };
        let mut rest = vec![taken];
        let mut passing = Region::new(listed, ports.clone()).take_from(&mut rest);
        let nameable = rest.iter().filter(|_| self.name.is_none() && !names.is_empty());
        let nameable: Vec<_> =
            nameable.filter_map(|it| it.intersection(&Region::new(allowed.clone(), ports.clone()))).collect();
        let reason = match &nameable[..] {
            [] => "it is not among the gateway's destinations, and otherwise is Drop",
            _ => "otherwise is Drop, and only a source's lookup of a listed name would let it through",
        };
        passing.extend(
            nameable.into_iter().filter(|_| !self.is_one_address).map(|it| Region { names: names.clone(), ..it }),
        );
        let dropped = rest.into_iter().map(|region| (region, Some(reason.to_owned())));
        passing.into_iter().map(|region| (region, None)).chain(dropped).collect()
    }
}
