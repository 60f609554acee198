//! Which pods each gateway's matcher chooses.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    matchers::{MatcherIndex, PodMatcher},
    pod_ports::{SelectedPod, ports_of},
    replicas::ReplicaIndex,
};
use crate::{
    api::{Cluster, Key, Labels},
    egress::resolve::Topology,
    ovn::OvnView,
};

/// Everything that a choice depends on, besides the matchers.
pub struct SelectionInput<'a> {
    pub cluster: &'a Cluster,
    pub ovn: &'a dyn OvnView,
    pub replicas: &'a ReplicaIndex,
    pub topology: &'a Topology,
}

/// A gateway that chooses a pod, with one of the pod's ports.
type Choice = (Arc<Key>, Arc<SelectedPod>);

impl SelectionInput<'_> {
    /// In the order of gateways.
    fn choices(&self, key: &Key, namespace: &Labels, matchers: &MatcherIndex) -> Box<[Choice]> {
        let pod = self.cluster.pods.get(key).filter(|pod| pod.live && self.replicas.gateway_of(key).is_none());
        let (Some(pod), mut choices) = (pod, Vec::new()) else { return Box::default() };
        let mut ports = BTreeMap::new();
        for (gateway, (router, sources)) in matchers.by_labels(namespace, &pod.labels, self.cluster.pod_deleted(key)) {
            let ports = ports.entry(router).or_insert_with(|| ports_of(key, pod, router, self.topology, self.ovn));
            let covered = ports.iter().filter(|port| sources.iter().any(|source| source.covers(&port.addresses)));
            choices.extend(covered.map(|port| (gateway.clone(), port.clone())));
        }
        for port in matchers.routers().flat_map(|router| ports_of(key, pod, router, self.topology, self.ovn)) {
            let gateways: BTreeSet<_> =
                port.addresses.iter().flat_map(|it| matchers.by_address(&port.router, *it)).collect();
            choices.extend(gateways.into_iter().map(|gateway| (gateway.clone(), port.clone())));
        }
        choices.sort_by(|a, b| order(a).cmp(&order(b)));
        choices.into()
    }
}

fn order((gateway, pod): &Choice) -> (&Key, &str) {
    (gateway, &pod.port)
}

/// One gateway's choice.
#[derive(Debug, Default)]
pub struct Selected {
    pods: BTreeSet<Arc<Key>>,
    /// Each port with the count of its pods. A machine that migrates has two.
    ports: BTreeMap<Arc<str>, (Arc<SelectedPod>, u32)>,
    /// The count of those pods in each subnet.
    subnets: BTreeMap<Arc<str>, usize>,
}

impl Selected {
    pub fn count(&self) -> usize {
        self.pods.len()
    }

    pub fn pods(&self) -> impl Iterator<Item = &Key> {
        self.pods.iter().map(AsRef::as_ref)
    }

    pub fn has_pod(&self, pod: &Key) -> bool {
        self.pods.contains(pod)
    }

    pub fn ports(&self) -> impl Iterator<Item = &SelectedPod> {
        self.ports.values().map(|(port, _)| &**port)
    }

    pub fn port(&self, name: &str) -> Option<&SelectedPod> {
        self.ports.get(name).map(|(port, _)| &**port)
    }

    pub fn subnets(&self) -> impl Iterator<Item = &str> {
        self.subnets.keys().map(AsRef::as_ref)
    }

    /// Returns whether the subnet gained its first pod or lost its last.
    fn count_port(&mut self, port: &Arc<SelectedPod>, joined: bool) -> bool {
        let (known, pods) = self.ports.entry(port.port.clone()).or_insert_with(|| (port.clone(), 0));
        let in_subnet = self.subnets.entry(port.subnet.clone()).or_default();
        if joined {
            (*known, *pods, *in_subnet) = (port.clone(), *pods + 1, *in_subnet + 1);
            return *in_subnet == 1;
        }
        (*pods, *in_subnet) = (*pods - 1, *in_subnet - 1);
        if *pods == 0 {
            self.ports.remove(&port.port);
        }
        *in_subnet == 0 && self.subnets.remove(&port.subnet).is_some()
    }
}

/// A port that joined or left a gateway's choice.
pub struct Difference {
    pub gateway: Arc<Key>,
    pub pod: Arc<SelectedPod>,
    pub joined: bool,
    /// Whether that changed the set of subnets that the gateway has pods in.
    pub changed_subnets: bool,
}

#[derive(Debug, Default)]
pub struct SelectionIndex {
    matchers: MatcherIndex,
    by_gateway: BTreeMap<Arc<Key>, Selected>,
    by_pod: BTreeMap<Arc<Key>, Box<[Choice]>>,
}

