//! The stored gateways of one group, parsed and indexed, so that a review looks only at those that can concern it.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{report::sides, sides::listed, traffic};
use crate::{
    api::{
        Key, Table,
        gateway::v2::{self, Gateway},
        views::KubeOvnGateway,
    },
    egress::spec::Spec,
};

/// A gateway of either group.
pub(super) trait Stored: Send + Sync + 'static {
    fn spec(&self) -> &v2::Spec;
    /// None for one of kube-ovn's.
    fn metadata(&self) -> Option<&ObjectMeta>;
}

impl Stored for Gateway {
    fn spec(&self) -> &v2::Spec {
        &self.spec
    }

    fn metadata(&self) -> Option<&ObjectMeta> {
        Some(&self.metadata)
    }
}

impl Stored for KubeOvnGateway {
    fn spec(&self) -> &v2::Spec {
        &self.spec
    }

    fn metadata(&self) -> Option<&ObjectMeta> {
        None
    }
}

pub(super) struct Listing {
    pub key: Key,
    pub gateway: Arc<dyn Stored>,
    pub traffic: Spec,
}

/// The numbers are places in `listings`, which is in the order of keys.
#[derive(Default)]
pub(super) struct Directory {
    listings: Vec<Listing>,
    by_address: HashMap<IpAddr, Vec<usize>>,
    by_home: HashMap<String, Vec<usize>>,
    /// Those that have no [`homes`].
    roaming: Vec<usize>,
    /// Those that have sources with `snat: false`, by their external subnet.
    untranslated: HashMap<String, Vec<usize>>,
}

impl Directory {
    pub fn of<T: Stored>(table: &Table<T>) -> Arc<Self> {
        table.derived(|| {
            let mut directory = Self::default();
            table.iter().for_each(|(key, gateway)| directory.add(key.clone(), gateway.clone()));
            directory
        })
    }

    fn add(&mut self, key: Key, gateway: Arc<dyn Stored>) {
        let (place, traffic) = (self.listings.len(), traffic::parse(gateway.spec()));
        for (_, address) in sides(gateway.spec()).into_iter().flat_map(|(_, side)| listed(side)) {
            self.by_address.entry(address).or_default().push(place);
        }
        match homes(&traffic) {
            Some(homes) => homes.into_iter().for_each(|home| self.by_home.entry(home.into()).or_default().push(place)),
            None => self.roaming.push(place),
        }
        if !traffic.untranslated.is_empty() {
            self.untranslated.entry(gateway.spec().external.subnet.clone()).or_default().push(place);
        }
        self.listings.push(Listing { key, gateway, traffic });
    }

    /// The gateways that list any of `addresses`, in whichever subnet.
    pub fn listing(&self, addresses: impl Iterator<Item = IpAddr>) -> Vec<&Listing> {
        self.at(addresses.filter_map(|address| self.by_address.get(&address)).flatten())
    }

    /// The gateways that send their sources' own addresses into the external subnet `subnet`.
    pub fn untranslated_on(&self, subnet: &str) -> Vec<&Listing> {
        self.at(self.untranslated.get(subnet).into_iter().flatten())
    }

    /// The gateways whose sources may overlap those of `spec`.
    pub fn near(&self, spec: &Spec) -> Vec<&Listing> {
        match homes(spec) {
            Some(homes) => {
                self.at(homes.iter().filter_map(|home| self.by_home.get(*home)).flatten().chain(&self.roaming))
            }
            None => self.listings.iter().collect(),
        }
    }

    fn at<'a>(&self, places: impl Iterator<Item = &'a usize>) -> Vec<&Listing> {
        places.collect::<BTreeSet<_>>().into_iter().map(|place| &self.listings[*place]).collect()
    }
}

/// The only namespaces that a gateway can take traffic from, if its sources name them.
fn homes(spec: &Spec) -> Option<BTreeSet<&str>> {
    let mut homes = BTreeSet::new();
    for source in &spec.pods {
        homes.extend(source.namespaces.values("kubernetes.io/metadata.name")?.iter().map(String::as_str));
    }
    spec.ranges.is_empty().then_some(homes)
}
