//! Finds the gateways that may select a pod, without trying every gateway.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use k8s_openapi::jiff::Timestamp;

use crate::{
    api::{Key, Labels, MultiMap, NAMESPACE_NAME, Operator, Selector, net::NetSet},
    egress::spec::PodSource,
};

/// Chooses pods behind a router.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodMatcher {
    /// With `deleted_by`, only pods that were deleted by then.
    Labels {
        router: Arc<str>,
        sources: Vec<PodSource>,
        deleted_by: Option<Timestamp>,
    },
    Addresses {
        router: Arc<str>,
        ranges: NetSet,
    },
}

/// Something that every pod which a source matches must have.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Needed {
    NamespaceLabel(String, String),
    PodLabel(String, String),
    Nothing,
}

fn needed(PodSource { selector: source, .. }: &PodSource) -> Vec<Needed> {
    let each = |selector: &Selector, label: Option<&str>, make: fn(String, String) -> Needed| {
        selector.0.iter().filter(|it| label.is_none_or(|label| it.key == label)).find_map(|it| match &it.operator {
            Operator::In(values) => Some(values.iter().map(|value| make(it.key.clone(), value.clone())).collect()),
            _ => None,
        })
    };
    // Teams use the same pod labels in different namespaces, so a namespace's name narrows the most.
    each(&source.namespaces, Some(NAMESPACE_NAME), Needed::NamespaceLabel)
        .or_else(|| each(&source.pods, None, Needed::PodLabel))
        .or_else(|| each(&source.namespaces, None, Needed::NamespaceLabel))
        .unwrap_or_else(|| vec![Needed::Nothing])
}

#[derive(Debug, Default)]
pub struct MatcherIndex {
    matchers: BTreeMap<Arc<Key>, PodMatcher>,
    by_label: MultiMap<Needed, Arc<Key>>,
    by_network: BTreeMap<Arc<str>, MultiMap<IpNet, Arc<Key>>>,
    /// The prefix lengths that have been seen, which are the only places to look for a network around an address.
    lengths: BTreeSet<u8>,
}

impl MatcherIndex {
    pub fn get(&self, gateway: &Key) -> Option<&PodMatcher> {
        self.matchers.get(gateway)
    }

    pub fn is_empty(&self) -> bool {
        self.matchers.is_empty()
    }

    pub fn set(&mut self, gateway: &Arc<Key>, matcher: Option<PodMatcher>) {
        if let Some(old) = self.matchers.remove(gateway) {
            self.list(gateway, &old, false);
        }
        if let Some(new) = matcher {
            self.list(gateway, &new, true);
            self.matchers.insert(gateway.clone(), new);
        }
    }

    fn list(&mut self, gateway: &Arc<Key>, matcher: &PodMatcher, present: bool) {
        match matcher {
            PodMatcher::Labels { sources, .. } => {
                sources.iter().flat_map(needed).for_each(|it| self.by_label.set(it, gateway.clone(), present));
            }
            PodMatcher::Addresses { router, ranges } => {
                let networks = self.by_network.entry(router.clone()).or_default();
                for network in ranges.networks() {
                    networks.set(*network, gateway.clone(), present);
                    self.lengths.insert(network.prefix_len());
                }
                if networks.is_empty() {
                    self.by_network.remove(router);
                }
            }
        }
    }

    /// The only namespaces in which a pod can match, if every matcher names its own.
    pub fn namespaces(&self) -> Option<Vec<&str>> {
        let names = self.by_label.keys().map(|needed| match needed {
            Needed::NamespaceLabel(label, name) if label == NAMESPACE_NAME => Some(name.as_str()),
            _ => None,
        });
        names.collect::<Option<_>>().filter(|_| self.by_network.is_empty())
    }

    /// The gateways with sources that match a pod, each with its router and those sources.
    pub fn by_labels(
        &self,
        namespace: &Labels,
        pod: &Labels,
        deleted: Option<Timestamp>,
    ) -> BTreeMap<&Arc<Key>, (&Arc<str>, Vec<&PodSource>)> {
        if self.by_label.is_empty() {
            return BTreeMap::new();
        }
        let of_namespace = namespace.iter().map(|(label, value)| Needed::NamespaceLabel(label.into(), value.into()));
        let of_pod = pod.iter().map(|(label, value)| Needed::PodLabel(label.into(), value.into()));
        let listed = of_namespace.chain(of_pod).chain([Needed::Nothing]).flat_map(|it| self.by_label.get(&it));
        let matching = listed.filter_map(|gateway| {
            let PodMatcher::Labels { router, sources, deleted_by } = self.matchers.get(gateway)? else { return None };
            let is_due = deleted_by.is_none_or(|latest| deleted.is_some_and(|deleted| deleted <= latest));
            let sources: Vec<_> = sources.iter().filter(|it| is_due && it.matches(namespace, pod)).collect();
            (!sources.is_empty()).then_some((gateway, (router, sources)))
        });
        matching.collect()
    }

    /// The routers behind which pods are chosen by address.
    pub fn routers(&self) -> impl Iterator<Item = &Arc<str>> {
        self.by_network.keys()
    }

    pub fn by_address(&self, router: &str, address: IpAddr) -> impl Iterator<Item = &Arc<Key>> {
        let networks = self.by_network.get(router);
        let around = self.lengths.iter().filter_map(move |length| IpNet::new(address, *length).ok());
        around.flat_map(move |network| networks.into_iter().flat_map(move |it| it.get(&network.trunc())))
    }
}
