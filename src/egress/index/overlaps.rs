//! Gives each gateway a band of priorities, so that of two which can match one packet, the better ranked is above.
//!
//! A band is a gateway's depth among those that it overlaps, and 0 is the highest. The rank that tenants can have has a
//! range of bands to itself, so however many gateways they make or pause, no other moves.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use ipnet::IpNet;

use super::shared_sources::SharedSources;
use crate::{
    api::{
        Key,
        net::{NetSet, Ports},
    },
    egress::spec::Rank,
};

const HIGHEST: u16 = 29089;
/// Below every band. It holds only policies whose order cannot matter.
pub const LOWEST: u16 = 29001;
/// Those of all policies.
pub const PRIORITIES: std::ops::RangeInclusive<u16> = LOWEST..=HIGHEST;
const BAND_HEIGHT: u16 = 4;
pub const BANDS: usize = ((HIGHEST - LOWEST) / BAND_HEIGHT) as usize;

const OF_TENANTS: Range<usize> = 7..15;

/// The bands that a gateway can have.
fn bands_of(rank: &Rank) -> Range<usize> {
    match rank.against_tenants() {
        Ordering::Less => 0..BANDS,
        Ordering::Equal => OF_TENANTS,
        Ordering::Greater => OF_TENANTS.end..BANDS,
    }
}

/// The highest priority of a band. `None` past the last.
pub fn top_priority(band: usize) -> Option<u16> {
    u16::try_from(band).ok().filter(|_| band < BANDS).map(|band| HIGHEST - band * BAND_HEIGHT)
}

/// The band that a priority is in.
pub fn band_at(priority: u16) -> usize {
    usize::from(HIGHEST.saturating_sub(priority) / BAND_HEIGHT).min(BANDS)
}

/// The traffic that a gateway wants, apart from that of the pods which it selects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub router: Arc<str>,
    pub sources: BTreeSet<IpNet>,
    pub destinations: NetSet,
    /// They have no bearing on bands, as a policy also matches fragments and ICMP errors, which show no port.
    pub ports: Ports,
    pub rank: Rank,
    /// The highest band that it may have.
    pub highest: usize,
    /// Whether it stays in that band, because its rows cannot be moved.
    pub is_pinned: bool,
}

#[derive(Debug, Default)]
pub struct OverlapIndex {
    /// Claims put their sources here. Those of selected pods are set from outside.
    pub sources: SharedSources,
    /// Each claim with its band.
    claims: BTreeMap<Key, (Claim, usize)>,
    unsettled: BTreeSet<Key>,
}

impl OverlapIndex {
    pub fn band(&self, gateway: &Key) -> usize {
        self.claims.get(gateway).map_or(0, |(_, band)| *band)
    }

    /// Whether two that overlap by their addresses do by their ports too.
    pub fn share_ports(&self, one: &Key, other: &Key) -> bool {
        self.claims.get(one).zip(self.claims.get(other)).is_some_and(|((a, _), (b, _))| a.ports.intersects(&b.ports))
    }

    /// The overlapping gateways that are above this one.
    pub fn above<'a>(&'a self, gateway: &'a Key) -> impl Iterator<Item = &'a Key> {
        let band = self.band(gateway);
        let rivals = (band > 0).then(|| self.rivals(gateway)).into_iter().flatten();
        rivals.filter(move |(.., other)| *other < band).map(|(key, ..)| key)
    }

    /// Those above it and those below.
    pub fn overlapping<'a>(&'a self, gateway: &Key) -> impl Iterator<Item = &'a Key> + use<'a> {
        self.rivals(gateway).map(|(key, ..)| key)
    }

    /// The gateways that can match a packet which this one matches, each with its claim and band.
    fn rivals<'a>(&'a self, gateway: &Key) -> impl Iterator<Item = (&'a Key, &'a Claim, usize)> + use<'a> {
        let own = self.claims.get(gateway);
        self.sources.neighbours(gateway).filter_map(move |(key, mut families)| {
            let ((own, _), (other, band)) = own.zip(self.claims.get(key))?;
            families
                .any(|family| own.destinations.intersects(&other.destinations, family))
                .then_some((key, other, *band))
        })
    }

    /// Replaces a gateway's claim, and returns the sources that it no longer lists. [`settle`](Self::settle) must follow.
    pub fn claim(&mut self, gateway: &Arc<Key>, claim: Option<Claim>) -> Vec<IpNet> {
        if self.claims.get(gateway).map(|(claim, _)| claim) == claim.as_ref() {
            return Vec::new();
        }
        let old = self.claims.remove(gateway);
        let (before, after) = (old.as_ref().map(|(claim, _)| claim), claim.as_ref());
        let mut dropped = Vec::new();
        for (one, other, present) in [(before, after, false), (after, before, true)] {
            let Some(Claim { router, sources, .. }) = one else { continue };
            for source in sources
                .iter()
                .filter(|it| !other.is_some_and(|other| other.router == *router && other.sources.contains(it)))
            {
                self.sources.set(router, gateway, *source, present);
                dropped.extend((!present).then_some(*source));
            }
        }
        self.unsettled.extend(self.sources.neighbours(gateway).map(|(key, _)| key).chain([&**gateway]).cloned());
        if let Some(claim) = claim {
            let band = old.filter(|_| !claim.is_pinned).map_or(claim.highest, |(_, band)| band);
            self.claims.insert(Key::clone(gateway), (claim, band));
        }
        dropped
    }

    /// Returns the gateways whose overlaps may have changed, and for each whether its band did.
    pub fn settle(&mut self) -> BTreeMap<Key, bool> {
        self.unsettled.extend(self.sources.settle().into_iter().map(Arc::unwrap_or_clone));
        let mut touched: BTreeMap<Key, bool> =
            std::mem::take(&mut self.unsettled).into_iter().map(|key| (key, false)).collect();
        // A band depends only on better ranks and on pins, so one sweep from the best settles all.
        let ranked = |key: &Key| Some((self.claims.get(key)?.0.rank.clone(), key.clone()));
        let mut queue: BTreeMap<Rank, Key> = touched.keys().filter_map(ranked).collect();
        while let Some((rank, key)) = queue.pop_first() {
            let Some((claim, old)) = self.claims.get(&key).filter(|(claim, _)| !claim.is_pinned) else { continue };
            let rivals: Vec<_> = self.rivals(&key).collect();
            let bands = bands_of(&rank);
            let is_out_of_the_way = |rival: &Claim, band| band >= BANDS && bands_of(&rival.rank).end <= bands.start;
            let better = rivals.iter().filter(|(_, rival, band)| rival.rank < rank && !is_out_of_the_way(rival, *band));
            let mut band = better.map(|(.., band)| band + 1).fold(claim.highest.max(bands.start), usize::max);
            while rivals.iter().any(|(_, rival, theirs)| rival.is_pinned && *theirs == band) {
                band += 1;
            }
            if band >= bands.end {
                band = band.max(BANDS);
            }
            if band != *old {
                for (other, rival, _) in rivals {
                    touched.entry(other.clone()).or_default();
                    queue.extend((rival.rank > rank).then(|| (rival.rank.clone(), other.clone())));
                }
                self.claims.entry(key.clone()).and_modify(|(_, old)| *old = band);
                touched.insert(key, true);
            }
        }
        touched
    }
}
