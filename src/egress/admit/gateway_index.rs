//! The stored gateways of one group, parsed and indexed, so that a review looks only at those that can concern it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use super::{Subject, listed::listed, source_index::SourceIndex, traffic};
use crate::{
    api::{
        Key, MultiMap, TableIndex,
        gateway::v2::{self, Gateway},
        views::KubeOvnGateway,
    },
    egress::spec::Spec,
};

/// A gateway of either group.
pub(super) trait Stored: Send + Sync + 'static {
    fn spec(&self) -> &v2::Spec;
    /// None for one of kube-ovn's.
    fn ours(&self) -> Option<&Gateway>;
}

impl Stored for Gateway {
    fn spec(&self) -> &v2::Spec {
        &self.spec
    }

    fn ours(&self) -> Option<&Gateway> {
        Some(self)
    }
}

impl Stored for KubeOvnGateway {
    fn spec(&self) -> &v2::Spec {
        &self.spec
    }

    fn ours(&self) -> Option<&Gateway> {
        None
    }
}

pub(super) struct Listing {
    pub key: Key,
    pub gateway: Arc<dyn Stored>,
    pub traffic: Spec,
}

#[derive(Default)]
pub(super) struct GatewayIndex {
    listings: BTreeMap<Key, Listing>,
    by_address: MultiMap<IpAddr, Key>,
    /// By `spec.vpc`, which may be empty.
    sources: BTreeMap<String, SourceIndex>,
    /// Those that have sources with `snat: false`, by their external subnet.
    untranslated: MultiMap<String, Key>,
}

impl<T: Stored> TableIndex<T> for GatewayIndex {
    fn update(&mut self, key: &Key, _: Option<&Arc<T>>, new: Option<&Arc<T>>) {
        // Most writes change only the status.
        if let Some((listing, new)) =
            self.listings.get_mut(key).zip(new).filter(|(it, new)| it.gateway.spec() == new.spec())
        {
            listing.gateway = new.clone();
            return;
        }
        if let Some(old) = self.listings.remove(key) {
            self.set(&old, false);
        }
        if let Some(gateway) = new {
            let listing =
                Listing { key: key.clone(), traffic: traffic::parse(gateway.spec()), gateway: gateway.clone() };
            self.set(&listing, true);
            self.listings.insert(key.clone(), listing);
        }
    }
}

impl GatewayIndex {
    fn set(&mut self, Listing { key, gateway, traffic }: &Listing, present: bool) {
        for address in listed(gateway.spec()) {
            self.by_address.set(address, key.clone(), present);
        }
        let vpc = gateway.spec().vpc.clone().unwrap_or_default();
        let sources = self.sources.entry(vpc.clone()).or_default();
        sources.set(traffic, key, present);
        if sources.is_empty() {
            self.sources.remove(&vpc);
        }
        if !traffic.untranslated.is_empty() {
            self.untranslated.set(gateway.spec().external.subnet.clone(), key.clone(), present);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Listing> {
        self.listings.values()
    }

    /// The gateways that list any of `addresses`, in whichever subnet.
    pub fn listing(&self, addresses: impl Iterator<Item = IpAddr>) -> Vec<&Listing> {
        self.at(addresses.flat_map(|address| self.by_address.get(&address)))
    }

    /// The gateways that send their sources' own addresses into the external subnet `subnet`.
    pub fn untranslated_on(&self, subnet: &str) -> Vec<&Listing> {
        self.at(self.untranslated.get(subnet))
    }

    /// The gateways whose sources may overlap those of `spec`.
    pub fn near(&self, subject: &Subject, spec: &Spec) -> Vec<&Listing> {
        let vpcs = [&*spec.vpc, ""].into_iter().filter_map(|vpc| self.sources.get(vpc));
        self.at(vpcs.flat_map(|sources| sources.near(subject, spec)))
    }

    fn at<'a>(&self, keys: impl Iterator<Item = &'a Key>) -> Vec<&Listing> {
        keys.collect::<BTreeSet<_>>().into_iter().filter_map(|key| self.listings.get(key)).collect()
    }
}
