//! The sources that a NetworkPolicy or an ACL cuts off from their gateways.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    filters::{Block, Blocker, Outbound, Receivers},
    pod_ports::ports_of,
    replicas::ReplicaIndex,
    selection::SelectionIndex,
};
use crate::{
    api::{
        Cluster, Key, MultiMap,
        gateway::ELECTS_LABEL,
        net::{Family, NetSet},
    },
    egress::{
        names,
        resolve::{Config, ResolvedGateway, Topology},
    },
    ovn::OvnView,
};

pub struct BlockedInput<'a> {
    pub cluster: &'a Cluster,
    pub ovn: &'a dyn OvnView,
    pub config: &'a Config,
    pub topology: &'a Topology,
    pub gateways: &'a BTreeMap<Key, Arc<ResolvedGateway>>,
    pub selected: &'a SelectionIndex,
    pub replicas: &'a ReplicaIndex,
}

impl BlockedInput<'_> {
    pub fn receivers(&self, gateway: &ResolvedGateway) -> Receivers {
        let own = names::pod_labels(&gateway.key).map(|(name, value)| (name.to_owned(), value));
        let mut labels = self.config.agent.labels.clone();
        labels.extend(own);
        labels.extend(
            gateway.spec().filter(|it| !it.egress_ips.is_empty()).map(|_| (ELECTS_LABEL.into(), "true".into())),
        );
        let labels = labels.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        Receivers { namespace: gateway.workload.namespace.clone(), labels, ports: self.replica_ports(gateway) }
    }

    /// Those that a policy or an ACL may apply to.
    fn filtered_pods(&self) -> impl Iterator<Item = &Key> {
        let Cluster { pods, network_policies, .. } = self.cluster;
        let has_policies = |namespace: &str| network_policies.in_namespace(namespace).next().is_some();
        let is_any = self.ovn.has_foreign_acls() || has_policies(&self.config.admit.namespace);
        let namespaces = pods.namespaces().filter(move |namespace| is_any || has_policies(namespace));
        namespaces.flat_map(|namespace| pods.in_namespace(namespace)).map(|(key, _)| key)
    }

    fn replica_ports(&self, gateway: &ResolvedGateway) -> Vec<String> {
        let Some(router) = gateway.active_traffic().map(|it| it.router.as_str().into()) else { return Vec::new() };
        let pods = self.replicas.pods_of(&gateway.key).filter_map(|key| Some((key, self.cluster.pods.get(key)?)));
        let ports = pods.flat_map(|(key, pod)| ports_of(key, pod, &router, self.topology, self.ovn));
        let is_internal = |subnet: &str| gateway.spec().is_some_and(|spec| spec.internal.subnet == subnet);
        ports.filter(|port| is_internal(&port.subnet)).map(|port| port.port.to_string()).collect()
    }
}

/// What is to be looked at again.
#[derive(Default)]
pub struct BlockedChanges {
    pub pods: BTreeSet<Key>,
    /// With all of their sources.
    pub gateways: BTreeSet<Key>,
}

#[derive(Debug)]
struct Followed {
    gateway: Arc<ResolvedGateway>,
    /// Its destinations, less the cluster's own addresses.
    outside: NetSet,
    receivers: Receivers,
    /// What keeps out any source.
    closed: Option<Block>,
    /// Each blocked pod, and whether that is for all of its traffic.
    pods: BTreeMap<Key, (Block, bool)>,
    causes: MultiMap<Block, Key>,
    /// If any is blocked: a source that still gets traffic through.
    passing: Option<Key>,
}

#[derive(Debug, Default)]
pub struct BlockedIndex {
    /// Empty while the cluster has no NetworkPolicy and no foreign ACL.
    followed: BTreeMap<Key, Followed>,
    /// The gateways whose state names a pod.
    by_pod: MultiMap<Key, Key>,
    is_active: bool,
}

