//! The stored gateways of one group, parsed and indexed, so that a review looks only at those that can concern it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use super::{listed::listed, traffic};
use crate::{
    api::{
        Key, MultiMap, Operator, Selector, TableIndex,
        gateway::v2::{self, Gateway},
        views::KubeOvnGateway,
    },
    egress::spec::{PodSource, Spec},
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
    by_namespace_label: ByLabel,
    by_pod_label: ByLabel,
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
        self.by_namespace_label.set(required(traffic, |source| &source.selector.namespaces), key, present);
        self.by_pod_label.set(required(traffic, |source| &source.selector.pods), key, present);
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
    pub fn near(&self, spec: &Spec) -> Vec<&Listing> {
        let by_namespace =
            || Some(self.by_namespace_label.compatible(required(spec, |source| &source.selector.namespaces)?));
        let by_pod = || Some(self.by_pod_label.compatible(required(spec, |source| &source.selector.pods)?));
        // Counting the two in step stops at the end of the shorter.
        let fewer_by_pod =
            by_pod().zip(by_namespace()).is_some_and(|(pods, namespaces)| pods.map(drop).lt(namespaces.map(drop)));
        match (by_namespace().filter(|_| !fewer_by_pod), by_pod()) {
            (Some(keys), _) | (None, Some(keys)) => self.at(keys),
            (None, None) => self.listings.values().collect(),
        }
    }

    fn at<'a>(&self, keys: impl Iterator<Item = &'a Key>) -> Vec<&Listing> {
        keys.collect::<BTreeSet<_>>().into_iter().filter_map(|key| self.listings.get(key)).collect()
    }
}

/// A label, and the values of which every source of a gateway requires one.
type Required<'a> = (&'a str, BTreeSet<&'a str>);

fn required(spec: &Spec, selector: fn(&PodSource) -> &Selector) -> Option<Required<'_>> {
    let first = spec.pods.first().filter(|_| spec.ranges.is_empty())?;
    let label = &selector(first).0.iter().find(|it| matches!(it.operator, Operator::In(_)))?.key;
    let mut values = BTreeSet::new();
    for source in &spec.pods {
        values.extend(selector(source).values(label)?.iter().map(String::as_str));
    }
    Some((label, values))
}

/// Two gateways that require different values of one label have no pod in common.
#[derive(Default)]
struct ByLabel {
    by_value: MultiMap<(String, String), Key>,
    /// Under `None` are those that require nothing.
    by_label: MultiMap<Option<String>, Key>,
}

impl ByLabel {
    fn set(&mut self, required: Option<Required>, key: &Key, present: bool) {
        self.by_label.set(required.as_ref().map(|(label, _)| (*label).into()), key.clone(), present);
        if let Some((label, values)) = required {
            for value in values {
                self.by_value.set((label.into(), value.into()), key.clone(), present);
            }
        }
    }

    fn compatible<'a>(&'a self, (label, values): Required<'a>) -> impl Iterator<Item = &'a Key> {
        let others = self.by_label.keys().filter(move |other| other.as_deref() != Some(label));
        let same = values.into_iter().flat_map(move |value| self.by_value.get(&(label.to_owned(), value.to_owned())));
        others.flat_map(|other| self.by_label.get(other)).chain(same)
    }
}
