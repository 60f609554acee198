//! The sources of one VPC's gateways, so that a review compares only those that may overlap.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::Subject;
use crate::{
    api::{Key, MultiMap, Operator, Selector},
    egress::spec::{PodSource, Spec},
};

#[derive(Default)]
pub(super) struct SourceIndex {
    by_namespace_label: ByLabel,
    by_pod_label: ByLabel,
    subnets: MultiMap<String, Key>,
    cidrs: BTreeSet<(IpNet, Key)>,
}

impl SourceIndex {
    pub fn set(&mut self, traffic: &Spec, key: &Key, present: bool) {
        if !traffic.pods.is_empty() {
            self.by_namespace_label.set(required(traffic, |source| &source.selector.namespaces), key, present);
            self.by_pod_label.set(required(traffic, |source| &source.selector.pods), key, present);
        }
        for name in &traffic.ranges.subnets {
            self.subnets.set(name.clone(), key.clone(), present);
        }
        for entry in traffic.ranges.cidrs.networks().iter().map(|net| (*net, key.clone())) {
            if present {
                self.cidrs.insert(entry)
            } else {
                self.cidrs.remove(&entry)
            };
        }
    }

    pub fn is_empty(&self) -> bool {
        self.cidrs.is_empty() && self.subnets.keys().next().is_none() && self.selecting().next().is_none()
    }

    /// The gateways whose sources may overlap those of `spec`. Selected pods are taken to be in the default subnet.
    pub fn near<'a>(&'a self, subject: &Subject, spec: &Spec) -> Vec<&'a Key> {
        let (networks, default) =
            (subject.all_networks(&spec.ranges), super::default_subnet(&spec.vpc, subject.cluster));
        let mut keys: Vec<&Key> = spec.ranges.subnets.iter().flat_map(|name| self.subnets.get(name)).collect();
        for net in networks.networks() {
            keys.extend(self.covering(*net).chain(self.within(*net)));
        }
        let touches = |name: &&String| subject.networks_of(name).any(|net| !spec.ranges.cidrs.touching(net).is_empty());
        let names = self.subnets.keys().take_while(|_| !spec.ranges.cidrs.is_empty());
        keys.extend(names.filter(touches).flat_map(|name| self.subnets.get(name)));
        if subject.networks_of(default).any(|net| networks.covers(net)) {
            keys.extend(self.selecting());
        }
        if !spec.pods.is_empty() {
            keys.extend(self.subnets.get(default));
            keys.extend(subject.networks_of(default).flat_map(|net| self.covering(net)));
            keys.extend(self.selecting_alike(spec));
        }
        keys
    }

    fn covering(&self, net: IpNet) -> impl Iterator<Item = &Key> {
        let at = |net: IpNet| self.cidrs.range((net, Key::default())..).take_while(move |(other, _)| *other == net);
        std::iter::successors(Some(net), IpNet::supernet).flat_map(at).map(|(_, key)| key)
    }

    fn within(&self, net: IpNet) -> impl Iterator<Item = &Key> {
        self.cidrs.range((net, Key::default())..).take_while(move |(other, _)| net.contains(other)).map(|(_, key)| key)
    }

    /// Every gateway that selects pods.
    fn selecting(&self) -> impl Iterator<Item = &Key> {
        let by_label = &self.by_pod_label.by_label;
        by_label.keys().flat_map(|label| by_label.get(label))
    }

    fn selecting_alike<'a>(&'a self, spec: &Spec) -> Vec<&'a Key> {
        let by_namespace =
            || Some(self.by_namespace_label.compatible(required(spec, |source| &source.selector.namespaces)?));
        let by_pod = || Some(self.by_pod_label.compatible(required(spec, |source| &source.selector.pods)?));
        // Counting the two in step stops at the end of the shorter.
        let fewer_by_pod =
            by_pod().zip(by_namespace()).is_some_and(|(pods, namespaces)| pods.map(drop).lt(namespaces.map(drop)));
        match (by_namespace().filter(|_| !fewer_by_pod), by_pod()) {
            (Some(keys), _) | (None, Some(keys)) => keys.collect(),
            (None, None) => self.selecting().collect(),
        }
    }
}

/// A label, and the values of which every source of a gateway requires one.
type Required<'a> = (&'a str, BTreeSet<&'a str>);

fn required(spec: &Spec, selector: fn(&PodSource) -> &Selector) -> Option<Required<'_>> {
    let first = spec.pods.first()?;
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

    fn compatible<'a>(&'a self, (label, values): Required) -> impl Iterator<Item = &'a Key> {
        let others = self.by_label.keys().filter(move |other| other.as_deref() != Some(label));
        let same = values.into_iter().flat_map(move |value| self.by_value.get(&(label.to_owned(), value.to_owned())));
        others.flat_map(|other| self.by_label.get(other)).chain(same)
    }
}
