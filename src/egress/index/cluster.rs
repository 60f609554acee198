//! Keeps every index current, and finds the gateways that a change concerns.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use agent::settings::Departure;
use ipnet::IpNet;

use super::{
    Affected,
    departures::Departures,
    matchers::PodMatcher,
    overlaps::{Claim, OverlapIndex, band_at},
    pod_ports::MachineIndex,
    replicas::ReplicaIndex,
    selection::{Difference, SelectionIndex, SelectionInput},
    upgrades::UpgradeIndex,
};
use crate::{
    api::{
        Changes, Cluster, Key, MultiMap, View,
        gateway::v2::Gateway,
        net::NetSet,
        views::{Attachment, Budget, Deployment, Namespace, Node, Pod, Pool, ReplicaSet, ServiceCidr, Subnet, Vpc},
    },
    egress::{
        names::RowNames,
        resolve::{Config, Lifecycle, Reference, ResolvedGateway, Topology, Version},
    },
    ovn::{self, OvnView},
};

pub struct ClusterIndex {
    pub config: Config,
    pub topology: Topology,
    pub gateways: BTreeMap<Key, Arc<ResolvedGateway>>,
    pub replicas: ReplicaIndex,
    /// The pods that selectors choose.
    pub selected: SelectionIndex,
    /// The pods in CIDR sources that are only a part of a subnet.
    pub in_cidrs: SelectionIndex,
    pub overlaps: OverlapIndex,
    pub upgrades: UpgradeIndex,
    /// Set where not every pod is known. Overlaps are then missed, so no gateway rises above its stored band.
    pub lacks_pods: bool,
    referrers: MultiMap<Reference, Key>,
    by_workload: MultiMap<Key, Key>,
    machines: MachineIndex,
    departures: BTreeMap<Key, Departures>,
}

/// One batch of changes, and what has followed from it so far.
struct Batch<'a> {
    changes: &'a Changes,
    ovn_changes: &'a ovn::Changes,
    cluster: &'a Cluster,
    ovn: &'a dyn OvnView,
    /// Milliseconds since the Unix epoch.
    date: u64,
    affected: Affected,
}

impl Batch<'_> {
    /// The objects of a kind that may have changed.
    fn keys<T: View>(&self) -> impl Iterator<Item = &Key> {
        let all = self.ovn_changes.everything.then(|| T::table(self.cluster).keys());
        self.changes.of::<T>().chain(all.into_iter().flatten())
    }
}

impl ClusterIndex {
    /// Knows nothing until it has been told that [everything](ovn::Changes::everything) changed.
    pub fn new(config: Config) -> Self {
        Self {
            upgrades: UpgradeIndex::new(&config.agent.image),
            config,
            topology: Topology::default(),
            gateways: BTreeMap::new(),
            replicas: ReplicaIndex::default(),
            selected: SelectionIndex::default(),
            in_cidrs: SelectionIndex::default(),
            overlaps: OverlapIndex::default(),
            lacks_pods: false,
            referrers: MultiMap::default(),
            by_workload: MultiMap::default(),
            machines: MachineIndex::default(),
            departures: BTreeMap::new(),
        }
    }

    /// Call only after every watch has synced. A missing gateway's rows are deleted. `date` is in milliseconds since the
    /// Unix epoch.
    pub fn apply_changes(
        &mut self,
        (changes, cluster): (&Changes, &Cluster),
        (ovn_changes, ovn): (&ovn::Changes, &dyn OvnView),
        date: u64,
    ) -> Affected {
        let mut batch = Batch { changes, ovn_changes, cluster, ovn, date, affected: Affected::default() };
        for key in changes.of::<Gateway>() {
            batch.affected.of(key);
        }
        for key in ovn_changes.owners.iter().chain(&if ovn_changes.everything { ovn.owners() } else { Vec::new() }) {
            batch.affected.of(key).rows = true;
        }
        for (key, groups) in &ovn_changes.members {
            let (effect, names) = (batch.affected.of(key), RowNames::of(key));
            effect.rows |= !groups.keys().all(|group| names.holds_sources(group));
            effect.ports.extend(groups.values().flatten().cloned());
        }
        self.note_released(&mut batch);
        let (routers, mut pods) = self.follow_topology(&batch);
        let resolved = self.resolve(routers, &mut batch);
        self.follow_workloads(&resolved, &mut pods, &mut batch);
        self.follow_sources(&resolved, &pods, &mut batch);
        batch.affected
    }

