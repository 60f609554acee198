//! Address families and sets of networks.

use std::net::IpAddr;

pub use agent::{Family, NamePattern, PortRange, Ports, Protocol};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// A set of addresses, held as sorted networks that do not overlap, so that look-ups are binary searches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<IpNet>")]
pub struct NetSet(Vec<IpNet>);

impl NetSet {
    pub const EMPTY: Self = Self(Vec::new());

    pub fn everything() -> Self {
        Self(Family::ALL.map(Family::everything).into())
    }

    pub fn networks(&self) -> &[IpNet] {
        &self.0
    }

    pub fn of_family(&self, family: Family) -> &[IpNet] {
        let (v4, v6) = self.0.split_at(self.0.partition_point(|net| net.addr().is_ipv4()));
        if family == Family::V4 { v4 } else { v6 }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The networks of the set that share an address with `net`.
    pub fn touching(&self, net: IpNet) -> &[IpNet] {
        let rest = &self.0[self.0.partition_point(|own| own.broadcast() < net.network())..];
        &rest[..rest.partition_point(|own| own.network() <= net.broadcast())]
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        !self.touching(address.into()).is_empty()
    }

    /// Whether every address of `net` is in the set.
    pub fn covers(&self, net: IpNet) -> bool {
        matches!(self.touching(net), [own] if own.contains(&net))
    }

    /// Whether the two sets share an address of `family`.
    pub fn intersects(&self, other: &Self, family: Family) -> bool {
        let (small, large) = if self.0.len() <= other.0.len() { (self, other) } else { (other, self) };
        small.of_family(family).iter().any(|net| !large.touching(*net).is_empty())
    }

    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        self.without(&self.without(other))
    }

    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        let mut kept = Vec::new();
        let mut open: Vec<IpNet> = self.0.iter().rev().copied().collect();
        while let Some(net) = open.pop() {
            match other.touching(net) {
                [] => kept.push(net),
                [hole] if hole.contains(&net) => {}
                _ => {
                    let halves: Vec<_> = net.subnets(net.prefix_len() + 1).into_iter().flatten().collect();
                    open.extend(halves.into_iter().rev());
                }
            }
        }
        Self(kept)
    }
}

impl From<Vec<IpNet>> for NetSet {
    fn from(networks: Vec<IpNet>) -> Self {
        networks.into_iter().collect()
    }
}

impl FromIterator<IpNet> for NetSet {
    fn from_iter<I: IntoIterator<Item = IpNet>>(networks: I) -> Self {
        let mut sorted: Vec<IpNet> = networks.into_iter().map(|net| net.trunc()).collect();
        sorted.sort_unstable_by_key(|net| (net.network(), net.prefix_len()));
        let mut merged: Vec<IpNet> = Vec::with_capacity(sorted.len());
        for mut net in sorted {
            if merged.last().is_some_and(|last| last.contains(&net)) {
                continue;
            }
            while let Some(parent) = net.supernet().filter(|_| merged.last().is_some_and(|last| last.is_sibling(&net)))
            {
                merged.pop();
                net = parent;
            }
            merged.push(net);
        }
        Self(merged)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn set(networks: &[&str]) -> NetSet {
        networks.iter().map(|net| net.parse().unwrap()).collect()
    }

    #[test]
    fn neighbours_merge_and_families_stay_apart() {
        let merged = set(&["10.0.0.128/25", "::/1", "10.0.0.7/25", "8000::/1", "10.0.0.9/32", "255.255.255.255/32"]);
        assert_eq!(merged.networks(), set(&["10.0.0.0/24", "255.255.255.255/32", "::/0"]).networks());
        assert_eq!(merged.of_family(Family::V4).len(), 2);
    }

    #[test]
    fn everything_without_a_network_is_one_prefix_for_each_of_its_bits() {
        let rest = NetSet::everything().without(&set(&["10.96.0.0/12", "fd00:10:96::/112"]));
        assert_eq!((rest.of_family(Family::V4).len(), rest.of_family(Family::V6).len()), (12, 112));
    }

    fn networks() -> impl Strategy<Value = Vec<IpNet>> {
        let net = (any::<u8>(), 24..=32u8).prop_map(|(last, len)| IpNet::new([10, 0, 0, last].into(), len).unwrap());
        prop::collection::vec(net, 0..8)
    }

    proptest! {
        #[test]
        fn set_operations_agree_with_checking_every_address(a in networks(), b in networks()) {
            let (set_a, set_b): (NetSet, NetSet) = (a.iter().copied().collect(), b.iter().copied().collect());
            let difference = set_a.without(&set_b);
            let mut shared = false;
            for last in 0..=255 {
                let address = IpAddr::from([10, 0, 0, last]);
                let (in_a, in_b) = (a.iter().any(|n| n.contains(&address)), b.iter().any(|n| n.contains(&address)));
                prop_assert_eq!(difference.contains(address), in_a && !in_b);
                shared |= in_a && in_b;
            }
            prop_assert_eq!(set_a.intersects(&set_b, Family::V4), shared);
        }
    }
}
