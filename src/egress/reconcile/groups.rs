//! Which of the pending changes must be written together.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use ipnet::IpNet;

use super::{
    coupling::{Cause, Coupling, coupling},
    inputs::Inputs,
};
use crate::api::{Key, MultiMap, net::NetSet};

/// What may differ in a gateway's rows.
#[derive(Default)]
pub struct PendingChange {
    cause: Cause,
    /// Worked out when first needed, and again after each addition.
    coupling: OnceCell<Option<Coupling>>,
}

impl PendingChange {
    pub fn add(&mut self, cause: Cause) {
        self.cause.rows |= cause.rows;
        self.cause.next_hops |= cause.next_hops;
        self.cause.ports.extend(cause.ports);
        self.coupling.take();
    }

    pub fn cause(&self) -> &Cause {
        &self.cause
    }
}

/// Finds the groups among one set of pending changes, each when it is first asked for.
pub struct OverlapGroups<'a> {
    pending: &'a BTreeMap<Key, PendingChange>,
    inputs: &'a Inputs<'a>,
    /// Joins the gateways that release a source to each other, and to those that take it.
    links: OnceCell<MultiMap<&'a Key, &'a Key>>,
    found: BTreeMap<&'a Key, Rc<[&'a Key]>>,
}

impl<'a> OverlapGroups<'a> {
    pub fn new(pending: &'a BTreeMap<Key, PendingChange>, inputs: &'a Inputs) -> Self {
        Self { pending, inputs, links: OnceCell::new(), found: BTreeMap::new() }
    }

    /// The pending gateways that are written and retried with this one, whether they are due or not.
    pub fn of(&mut self, key: &'a Key) -> Rc<[&'a Key]> {
        if self.pending.len() == 1 || self.coupling(key).is_none() {
            return [key].into();
        }
        if !self.found.contains_key(key) {
            for group in self.split_by_destinations(&self.sharing_sources(key)) {
                let group: Rc<[_]> = group.into();
                self.found.extend(group.iter().map(|key| (*key, group.clone())));
            }
        }
        self.found[key].clone()
    }

    fn coupling(&self, key: &Key) -> Option<&'a Coupling> {
        let change = self.pending.get(key)?;
        change.coupling.get_or_init(|| coupling(key, &change.cause, self.inputs)).as_ref()
    }

    /// The gateways that a chain of coupled changes with a source in common joins to `first`.
    fn sharing_sources(&self, first: &'a Key) -> Vec<&'a Key> {
        let (sources, links) = (&self.inputs.index.overlaps.sources, self.links.get_or_init(|| self.links()));
        let (mut group, mut open) = (BTreeSet::from([first]), vec![first]);
        while let Some(key) = open.pop().filter(|_| group.len() < self.pending.len()) {
            let others = sources.neighbours(key).map(|(other, _)| other).chain(links.get(&key).copied());
            open.extend(others.filter(|other| self.coupling(other).is_some() && group.insert(other)));
        }
        group.into_iter().collect()
    }

    fn links(&self) -> MultiMap<&'a Key, &'a Key> {
        let (sources, mut links, mut releasers) =
            (&self.inputs.index.overlaps.sources, MultiMap::default(), BTreeMap::new());
        for (key, Coupling { released, router, .. }) in
            self.pending.keys().filter_map(|it| Some((it, self.coupling(it)?)))
        {
            for source in released {
                // The first to release a source is linked to all its takers, so the others need only a link to that one.
                let first = *releasers.entry((router, source)).or_insert(key);
                let takers = (first == key).then(|| sources.touching(router, *source)).into_iter().flatten();
                for other in takers.map(|(_, taker)| taker).chain([first]) {
                    links.set(key, other, true);
                    links.set(other, key, true);
                }
            }
        }
        links
    }

    /// Gateways with no destination in common, before or after their changes, can never match one packet.
    fn split_by_destinations(&self, gateways: &[&'a Key]) -> Vec<Vec<&'a Key>> {
        if let [_] = gateways {
            return vec![gateways.into()];
        }
        let destinations = |key: &&'a Key| {
            let wanted = self.inputs.index.gateways.get(key).and_then(|gateway| gateway.active_traffic());
            let present = self.coupling(key).map(|coupling| &coupling.destinations);
            wanted.map(|traffic| &traffic.destinations).into_iter().chain(present).flat_map(NetSet::networks)
        };
        let parts = connected(gateways.iter().map(destinations).collect());
        parts.into_iter().map(|part| part.into_iter().map(|at| gateways[at]).collect()).collect()
    }
}

/// The places of those lists that a chain of shared addresses joins.
fn connected<'a>(lists: Vec<impl Iterator<Item = &'a IpNet>>) -> Vec<Vec<usize>> {
    let mut part_of: Vec<usize> = (0..lists.len()).collect();
    let mut parts: Vec<Vec<usize>> = part_of.iter().map(|at| vec![*at]).collect();
    let mut networks: Vec<_> =
        lists.into_iter().enumerate().flat_map(|(at, list)| list.map(move |network| (network, at))).collect();
    // Networks nest or are disjoint, and in this order those inside one follow it.
    networks.sort_by_key(|(network, _)| (network.network(), network.prefix_len()));
    let mut outermost: Option<(&IpNet, usize)> = None;
    for (network, at) in networks {
        match outermost.filter(|(outer, _)| outer.contains(network)).map(|(_, other)| (part_of[at], part_of[other])) {
            None => outermost = Some((network, at)),
            Some((from, to)) if from != to => {
                let moved = std::mem::take(&mut parts[from]);
                for at in &moved {
                    part_of[*at] = to;
                }
                parts[to].extend(moved);
            }
            Some(_) => {}
        }
    }
    parts.retain(|part| !part.is_empty());
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_joined_through_a_third_and_not_by_lying_side_by_side() {
        let lists: [&[&str]; 5] =
            [&["10.0.0.0/25"], &["10.0.0.128/25"], &["10.1.0.0/16"], &["10.0.0.200/32", "10.1.2.3/32"], &[]];
        let lists = lists.map(|list| list.iter().map(|it| it.parse().unwrap()).collect::<Vec<IpNet>>());
        let parts = connected(lists.iter().map(|list| list.iter()).collect());
        let parts: BTreeSet<BTreeSet<usize>> = parts.into_iter().map(BTreeSet::from_iter).collect();
        assert_eq!(parts, [[0].into(), [1, 2, 3].into(), [4].into()].into());
    }
}