    /// What to tell a gateway's agent that has been `told` some departures.
    pub fn departures(&self, gateway: &Key, told: &[Departure]) -> Vec<Departure> {
        self.departures.get(gateway).map_or_else(|| told.to_vec(), |departures| departures.merged_with(told))
    }

    /// A source's address may have passed to another source already, so the end of its port counts by itself.
    fn note_released(&mut self, batch: &mut Batch) {
        for (switch, address) in &batch.ovn_changes.released {
            let vpc =
                batch.cluster.subnets.named(switch).map(|subnet| subnet.vpc_or(&self.config.admit.cluster_router));
            let Some(vpc) = vpc.and_then(|name| batch.cluster.vpcs.named(name)) else { continue };
            for (_, gateway) in self.overlaps.sources.touching(&vpc.router, (*address).into()) {
                self.departures.entry(gateway.clone()).or_default().add((*address).into(), batch.date);
                batch.affected.of(gateway);
            }
        }
    }

    /// Returns the routers whose gateways are affected, and the pods that need another look.
    fn follow_topology(&mut self, batch: &Batch) -> (BTreeSet<String>, BTreeSet<Key>) {
        let Batch { changes, ovn_changes, cluster, ovn, .. } = *batch;
        let placement = |topology: &Topology| -> BTreeSet<(String, String, String)> {
            let subnets = topology.vpcs.iter().flat_map(|(router, vpc)| vpc.subnets.iter().map(move |it| (router, it)));
            subnets.map(|(router, (name, subnet))| (name.clone(), router.clone(), subnet.provider.clone())).collect()
        };
        let before = (changes.any::<Subnet>() || changes.any::<Vpc>()).then(|| placement(&self.topology));
        let mut routers =
            self.topology.apply_changes((!ovn_changes.everything).then_some(changes), cluster, &self.config);
        routers.extend(ovn_changes.routers.iter().cloned());

        let mut pods: BTreeSet<Key> = batch.keys::<Pod>().cloned().collect();
        for pod in &pods {
            self.machines.update(pod, cluster);
        }
        for namespace in changes.of::<Namespace>() {
            pods.extend(cluster.pods.in_namespace(&namespace.name).map(|(key, _)| key.clone()));
        }
        let moved = before.map(|before| &before ^ &placement(&self.topology)).unwrap_or_default();
        let on_moved: Vec<String> = moved.iter().flat_map(|(subnet, ..)| ovn.ports_on(subnet)).collect();
        pods.extend(ovn_changes.ports.iter().chain(&on_moved).flat_map(|port| self.machines.pods_of_port(port)));
        (routers, pods)
    }

    /// Resolves again each gateway whose answer may have changed, and returns those.
    fn resolve(&mut self, routers: BTreeSet<String>, batch: &mut Batch) -> BTreeSet<Key> {
        let Batch { changes, ovn_changes, cluster, .. } = *batch;
        let is_edited = |key: &&Key| self.gateways.get(key).map(|it| &it.version) != Version::of(key, cluster).as_ref();
        let mut keys: BTreeSet<Key> = changes.of::<Gateway>().filter(is_edited).cloned().collect();
        if ovn_changes.everything || changes.any::<ServiceCidr>() {
            keys.extend(cluster.gateways.keys().chain(self.gateways.keys()).cloned());
        }
        let kinds = [Vpc::KIND, Subnet::KIND, Pool::KIND, Attachment::KIND];
        let objects = kinds
            .into_iter()
            .flat_map(|kind| changes.of_kind(kind).map(move |key| Reference::Object(kind, key.clone())));
        // Even a gateway with no router may have a BFD session on a port that has just gone.
        let any_router = (!routers.is_empty()).then_some(None);
        for reference in objects.chain(routers.into_iter().map(Some).chain(any_router).map(Reference::Router)) {
            keys.extend(self.referrers.get(&reference).cloned());
        }
        // Two gateways can clash over an address, so each depends on those that list the same, or did until now.
        let shared: BTreeSet<Reference> = keys.iter().flat_map(|key| self.resolve_one(key, batch)).collect();
        let others: BTreeSet<Key> = shared.iter().flat_map(|it| self.referrers.get(it)).cloned().collect();
        for key in others.difference(&keys) {
            self.resolve_one(key, batch);
        }
        keys.extend(others);
        keys
    }

