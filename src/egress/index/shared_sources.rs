//! Which gateways have a source address in common.
//!
//! Networks nest or are disjoint, so two gateways share an address just if some listed network lies within a source of
//! each. Most networks have the same holders as many others, and only a new set of holders changes who shares with
//! whom. So a pod costs the gateways that hold it, however many pods they have.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use smallvec::SmallVec;

use crate::api::{Key, net::Family};

/// Gateways, in order.
type Holders = Arc<[Arc<Key>]>;

#[derive(Debug, Default)]
struct Source {
    /// The gateways that list this very network, in order, and once for each time.
    own: SmallVec<[Arc<Key>; 2]>,
    /// With those that list one around it, if that makes several.
    all: Option<Holders>,
}

/// The sources behind one router.
#[derive(Debug, Default)]
struct Sources {
    /// Ordered so that the networks inside one follow it.
    networks: BTreeMap<(IpAddr, u8), Source>,
    /// The prefix lengths that have been seen, which are the only places to look for a network around another.
    lengths: BTreeSet<u8>,
}

fn place(network: IpNet) -> (IpAddr, u8) {
    (network.network(), network.prefix_len())
}

impl Sources {
    /// `network` itself, if it is listed, and those inside it.
    fn inside(&self, network: IpNet) -> impl Iterator<Item = (IpNet, &Source)> {
        let listed =
            self.networks.range(place(network)..).take_while(move |((first, _), _)| *first <= network.broadcast());
        listed.filter_map(|((first, length), source)| Some((IpNet::new(*first, *length).ok()?, source)))
    }

    fn around(&self, network: IpNet) -> impl Iterator<Item = (IpNet, &Source)> {
        let wider =
            self.lengths.range(..network.prefix_len()).filter_map(move |it| IpNet::new(network.addr(), *it).ok());
        wider.filter_map(|wide| Some((wide.trunc(), self.networks.get(&place(wide))?)))
    }

    fn touching(&self, network: IpNet) -> impl Iterator<Item = (IpNet, &Source)> {
        self.around(network).chain(self.inside(network))
    }
}

#[derive(Debug, Default)]
pub struct SharedSources {
    routers: BTreeMap<Arc<str>, Sources>,
    unsettled: BTreeSet<(Arc<str>, IpNet)>,
    /// How many networks have each set of holders.
    holders: BTreeMap<(Family, Holders), usize>,
    /// For each pair of gateways, how many of those sets hold both, in each family.
    pairs: BTreeMap<Arc<Key>, BTreeMap<Arc<Key>, [usize; 2]>>,
}

impl SharedSources {
    /// Adds a source of a gateway, or removes one that was added. [`settle`](Self::settle) must follow.
    pub fn set(&mut self, router: &Arc<str>, gateway: &Arc<Key>, network: IpNet, present: bool) {
        let sources = self.routers.entry(router.clone()).or_default();
        sources.lengths.insert(network.prefix_len());
        let own = &mut sources.networks.entry(place(network)).or_default().own;
        match own.binary_search(gateway) {
            Ok(at) | Err(at) if present => own.insert(at, gateway.clone()),
            Ok(at) => drop(own.remove(at)),
            Err(_) => {}
        }
        self.unsettled.insert((router.clone(), network));
    }