impl BlockedIndex {
    /// The causes, if there are any, and whether no source gets through.
    pub fn of(&self, gateway: &Key) -> Option<(impl Iterator<Item = &str>, bool)> {
        let followed = self.followed.get(gateway).filter(|it| it.closed.is_some() || !it.pods.is_empty())?;
        let others = followed.causes.keys().filter(|block| Some(*block) != followed.closed.as_ref());
        Some((followed.closed.iter().chain(others).map(|block| block.cause.as_str()), followed.passing.is_none()))
    }

    /// Whether a gateway has been resolved again since it was last looked at.
    pub fn is_outdated(&self, gateway: &Key, input: &BlockedInput) -> bool {
        self.followed
            .get(gateway)
            .is_some_and(|old| !input.gateways.get(gateway).is_some_and(|it| Arc::ptr_eq(it, &old.gateway)))
    }

    /// Whether a gateway's replicas have other ports than when it was last looked at.
    pub fn has_new_ports(&self, gateway: &Key, changed: &BTreeSet<String>, input: &BlockedInput) -> bool {
        self.followed.get(gateway).is_some_and(|Followed { gateway, receivers, .. }| {
            receivers.ports.iter().any(|port| changed.contains(port)) || receivers.ports != input.replica_ports(gateway)
        })
    }

    /// `gateways_of` gives the gateways that have a pod among their sources. Returns those whose status may change.
    pub fn update(
        &mut self,
        changes: impl FnOnce(&Self) -> BlockedChanges,
        input: &BlockedInput,
        gateways_of: impl Fn(&Key) -> BTreeSet<Key>,
    ) -> BTreeSet<Key> {
        if input.cluster.network_policies.is_empty() && !input.ovn.has_foreign_acls() {
            let old = std::mem::take(self);
            return old.followed.keys().filter(|key| old.of(key).is_some()).cloned().collect();
        }
        let BlockedChanges { pods, mut gateways } = changes(self);
        if !std::mem::replace(&mut self.is_active, true) {
            gateways.extend(input.gateways.keys().cloned());
        }
        let mut before = BTreeMap::new();
        let mut pairs: BTreeSet<(Key, Key)> = BTreeSet::new();
        let mut has_ranges = false;
        for key in &gateways {
            before.insert(key.clone(), self.summary(key));
            has_ranges |= self.restart(key, input);
            pairs.extend(input.selected.of(key).pods().map(|pod| (key.clone(), pod.clone())));
        }
        for pod in has_ranges.then(|| input.filtered_pods()).into_iter().flatten() {
            pairs.extend(gateways_of(pod).into_iter().filter(|it| gateways.contains(it)).map(|it| (it, pod.clone())));
        }
        for pod in &pods {
            pairs.extend(gateways_of(pod).iter().chain(self.by_pod.get(pod)).map(|it| (it.clone(), pod.clone())));
        }
        for (key, pod) in pairs {
            if !before.contains_key(&key) {
                before.insert(key.clone(), self.summary(&key));
            }
            let Some(followed) = self.followed.get_mut(&key) else { continue };
            let is_named = followed.review(&pod, input);
            self.by_pod.set(pod, key, is_named);
        }
        for key in before.keys() {
            if let Some(pod) = self.followed.get_mut(key).and_then(|it| it.find_passing(input)) {
                self.by_pod.set(pod, key.clone(), true);
            }
        }
        before.into_iter().filter(|(key, summary)| *summary != self.summary(key)).map(|(key, _)| key).collect()
    }

    /// As much as a status says.
    fn summary(&self, gateway: &Key) -> Option<(Vec<String>, bool)> {
        self.of(gateway).map(|(causes, is_total)| (causes.take(4).map(Into::into).collect(), is_total))
    }