impl SelectionIndex {
    pub fn of(&self, gateway: &Key) -> &Selected {
        static NONE: Selected = Selected { pods: BTreeSet::new(), ports: BTreeMap::new(), subnets: BTreeMap::new() };
        self.by_gateway.get(gateway).unwrap_or(&NONE)
    }

    pub fn has_matcher(&self, gateway: &Key) -> bool {
        self.matchers.get(gateway).is_some()
    }

    /// Those that are gone count too, while they have a port.
    pub fn pods(&self) -> impl Iterator<Item = &Key> {
        self.by_pod.keys().map(AsRef::as_ref)
    }

    /// The gateways that choose a pod, each with a port.
    pub fn choices_of(&self, pod: &Key) -> &[Choice] {
        self.by_pod.get(pod).map_or(&[], AsRef::as_ref)
    }

    /// Replaces some gateways' matchers, and looks again at `pods` and at those that the new matchers concern.
    pub fn apply_changes(
        &mut self,
        matchers: Vec<(Arc<Key>, Option<PodMatcher>)>,
        pods: &BTreeSet<Key>,
        input: &SelectionInput,
    ) -> Vec<Difference> {
        let (mut new, mut concerned) = (MatcherIndex::default(), BTreeSet::new());
        for (gateway, matcher) in matchers {
            if self.matchers.get(&gateway) != matcher.as_ref() {
                concerned.extend(self.of(&gateway).pods.iter().cloned());
                new.set(&gateway, matcher.clone());
                self.matchers.set(&gateway, matcher);
            }
        }
        let table = &input.cluster.pods;
        for namespace in new.namespaces().unwrap_or_else(|| table.namespaces().collect()) {
            let labels = input.cluster.namespace_labels(namespace);
            // At a start `pods` has them all.
            let others = table.in_namespace(namespace).filter(|(key, _)| !pods.contains(key));
            let chosen = others.filter(|(key, _)| !input.choices(key, &labels, &new).is_empty());
            concerned.extend(chosen.filter_map(|(key, _)| table.entry(key)).map(|(key, _)| key.clone()));
        }
        let mut differences = Vec::new();
        if !(self.matchers.is_empty() && self.by_pod.is_empty()) {
            let others = pods.iter().filter(|pod| !concerned.contains(*pod));
            for pod in concerned.iter().map(AsRef::as_ref).chain(others) {
                self.review(pod, input, &mut differences);
            }
        }
        differences
    }

    /// A pod that is deleted by force runs on for a moment, so its ports stay chosen for as long as they exist.
    fn remaining_choices(&self, pod: &Key, input: &SelectionInput) -> Box<[Choice]> {
        let stays = |(gateway, port): &&Choice| {
            matches!(self.matchers.get(gateway), Some(PodMatcher::Labels { deleted_by: None, .. }))
                && input.ovn.port(&port.port).is_some_and(|now| *now.addresses == *port.addresses)
        };
        self.choices_of(pod).iter().filter(stays).cloned().collect()
    }

    fn review(&mut self, pod: &Key, input: &SelectionInput, differences: &mut Vec<Difference>) {
        let now = match input.cluster.pods.get(pod) {
            Some(_) => input.choices(pod, &input.cluster.namespace_labels(&pod.namespace), &self.matchers),
            None => self.remaining_choices(pod, input),
        };
        if *now == *self.choices_of(pod) {
            return;
        }
        let known = || input.cluster.pods.entry(pod).map_or_else(|| Arc::new(pod.clone()), |(key, _)| key.clone());
        let (key, before) = self.by_pod.remove_entry(pod).unwrap_or_else(|| (known(), Box::default()));
        for (choices, others, joined) in [(&now, &before, true), (&before, &now, false)] {
            let is_in_both =
                |it: &&_| others.binary_search_by_key(&order(it), order).is_ok_and(|at| others[at] == **it);
            for (gateway, port) in choices.iter().filter(|it| !is_in_both(it)) {
                let selected = self.by_gateway.entry(gateway.clone()).or_default();
                let changed_subnets = selected.count_port(port, joined);
                if joined {
                    selected.pods.insert(key.clone());
                } else if now.binary_search_by_key(&gateway, |(gateway, _)| gateway).is_err() {
                    selected.pods.remove(&key);
                }
                if selected.ports.is_empty() {
                    self.by_gateway.remove(gateway);
                }
                differences.push(Difference { gateway: gateway.clone(), pod: port.clone(), joined, changed_subnets });
            }
        }
        if !now.is_empty() {
            self.by_pod.insert(key, now);
        }
    }
}