    /// Returns the references, old and new, that it may share with other gateways.
    fn resolve_one(&mut self, key: &Key, batch: &mut Batch) -> Vec<Reference> {
        let old = self.gateways.remove(key);
        let new = Version::of(key, batch.cluster).map(|version| {
            let shared = (&self.config, &self.topology);
            Arc::new(ResolvedGateway::new(key, version, old.as_deref(), batch.cluster, batch.ovn, shared))
        });
        let mut shared = Vec::new();
        for (gateway, present) in [(&old, false), (&new, true)] {
            let Some(gateway) = gateway else { continue };
            self.by_workload.set(gateway.workload_key(), key.clone(), present);
            for reference in &gateway.references {
                self.referrers.set(reference.clone(), key.clone(), present);
                if matches!(reference, Reference::Address(_) | Reference::Untranslated(_)) {
                    shared.push(reference.clone());
                }
            }
        }
        match new {
            Some(new) => drop(self.gateways.insert(key.clone(), new)),
            None => drop(self.departures.remove(key)),
        }
        let effect = batch.affected.of(key);
        (effect.rows, effect.workload) = (true, true);
        shared
    }

    /// Adds the pods that joined or left a gateway to `pods`.
    fn follow_workloads(&mut self, resolved: &BTreeSet<Key>, pods: &mut BTreeSet<Key>, batch: &mut Batch) {
        let Batch { changes, cluster, .. } = *batch;
        let mut keys = self.replicas.note_owners(batch.keys::<Pod>(), batch.keys::<ReplicaSet>(), cluster);
        for key in changes.of::<Deployment>().chain(changes.of::<Budget>()).flat_map(|it| self.by_workload.get(it)) {
            batch.affected.of(key).workload = true;
            keys.insert(key.clone());
        }
        for key in keys.union(resolved) {
            let gateway = self.gateways.get(key);
            let deployment = gateway.and_then(|gateway| gateway.deployment(cluster));
            pods.extend(self.replicas.refresh(key, deployment.map(|it| it.metadata.uid.as_str()), cluster));
            self.upgrades.update(key, deployment.filter(|_| gateway.is_some_and(|it| it.active_spec().is_some())));
            batch.affected.of(key);
        }
        if let Some(key) = self.upgrades.next_upgrade() {
            batch.affected.of(key).workload = true;
        }
        let on_nodes = changes.of::<Node>().flat_map(|node| self.replicas.gateways_on(&node.name));
        for key in pods.iter().filter_map(|pod| self.replicas.gateway_of(pod)).chain(on_nodes) {
            batch.affected.of(key);
        }
    }

    fn follow_sources(&mut self, resolved: &BTreeSet<Key>, pods: &BTreeSet<Key>, batch: &mut Batch) {
        let Batch { ovn_changes, cluster, ovn, .. } = *batch;
        let (by_labels, by_address) = resolved.iter().map(|key| self.matchers(key, ovn)).unzip();
        let input = SelectionInput { cluster, ovn, replicas: &self.replicas, topology: &self.topology };
        let selected = self.selected.apply_changes(by_labels, pods, &input);
        let in_cidrs = self.in_cidrs.apply_changes(by_address, pods, &input);
        for Difference { gateway, pod, changed_subnets, .. } in selected.iter().chain(&in_cidrs) {
            let effect = batch.affected.of(gateway);
            effect.rows |= changed_subnets;
            effect.ports.insert(pod.port.to_string());
        }
        // A port that was deleted and made again has left its groups, though the choice is as it was.
        for pod in ovn_changes.ports.iter().flat_map(|port| self.machines.pods_of_port(port)) {
            for (gateway, pod) in self.selected.choices_of(&pod).iter().chain(self.in_cidrs.choices_of(&pod)) {
                batch.affected.of(gateway).ports.insert(pod.port.to_string());
            }
        }

        let mut dropped: BTreeMap<Arc<Key>, Vec<IpNet>> = BTreeMap::new();
        for Difference { gateway, pod, joined, .. } in selected {
            for address in pod.addresses.iter().copied().map(IpNet::from) {
                self.overlaps.sources.set(&pod.router, &gateway, address, joined);
                if !joined {
                    dropped.entry(gateway.clone()).or_default().push(address);
                }
            }
        }
        let with_new_rows = ovn_changes.owners.iter().chain(ovn_changes.members.keys());
        let kept = with_new_rows.filter(|key| self.gateways.get(key).is_some_and(|it| it.keeps_rows()));
        for key in resolved.iter().chain(kept).cloned().collect::<BTreeSet<_>>() {
            let (claim, key) = (self.claim(&key, cluster, ovn), Arc::new(key));
            dropped.entry(key.clone()).or_default().extend(self.overlaps.claim(&key, claim));
        }
        for (key, has_moved) in self.overlaps.settle() {
            batch.affected.of(&key).rows |= has_moved;
        }
        for (key, sources) in dropped {
            self.note_dropped(&key, sources, batch.date);
        }
    }