    /// Forgets a gateway's sources. Returns whether it has any that no selector chooses.
    fn restart(&mut self, key: &Key, input: &BlockedInput) -> bool {
        for pod in self.followed.remove(key).into_iter().flat_map(|old| old.pods.into_keys().chain(old.passing)) {
            self.by_pod.set(pod, key.clone(), false);
        }
        let Some((gateway, traffic)) = input.gateways.get(key).and_then(|it| Some((it, it.active_traffic()?))) else {
            return false;
        };
        let receivers = input.receivers(gateway);
        let followed = Followed {
            gateway: gateway.clone(),
            outside: input.topology.outside(&traffic.router, &gateway.listed(traffic)),
            closed: receivers.block(input.cluster),
            receivers,
            pods: BTreeMap::new(),
            causes: MultiMap::default(),
            passing: None,
        };
        self.followed.insert(key.clone(), followed);
        !traffic.ranges.is_empty()
    }
}

impl Followed {
    /// For each address of the pod that is a source, what blocks it.
    fn blocks(&self, key: &Key, input: &BlockedInput) -> Vec<Option<Block>> {
        let pod = input.cluster.pods.get(key).filter(|pod| pod.live && input.replicas.gateway_of(key).is_none());
        let Some((pod, traffic)) = pod.zip(self.gateway.active_traffic()) else { return Vec::new() };
        let mut blocks = Vec::new();
        for port in ports_of(key, pod, &traffic.router.as_str().into(), input.topology, input.ovn) {
            let is_selected = input.selected.of(&self.gateway.key).port(&port.port).is_some();
            for address in port.addresses.iter().copied().filter(|it| is_selected || traffic.ranges.contains(*it)) {
                if !self.outside.of_family(Family::of(address)).is_empty() {
                    let outbound = Outbound { pod: key, port: &port.port, address, destinations: &self.outside };
                    blocks.push(outbound.block(&self.receivers, input.cluster, input.ovn));
                }
            }
        }
        blocks
    }

    /// Returns whether the state names the pod now.
    fn review(&mut self, pod: &Key, input: &BlockedInput) -> bool {
        if let Some((old, _)) = self.pods.remove(pod) {
            self.causes.set(old, pod.clone(), false);
        }
        let blocks = self.blocks(pod, input);
        let is_total = is_total(&blocks);
        // A policy that lists only one family's addresses is as its author meant it.
        let is_everywhere = blocks.iter().all(Option::is_some);
        let is_named = |it: &Block| is_everywhere || matches!(it.by, Blocker::Acl | Blocker::AclAtSomeReplicas);
        let block = blocks.into_iter().flatten().find(is_named);
        self.passing.take_if(|passing| passing == pod && is_total);
        if let Some(block) = block {
            self.causes.set(block.clone(), pod.clone(), true);
            self.pods.insert(pod.clone(), (block, is_total));
        }
        self.passing = self.passing.take().or_else(|| (!is_total).then(|| pod.clone()));
        self.pods.contains_key(pod) || self.passing.as_ref() == Some(pod)
    }

    /// Looks for another once the known one is gone.
    fn find_passing(&mut self, input: &BlockedInput) -> Option<Key> {
        if self.passing.is_some() || self.pods.is_empty() {
            return None;
        }
        let has_ranges = self.gateway.active_traffic().is_some_and(|traffic| !traffic.ranges.is_empty());
        let candidates =
            input.selected.of(&self.gateway.key).pods().chain(input.cluster.pods.keys().take_while(|_| has_ranges));
        let mut unblocked = candidates.filter(|pod| self.pods.get(pod).is_none_or(|(_, is_total)| !is_total));
        self.passing = unblocked.find(|pod| !is_total(&self.blocks(pod, input))).cloned();
        self.passing.clone()
    }
}

/// It holds of a pod that is no source too.
fn is_total(blocks: &[Option<Block>]) -> bool {
    blocks.iter().all(|block| block.as_ref().is_some_and(|it| matches!(it.by, Blocker::Policy | Blocker::Acl)))
}
