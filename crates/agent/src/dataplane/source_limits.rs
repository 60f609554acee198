//! Decides which sources hold too much of what all share: the ports to one destination, and the connection table.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

/// The kernel translates to the ports from 1024 up.
pub const PORTS: usize = 64_512;
/// A source with fewer connections is not the cause of a shortage. This also bounds the number of limits.
const FEW: usize = 1000;

/// A connection whose source the pod translates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Connection {
    pub id: u64,
    pub source: IpAddr,
    /// The address that it is translated to.
    pub egress: IpAddr,
    /// Absent if the protocol has no ports.
    pub destination: Option<Destination>,
    /// Nanoseconds since the Unix epoch, or 0 on a kernel that keeps no timestamps.
    pub began: u64,
    pub has_ended: bool,
}

/// The connections to one of these need a port of `egress` each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Destination {
    pub address: IpAddr,
    pub protocol: u8,
    pub port: u16,
    pub egress: IpAddr,
}

/// A source that may open no further connection, to one destination or to any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub source: IpAddr,
    pub destination: Option<Destination>,
}

#[derive(Debug, Default)]
pub struct Review {
    pub limits: Vec<Limit>,
    /// What a source took in a burst before a limit could stop it, or has closed and the kernel still remembers.
    pub excess: HashSet<Connection>,
}

/// Whether a table with `count` entries is full enough that a [`review`] could find something.
pub fn is_due(count: usize, table_size: usize) -> bool {
    count >= PORTS.min(table_size) / 4 * 3
}

/// The ports that open connections hold towards the destination that has the most.
pub fn most_ports_used(connections: &[Connection]) -> usize {
    let mut used = BTreeMap::new();
    for destination in connections.iter().filter(|it| !it.has_ended).filter_map(|it| it.destination) {
        *used.entry(destination).or_default() += 1;
    }
    used.into_values().max().unwrap_or_default()
}

pub fn review(connections: &[Connection], table_size: usize) -> Review {
    let mut by_destination: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for connection in connections.iter().filter(|connection| connection.destination.is_some()) {
        by_destination.entry(connection.destination).or_default().push(connection);
    }
    let mut review = Review::default();
    review.share(None, connections.iter().collect(), table_size);
    for (destination, connections) in by_destination {
        review.share(destination, connections, PORTS);
    }
    review
}

impl Review {
    /// A source may hold three times as much as is free, so one alone gets three quarters and a newcomer finds room.
    fn share(&mut self, destination: Option<Destination>, mut connections: Vec<&Connection>, capacity: usize) {
        let open = |connections: &[&Connection]| connections.iter().filter(|connection| !connection.has_ended).count();
        let free = capacity.saturating_sub(open(&connections));
        connections.sort_by_key(|connection| (connection.source, connection.has_ended, connection.began));
        for held in connections.chunk_by(|one, other| one.source == other.source) {
            if open(held) >= FEW.max(3 * free) {
                self.limits.push(Limit { source: held[0].source, destination });
            }
            // Past seven eighths the kernel's search for a free port starts to give up.
            if held.len() > capacity / 8 * 7 {
                self.excess.extend(held[capacity / 4 * 3..].iter().copied());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: usize = 262_144;
    const EGRESS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(198, 51, 100, 10));

    fn source(host: u8) -> IpAddr {
        [10, 0, 0, host].into()
    }

    fn destination(port: u16) -> Destination {
        Destination { address: [203, 0, 113, 7].into(), protocol: 6, port, egress: EGRESS }
    }

    fn open(host: u8, port: u16, count: u64) -> Vec<Connection> {
        let (source, destination) = (source(host), Some(destination(port)));
        (0..count)
            .map(|id| Connection { id, source, egress: EGRESS, destination, began: id, has_ended: false })
            .collect()
    }

    #[test]
    fn one_source_gets_three_quarters_of_the_ports_to_a_destination() {
        assert_eq!(review(&open(1, 443, 48_383), TABLE).limits, []);
        assert_eq!(most_ports_used(&[open(1, 443, 30), open(1, 80, 40), open(2, 443, 20)].concat()), 50);
        let found = review(&[open(1, 443, 48_384), open(1, 80, 2000), open(2, 443, 2000)].concat(), TABLE);
        assert_eq!(found.limits, [Limit { source: source(1), destination: Some(destination(443)) }]);
        assert!(found.excess.is_empty());
    }

    #[test]
    fn two_heavy_sources_leave_room_for_a_third_and_lose_nothing() {
        let found = review(&[open(1, 443, 28_000), open(2, 443, 28_000), open(3, 443, 10)].concat(), TABLE);
        assert_eq!(found.limits.iter().map(|limit| limit.source).collect::<Vec<_>>(), [source(1), source(2)]);
        assert!(found.excess.is_empty());
    }

    #[test]
    fn each_egress_address_has_ports_of_its_own() {
        let destination = Some(Destination { egress: [198, 51, 100, 11].into(), ..destination(443) });
        let by_another = open(2, 443, 40_000).into_iter().map(|connection| Connection { destination, ..connection });
        assert_eq!(review(&open(1, 443, 40_000).into_iter().chain(by_another).collect::<Vec<_>>(), TABLE).limits, []);
    }

    #[test]
    fn many_light_sources_may_use_every_port() {
        let all: Vec<_> = (1..=128).flat_map(|host| open(host, 443, 504)).collect();
        assert_eq!(review(&all, TABLE).limits, []);
    }

    #[test]
    fn a_source_that_overshot_loses_its_ended_connections_and_then_its_newest() {
        let mut all = open(1, 443, 60_000);
        all[..10_000].iter_mut().for_each(|connection| connection.has_ended = true);
        let lost: HashSet<u64> = review(&all, TABLE).excess.iter().map(|connection| connection.id).collect();
        assert_eq!(lost, (0..10_000).chain(58_384..60_000).collect());
    }

    #[test]
    fn one_source_cannot_fill_the_table_through_many_destinations() {
        let all: Vec<_> = (1..=30).flat_map(|port| open(1, port, 1000)).chain(open(2, 1, 1000)).collect();
        assert!(is_due(all.len(), 40_000));
        assert_eq!(review(&all, 40_000).limits, [Limit { source: source(1), destination: None }]);
    }
}