    /// Notes those of a gateway's former sources that no other source of its holds.
    fn note_dropped(&mut self, key: &Key, sources: Vec<IpNet>, date: u64) {
        let Some(traffic) = self.gateways.get(key).and_then(|gateway| gateway.active_traffic()) else { return };
        let held: NetSet =
            sources.iter().flat_map(|it| self.overlaps.sources.listed_by(key, &traffic.router, *it)).collect();
        for source in NetSet::from(sources).without(&held).networks() {
            self.departures.entry(key.clone()).or_default().add(*source, date);
        }
    }

    /// Whether a gateway's sources follow from its spec. For rows that stay, they do only where the rows cannot be read.
    fn follows_spec(gateway: &ResolvedGateway, ovn: &dyn OvnView) -> bool {
        gateway.version.lifecycle != Lifecycle::Deleting && !(gateway.keeps_rows() && ovn.shows_rows())
    }

    /// Its matcher by labels, and its matcher by addresses.
    #[expect(clippy::type_complexity, reason = "a pair for each of two indexes")]
    fn matchers(
        &self,
        key: &Key,
        ovn: &dyn OvnView,
    ) -> ((Arc<Key>, Option<PodMatcher>), (Arc<Key>, Option<PodMatcher>)) {
        let gateway = self.gateways.get(key).filter(|gateway| Self::follows_spec(gateway, ovn));
        let both =
            gateway.and_then(|gateway| gateway.spec().zip(gateway.traffic.as_ref().ok())).map(|(spec, traffic)| {
                let (router, ranges) =
                    (Arc::<str>::from(&*traffic.router), traffic.partial_ranges(self.topology.vpc(&traffic.router)));
                let by_labels = (!spec.pods.is_empty())
                    .then(|| PodMatcher::Labels { router: router.clone(), sources: spec.pods.clone() });
                (by_labels, (!ranges.is_empty()).then_some(PodMatcher::Addresses { router, ranges }))
            });
        let ((by_labels, by_address), key) = (both.unwrap_or_default(), Arc::new(key.clone()));
        ((key.clone(), by_labels), (key, by_address))
    }

    fn claim(&self, key: &Key, cluster: &Cluster, ovn: &dyn OvnView) -> Option<Claim> {
        let gateway = self.gateways.get(key)?;
        let (rank, is_pinned) = (gateway.rank.clone(), gateway.keeps_rows());
        if Self::follows_spec(gateway, ovn) {
            let traffic = gateway.traffic.as_ref().ok()?;
            let status =
                cluster.gateways.get(key).and_then(|it| it.status.as_ref()).filter(|_| is_pinned || self.lacks_pods);
            let highest = status.and_then(|status| status.last_applied.band.try_into().ok()).unwrap_or_default();
            let (sources, destinations) =
                (traffic.ranges.networks().iter().copied().collect(), traffic.destinations.clone());
            return Some(Claim {
                router: traffic.router.as_str().into(),
                sources,
                destinations,
                rank,
                highest,
                is_pinned,
            });
        }
        // Others must keep out of the priorities that these rows have, for the packets that they match.
        let rows = ovn.rows(key).filter(|_| is_pinned)?.footprint()?;
        let of_ports =
            rows.ports.iter().filter_map(|port| ovn.port(port)).flat_map(|port| port.addresses).map(IpNet::from);
        let sources = rows.ranges.networks().iter().copied().chain(of_ports).collect();
        let highest = band_at(rows.priority);
        Some(Claim { router: rows.router.into(), sources, destinations: rows.destinations, rank, highest, is_pinned })
    }
}