    /// The sources that have an address in `network`, each with a gateway that lists it.
    pub fn touching<'a>(&'a self, router: &str, network: IpNet) -> impl Iterator<Item = (IpNet, &'a Key)> + use<'a> {
        let found = self.routers.get(router).into_iter().flat_map(move |sources| sources.touching(network));
        found.flat_map(|(network, source)| source.own.iter().map(move |gateway| (network, &**gateway)))
    }

    /// Those of one gateway's sources that have an address in `network`.
    pub fn listed_by(&self, gateway: &Key, router: &str, network: IpNet) -> impl Iterator<Item = IpNet> {
        let found = self.routers.get(router).into_iter().flat_map(move |sources| sources.touching(network));
        found.filter(|(_, source)| source.own.binary_search_by(|it| (**it).cmp(gateway)).is_ok()).map(|(it, _)| it)
    }

    /// The gateways that share a source with this one, each with the families in which it does.
    pub fn neighbours<'a>(
        &'a self,
        gateway: &Key,
    ) -> impl Iterator<Item = (&'a Key, impl Iterator<Item = Family> + use<>)> + use<'a> {
        let families = |counts: [usize; 2]| Family::ALL.into_iter().filter(move |family| counts[*family as usize] > 0);
        self.pairs.get(gateway).into_iter().flatten().map(move |(other, counts)| (&**other, families(*counts)))
    }

    /// Returns the gateways that gained or lost a neighbour.
    pub fn settle(&mut self) -> BTreeSet<Arc<Key>> {
        let (mut changed, mut released) = (BTreeSet::new(), Vec::new());
        let mut outer: Option<(Arc<str>, IpNet)> = None;
        let mut unsettled = Vec::from_iter(std::mem::take(&mut self.unsettled));
        unsettled.sort_by(|a, b| (&a.0, place(a.1)).cmp(&(&b.0, place(b.1))));
        for (router, network) in unsettled {
            if outer.as_ref().is_some_and(|(done, outer)| *done == router && outer.contains(&network)) {
                continue;
            }
            let Some(mut sources) = self.routers.remove(&router) else { continue };
            for network in sources.inside(network).map(|(network, _)| network).collect::<Vec<_>>() {
                let Some(mut source) = sources.networks.remove(&place(network)) else { continue };
                let family = Family::of(network.addr());
                released.extend(source.all.take().map(|holders| (family, holders)));
                if !source.own.is_empty() {
                    let all: BTreeSet<_> =
                        sources.around(network).flat_map(|(_, it)| &it.own).chain(&source.own).collect();
                    source.all =
                        (all.len() > 1).then(|| self.hold(family, all.into_iter().cloned().collect(), &mut changed));
                    sources.networks.insert(place(network), source);
                }
            }
            if !sources.networks.is_empty() {
                self.routers.insert(router.clone(), sources);
            }
            outer = Some((router, network));
        }
        // Last, so that a set of holders which stays is never taken apart.
        for key in released {
            if self.holders.get_mut(&key).is_some_and(|count| {
                *count -= 1;
                *count == 0
            }) {
                self.holders.remove(&key);
                self.count_pairs(key.0, &key.1, false, &mut changed);
            }
        }
        changed
    }

    /// Counts one more network with these holders, and returns the one copy of them.
    fn hold(&mut self, family: Family, holders: Holders, changed: &mut BTreeSet<Arc<Key>>) -> Holders {
        let entry = self.holders.entry((family, holders));
        let (holders, count) = (entry.key().1.clone(), entry.or_default());
        *count += 1;
        if *count == 1 {
            self.count_pairs(family, &holders, true, changed);
        }
        holders
    }

    fn count_pairs(&mut self, family: Family, holders: &Holders, present: bool, changed: &mut BTreeSet<Arc<Key>>) {
        for gateway in holders.iter() {
            let others = self.pairs.entry(gateway.clone()).or_default();
            for other in holders.iter().filter(|other| *other != gateway) {
                let counts = others.entry(other.clone()).or_default();
                let count = &mut counts[family as usize];
                *count = if present { *count + 1 } else { *count - 1 };
                if *count == usize::from(present) {
                    changed.insert(gateway.clone());
                }
                if *counts == [0, 0] {
                    others.remove(other);
                }
            }
            if others.is_empty() {
                self.pairs.remove(gateway);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn neighbours_are_those_that_comparing_every_pair_finds(
            edits in prop::collection::vec((0..4u8, 0..16u8, 28..=32u8, any::<bool>()), 0..60),
        ) {
            let (mut shared, mut listed, router) = (SharedSources::default(), BTreeSet::new(), Arc::from("r"));
            for (gateway, last, length, settles) in edits {
                let source = (Key::global(gateway.to_string()), IpNet::new([10, 0, 0, last].into(), length).unwrap().trunc());
                let present = !listed.remove(&source) && listed.insert(source.clone());
                shared.set(&router, &Arc::new(source.0.clone()), source.1, present);
                if settles {
                    shared.settle();
                    let touches = |a: &IpNet, b: &IpNet| a.contains(b) || b.contains(a);
                    let is_shared = |net: &IpNet| listed.iter().any(|(own, it)| *own == source.0 && touches(it, net));
                    let wanted: BTreeSet<_> = listed.iter().filter(|(key, net)| *key != source.0 && is_shared(net)).map(|it| &it.0).collect();
                    prop_assert_eq!(shared.neighbours(&source.0).map(|(key, _)| key).collect::<BTreeSet<_>>(), wanted);
                }
            }
        }
    }
}
