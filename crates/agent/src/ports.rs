//! Sets of destination ports.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Tcp, Self::Udp, Self::Sctp];

    /// The name in an OVN match and in nftables.
    pub fn label(self) -> &'static str {
        match self {
            Self::Tcp => "tcp",
            Self::Udp => "udp",
            Self::Sctp => "sctp",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PortRange {
    pub protocol: Protocol,
    pub first: u16,
    pub last: u16,
}

impl PortRange {
    pub fn one(protocol: Protocol, port: u16) -> Self {
        Self { protocol, first: port, last: port }
    }

    /// As `443` or `5000-5010`.
    pub fn numbers(self) -> String {
        if self.first == self.last { self.first.to_string() } else { format!("{}-{}", self.first, self.last) }
    }
}

/// Each protocol's ports follow those of the one before. This place, after them all, stands for every other protocol.
const OTHER_PROTOCOLS: u32 = 3 << 16;

/// Sorted ranges of those places, no two of which touch. As a list, no range means every port of every protocol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<PortRange>", into = "Vec<PortRange>")]
pub struct Ports(Vec<RangeInclusive<u32>>);

impl Default for Ports {
    fn default() -> Self {
        Self::all()
    }
}

impl Ports {
    pub fn all() -> Self {
        Self(vec![0..=OTHER_PROTOCOLS])
    }

    pub fn is_all(&self) -> bool {
        self.0 == [0..=OTHER_PROTOCOLS]
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, protocol: Protocol, port: u16) -> bool {
        self.0.iter().any(|range| range.contains(&place(protocol, port)))
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.is_all() && !other.is_empty() || !self.intersection(other).is_empty()
    }

    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        let pairs = self.0.iter().flat_map(|a| other.0.iter().map(move |b| (a, b)));
        let shared = pairs.map(|(a, b)| *a.start().max(b.start())..=*a.end().min(b.end()));
        Self(shared.filter(|range| !range.is_empty()).collect())
    }

    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        let starts = [0].into_iter().chain(other.0.iter().map(|range| range.end() + 1));
        let ends = other.0.iter().map(|range| range.start().checked_sub(1)).chain([Some(OTHER_PROTOCOLS)]);
        self.intersection(&Self(starts.zip(ends).filter_map(|(start, end)| Some(start..=end?)).collect()))
    }

    pub fn of(&self, protocol: Protocol) -> Vec<PortRange> {
        let own = self.intersection(&Self(vec![place(protocol, 0)..=place(protocol, u16::MAX)]));
        let port = |place: &u32| u16::try_from(place & 0xffff).unwrap_or_default();
        own.0.iter().map(|range| PortRange { protocol, first: port(range.start()), last: port(range.end()) }).collect()
    }

    pub fn ranges(&self) -> impl Iterator<Item = PortRange> {
        Protocol::ALL.into_iter().flat_map(|protocol| self.of(protocol))
    }
}

fn place(protocol: Protocol, port: u16) -> u32 {
    (protocol as u32) << 16 | u32::from(port)
}

impl From<Vec<PortRange>> for Ports {
    fn from(mut listed: Vec<PortRange>) -> Self {
        listed.sort_unstable();
        let mut merged: Vec<RangeInclusive<u32>> = Vec::new();
        for PortRange { protocol, first, last } in listed.iter().copied().filter(|it| it.first <= it.last) {
            let (start, end) = (place(protocol, first), place(protocol, last));
            match merged.last_mut().filter(|before| start <= before.end() + 1) {
                Some(before) => *before = *before.start()..=end.max(*before.end()),
                None => merged.push(start..=end),
            }
        }
        if listed.is_empty() { Self::all() } else { Self(merged) }
    }
}

impl From<Ports> for Vec<PortRange> {
    fn from(ports: Ports) -> Self {
        if ports.is_all() { Self::new() } else { ports.ranges().collect() }
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_all() {
            f.write_str("any port")
        } else if self.0.iter().any(|range| range.contains(&OTHER_PROTOCOLS)) {
            write!(f, "any port but {}", Self::all().without(self))
        } else {
            let texts: Vec<_> = self.ranges().map(|it| format!("{}/{}", it.numbers(), it.protocol.label())).collect();
            f.write_str(&texts.join(", "))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn listed() -> impl Strategy<Value = Vec<PortRange>> {
        let range = (0..3_usize, 1..20_u16, 0..6_u16);
        let range =
            range.prop_map(|(at, first, more)| PortRange { protocol: Protocol::ALL[at], first, last: first + more });
        prop::collection::vec(range, 0..5)
    }

    proptest! {
        #[test]
        fn the_operations_agree_with_the_lists_port_by_port(a in listed(), b in listed()) {
            let (one, other) = (Ports::from(a.clone()), Ports::from(b.clone()));
            for (protocol, port) in Protocol::ALL.into_iter().flat_map(|it| (0..30).map(move |port| (it, port))) {
                let has = |it: &PortRange| it.protocol == protocol && (it.first..=it.last).contains(&port);
                let [in_a, in_b] = [&a, &b].map(|list| list.is_empty() || list.iter().any(has));
                prop_assert_eq!(one.intersection(&other).contains(protocol, port), in_a && in_b);
                prop_assert_eq!(one.without(&other).contains(protocol, port), in_a && !in_b);
            }
            prop_assert_eq!(Ports::from(Vec::from(one.clone())), one);
        }
    }

    #[test]
    fn a_set_is_named_in_the_shorter_way() {
        let udp = PortRange { protocol: Protocol::Udp, first: 5000, last: 5010 };
        let ports = Ports::from(vec![udp, PortRange::one(Protocol::Tcp, 443), PortRange::one(Protocol::Udp, 5011)]);
        assert_eq!(ports.to_string(), "443/tcp, 5000-5011/udp");
        assert_eq!(Ports::all().without(&ports).to_string(), "any port but 443/tcp, 5000-5011/udp");
    }
}
