//! The sources of one VPC's gateways, so that a review compares only those that may overlap.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::Subject;
use crate::{
    api::{Key, MultiMap, Operator, Selector},
    egress::spec::{PodSource, Spec},
};

/// Of a namespace's value and a pod's, for one gateway. Past that, it is indexed as if it took every pod.
const MOST_PAIRS: usize = 1024;

#[derive(Default)]
pub(super) struct SourceIndex {
    /// Those that select pods: by the label that they require of namespaces, if any, and again by each of its values.
    by_namespace_label: BTreeMap<Option<String>, ByPodLabel>,
    by_namespace_value: BTreeMap<(String, String), ByPodLabel>,
    subnets: MultiMap<String, Key>,
    cidrs: BTreeSet<(IpNet, Key)>,
}

impl SourceIndex {
    pub fn set(&mut self, traffic: &Spec, key: &Key, present: bool) {
        if !traffic.pods.is_empty() {
            let namespaces = required(traffic, |source| &source.selector.namespaces);
            let pods = required(traffic, |source| &source.selector.pods);
            let label = namespaces.as_ref().map(|(label, _)| (*label).into());
            ByPodLabel::set_in(&mut self.by_namespace_label, &label, pods.as_ref(), key, present);
            if let Some((label, values)) = namespaces {
                let pods = pods.filter(|(_, of_pods)| values.len() * of_pods.len() <= MOST_PAIRS);
                for value in values {
                    let at = (label.into(), value.into());
                    ByPodLabel::set_in(&mut self.by_namespace_value, &at, pods.as_ref(), key, present);
                }
            }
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
        self.cidrs.is_empty() && self.subnets.keys().next().is_none() && self.by_namespace_label.is_empty()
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
        self.by_namespace_label.values().flat_map(|gateways| gateways.compatible(None))
    }

    fn selecting_alike<'a>(&'a self, spec: &Spec) -> Vec<&'a Key> {
        let (label, values) = required(spec, |source| &source.selector.namespaces).unzip();
        let others = self.by_namespace_label.iter().filter(|(other, _)| label.is_none() || other.as_deref() != label);
        let pairs = values.into_iter().flatten().filter_map(|value| Some((label?.to_owned(), value.to_owned())));
        let same = pairs.filter_map(|pair| self.by_namespace_value.get(&pair));
        let pods = required(spec, |source| &source.selector.pods);
        others.map(|(_, gateways)| gateways).chain(same).flat_map(|it| it.compatible(pods.as_ref())).collect()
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
struct ByPodLabel {
    by_value: MultiMap<(String, String), Key>,
    /// Under `None` are those that require nothing.
    by_label: MultiMap<Option<String>, Key>,
}

impl ByPodLabel {
    fn set_in<K: Ord + Clone>(
        map: &mut BTreeMap<K, Self>,
        at: &K,
        required: Option<&Required>,
        key: &Key,
        present: bool,
    ) {
        let this = map.entry(at.clone()).or_default();
        this.by_label.set(required.map(|(label, _)| (*label).into()), key.clone(), present);
        if let Some((label, values)) = required {
            for value in values {
                this.by_value.set(((*label).into(), (*value).into()), key.clone(), present);
            }
        }
        if this.by_label.keys().next().is_none() {
            map.remove(at);
        }
    }

    fn compatible(&self, required: Option<&Required>) -> Vec<&Key> {
        let label = required.map(|(label, _)| *label);
        let others = self.by_label.keys().filter(|other| label.is_none() || other.as_deref() != label);
        let mut keys: Vec<_> = others.flat_map(|other| self.by_label.get(other)).collect();
        if let Some((label, values)) = required {
            keys.extend(values.iter().flat_map(|value| self.by_value.get(&((*label).into(), (*value).into()))));
        }
        keys
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::egress::admit::traffic;

    #[test]
    fn a_gateway_is_left_out_just_if_it_requires_another_value_of_a_namespaces_label_or_of_a_pods() {
        let choices = [None, Some(("a", "1")), Some(("a", "2")), Some(("b", "1"))];
        let gateways = choices.iter().flat_map(|namespaces| choices.map(|pods| [*namespaces, pods]));
        let parse = |sides: [Option<(&str, &str)>; 2]| {
            let [namespaces, pods] =
                sides.map(|it| it.map_or(json!({}), |(key, value)| json!({"matchLabels": {key: value}})));
            let spec = json!({"sources": [{"pods": {"namespaceSelector": namespaces, "podSelector": pods}}]});
            (
                Key::global(format!("{sides:?}")),
                sides.map(|it| it.map(|(key, value)| [key, value].map(String::from))),
                traffic::parse(&serde_json::from_value(spec).unwrap()),
            )
        };
        let (all, mut index): (Vec<_>, _) = (gateways.map(parse).collect(), SourceIndex::default());
        for (key, _, spec) in &all {
            index.set(spec, key, true);
        }
        for (key, ours, spec) in &all {
            let differ = |(a, b): (&Option<[String; 2]>, &Option<[String; 2]>)| {
                a.as_ref().zip(b.as_ref()).is_some_and(|(a, b)| a[0] == b[0] && a[1] != b[1])
            };
            let wanted = all.iter().filter(|(_, theirs, _)| !ours.iter().zip(theirs).any(differ));
            let wanted: BTreeSet<_> = wanted.map(|(key, ..)| key).collect();
            assert_eq!(BTreeSet::from_iter(index.selecting_alike(spec)), wanted, "{key}");
        }
        for (key, _, spec) in &all {
            index.set(spec, key, false);
        }
        assert!(index.is_empty() && index.by_namespace_value.is_empty());
    }
}
