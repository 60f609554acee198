//! Gives each gateway a band of priorities, so that of two which can match one packet, the better ranked is above.
//!
//! A band is a gateway's depth among those that it overlaps, and 0 is the highest.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;

use crate::{
    api::{
        Key,
        net::{Family, NetSet},
    },
    egress::spec::Rank,
};

/// The traffic that a gateway wants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub router: String,
    pub sources: BTreeSet<IpNet>,
    pub destinations: NetSet,
    pub rank: Rank,
    /// The band of a gateway whose rows cannot be moved.
    pub pinned: Option<u8>,
}

#[derive(Debug)]
struct Node {
    key: Arc<Key>,
    claim: Claim,
    rivals: BTreeSet<Arc<Key>>,
    band: usize,
}

#[derive(Debug, Default)]
pub struct Bands {
    nodes: BTreeMap<Key, Node>,
    /// Every source, ordered so that the networks inside one follow it.
    index: BTreeSet<(IpAddr, u8, Option<Arc<Key>>)>,
    /// The prefix lengths that have been seen, which are the only places to look for a network around another.
    lengths: BTreeSet<u8>,
    unsettled: BTreeSet<Arc<Key>>,
}

impl Bands {
    pub fn of(&self, gateway: &Key) -> Option<usize> {
        self.nodes.get(gateway).map(|node| node.band)
    }

    pub fn claim_of(&self, gateway: &Key) -> Option<&Claim> {
        self.nodes.get(gateway).map(|node| &node.claim)
    }

    /// The gateways of a router that have `address` among their sources.
    pub fn with_source<'a>(&'a self, router: &'a str, address: IpAddr) -> impl Iterator<Item = &'a Key> {
        let around = self.lengths.iter().filter_map(move |len| IpNet::new(address, *len).ok());
        let entries = around.flat_map(|net| {
            let place = (net.network(), net.prefix_len());
            self.index.range((place.0, place.1, None)..).take_while(move |(address, len, _)| (*address, *len) == place)
        });
        let keys = entries.filter_map(|(.., key)| key.as_deref());
        keys.filter(move |key| self.claim_of(key).is_some_and(|claim| claim.router == router))
    }

    /// The overlapping gateways that are above this one.
    pub fn above(&self, gateway: &Key) -> impl Iterator<Item = &Key> {
        let node = self.nodes.get(gateway);
        let rivals = node.into_iter().flat_map(|node| &node.rivals).map(AsRef::as_ref);
        rivals.filter(move |rival| self.of(rival) < node.map(|node| node.band))
    }

    /// This gateway, and those that a chain of overlaps joins to it.
    pub fn group<'a>(&'a self, gateway: &'a Key) -> BTreeSet<&'a Key> {
        let (mut seen, mut open) = (BTreeSet::from([gateway]), vec![gateway]);
        while let Some(key) = open.pop() {
            let rivals = self.nodes.get(key).into_iter().flat_map(|node| &node.rivals).map(AsRef::as_ref);
            open.extend(rivals.filter(|rival| seen.insert(rival)));
        }
        seen
    }

    /// Replaces a gateway's claim. Bands are right again after [`settle`](Self::settle).
    pub fn claim(&mut self, gateway: &Key, claim: Option<Claim>) {
        if self.nodes.get(gateway).map(|node| &node.claim) == claim.as_ref() {
            return;
        }
        let old = self.nodes.remove(gateway);
        let key = old.as_ref().map_or_else(|| Arc::new(gateway.clone()), |old| old.key.clone());
        let none = BTreeSet::new();
        let before = old.as_ref().map_or(&none, |old| &old.claim.sources);
        let after = claim.as_ref().map_or(&none, |claim| &claim.sources);
        for net in before.difference(after) {
            self.index.remove(&(net.network(), net.prefix_len(), Some(key.clone())));
        }
        for net in after.difference(before) {
            self.index.insert((net.network(), net.prefix_len(), Some(key.clone())));
            self.lengths.insert(net.prefix_len());
        }
        for rival in old.iter().flat_map(|old| &old.rivals) {
            if let Some(node) = self.nodes.get_mut(rival) {
                node.rivals.remove(&key);
                self.unsettled.insert(rival.clone());
            }
        }
        let Some(claim) = claim else { return };
        let rivals = self.rivals(&claim);
        for rival in &rivals {
            if let Some(node) = self.nodes.get_mut(rival) {
                node.rivals.insert(key.clone());
                self.unsettled.insert(rival.clone());
            }
        }
        self.unsettled.insert(key.clone());
        let band = claim.pinned.map(usize::from).or(old.map(|old| old.band)).unwrap_or_default();
        self.nodes.insert(gateway.clone(), Node { key, claim, rivals, band });
    }

    /// The gateways in `nodes` that can match a packet which `claim` matches.
    fn rivals(&self, claim: &Claim) -> BTreeSet<Arc<Key>> {
        let from = |net: IpNet| self.index.range((net.network(), net.prefix_len(), None)..);
        let mut sharing = BTreeSet::new();
        for net in &claim.sources {
            let inside = from(*net).take_while(|(address, ..)| *address <= net.broadcast());
            let wider = self.lengths.range(..net.prefix_len()).filter_map(|len| IpNet::new(net.network(), *len).ok());
            let around = wider.flat_map(|wide| {
                from(wide).take_while(move |(address, len, _)| (*address, *len) == (wide.network(), wide.prefix_len()))
            });
            let keys = inside.chain(around).filter_map(|(.., key)| key.as_ref());
            sharing.extend(keys.map(|key| (key, Family::of(net.addr()))));
        }
        let collides = |(key, family): &(&Arc<Key>, Family)| {
            self.nodes.get(key).is_some_and(|Node { claim: other, .. }| {
                other.router == claim.router && other.destinations.intersects(&claim.destinations, *family)
            })
        };
        sharing.into_iter().filter(collides).map(|(key, _)| key.clone()).collect()
    }

    /// Returns the gateways whose band changed.
    pub fn settle(&mut self) -> Vec<Key> {
        let ranked = |key: Arc<Key>| Some((self.nodes.get(&key)?.claim.rank.clone(), key));
        // A band depends only on better ranks and on pins, so one sweep from the best settles all.
        let mut queue: BTreeMap<Rank, Arc<Key>> =
            std::mem::take(&mut self.unsettled).into_iter().filter_map(ranked).collect();
        let mut moved = Vec::new();
        while let Some((rank, key)) = queue.pop_first() {
            let Some(node) = self.nodes.get(&key).filter(|node| node.claim.pinned.is_none()) else { continue };
            let rivals = || node.rivals.iter().filter_map(|rival| self.nodes.get(rival));
            let mut band = rivals().filter(|r| r.claim.rank < rank).map(|r| r.band + 1).max().unwrap_or_default();
            while rivals().any(|rival| rival.claim.pinned.is_some() && rival.band == band) {
                band += 1;
            }
            if band != node.band {
                queue.extend(rivals().filter(|r| r.claim.rank > rank).map(|r| (r.claim.rank.clone(), r.key.clone())));
                self.nodes.entry(Key::clone(&key)).and_modify(|node| node.band = band);
                moved.push(Key::clone(&key));
            }
        }
        moved
    }
}
