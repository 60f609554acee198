//! Keeps every index current, and finds the gateways that a change concerns.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use agent::settings::Departure;
use ipnet::IpNet;
use k8s_openapi::jiff::Timestamp;

use super::{
    Affected,
    blocked::{BlockedChanges, BlockedIndex, BlockedInput},
    claims,
    deletions::DeletionIndex,
    departures::Departures,
    forbidden_addresses::{ForbiddenAddressIndex, Offence, OffenceInput},
    held::HeldIndex,
    held_addresses::HeldAddresses,
    leftovers::LeftoverIndex,
    overlaps::OverlapIndex,
    own_routes::OwnRouteIndex,
    pod_ports::{MachineIndex, ports_of, routers_of},
    replicas::ReplicaIndex,
    selection::{Difference, SelectionIndex, SelectionInput},
    upgrades::{UpgradeIndex, Workloads},
    vips::VipIndex,
};
use crate::{
    api::{
        Changes, Cluster, Key, Meta, MultiMap, View,
        egress_pool::{self, EgressPool},
        gateway::v2::{Gateway, is_being_deleted},
        net::NetSet,
        views::{
            Attachment, BgpConf, Budget, Deployment, KeySecret, Namespace, NetworkPolicy, Node, Pod, Pool, ReplicaSet,
            Service, ServiceCidr, Subnet, Vip, Vpc,
        },
    },
    egress::{
        names::RowNames,
        resolve::{Config, Reference, ResolvedGateway, Topology, Version},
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
    pub held: HeldIndex,
    pub deletions: DeletionIndex,
    pub own_routes: OwnRouteIndex,
    pub leftovers: LeftoverIndex,
    pub vips: VipIndex,
    held_addresses: HeldAddresses,
    pub blocked: BlockedIndex,
    forbidden_addresses: ForbiddenAddressIndex,
    /// The gateways whose status says that they have served.
    pub served: BTreeSet<Key>,
    /// Set where not every pod is known. Overlaps are then missed, so no gateway rises above its stored band.
    pub lacks_pods: bool,
    referrers: MultiMap<Reference, Key>,
    by_workload: MultiMap<Key, Key>,
    machines: MachineIndex,
    /// Most changes of a pool are of its status.
    pool_specs: BTreeMap<Key, egress_pool::Spec>,
    departures: BTreeMap<Key, Departures>,
}

/// One batch of changes, and what has followed from it so far.
struct Batch<'a> {
    changes: &'a Changes,
    ovn_changes: &'a ovn::Changes,
    cluster: &'a Cluster,
    ovn: &'a dyn OvnView,
    date: Timestamp,
    affected: Affected,
    /// The keys of the Deployments that the gateways which were resolved again had, or have.
    workloads: BTreeSet<Key>,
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
            upgrades: UpgradeIndex::new(config.agent.clone()),
            config,
            topology: Topology::default(),
            gateways: BTreeMap::new(),
            replicas: ReplicaIndex::default(),
            selected: SelectionIndex::default(),
            in_cidrs: SelectionIndex::default(),
            overlaps: OverlapIndex::default(),
            held: HeldIndex::default(),
            deletions: DeletionIndex::default(),
            own_routes: OwnRouteIndex::default(),
            leftovers: LeftoverIndex::default(),
            vips: VipIndex::default(),
            held_addresses: HeldAddresses::default(),
            blocked: BlockedIndex::default(),
            forbidden_addresses: ForbiddenAddressIndex::default(),
            pool_specs: BTreeMap::new(),
            served: BTreeSet::new(),
            lacks_pods: false,
            referrers: MultiMap::default(),
            by_workload: MultiMap::default(),
            machines: MachineIndex::default(),
            departures: BTreeMap::new(),
        }
    }

    /// Call only after every watch has synced. A missing gateway's rows are deleted.
    pub fn apply_changes(
        &mut self,
        (changes, cluster): (&Changes, &Cluster),
        (ovn_changes, ovn): (&ovn::Changes, &dyn OvnView),
        date: Timestamp,
    ) -> Affected {
        let mut batch = Batch {
            changes,
            ovn_changes,
            cluster,
            ovn,
            date,
            affected: Affected::default(),
            workloads: BTreeSet::new(),
        };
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
        // A deleted gateway has no pods while their ports are unknown, which says nothing of whether it may go.
        if ovn_changes.everything {
            self.deletions.clear();
        }
        let (routers, mut pods) = self.follow_topology(&batch);
        let resolved = self.resolve(routers, &mut batch);
        self.follow_workloads(&resolved, &mut pods, &mut batch);
        self.follow_sources(&resolved, &pods, &mut batch);
        self.follow_deletions(&pods, &mut batch);
        self.follow_own_routes(!resolved.is_empty(), &pods, &mut batch);
        self.follow_blocked(&resolved, &pods, &mut batch);
        self.follow_served(&mut batch);
        for gateway in batch.keys::<Vip>().flat_map(|key| self.vips.update(key, cluster)).collect::<Vec<_>>() {
            batch.affected.of(&gateway);
        }
        self.follow_held_addresses(&mut batch);
        for key in batch.keys::<Deployment>().chain(batch.keys::<Budget>()).chain(&batch.workloads) {
            let is_owned = |object: &Meta| self.by_workload.get(key).any(|gateway| self.gateways[gateway].owns(object));
            self.leftovers.review(key, is_owned, cluster);
        }
        for pod in &pods {
            self.held.review(pod, cluster);
            self.forbidden_addresses
                .review(pod, OffenceInput { cluster, replicas: &self.replicas, config: &self.config.admit });
        }
        batch.affected
    }

    fn follow_held_addresses(&mut self, batch: &mut Batch) {
        let pods = batch.keys::<Pod>().filter(|key| key.namespace == self.config.admit.namespace);
        let released: BTreeSet<_> = pods.flat_map(|key| self.held_addresses.update(key, batch.cluster)).collect();
        for (key, gateway) in self.gateways.iter().take_while(|_| !released.is_empty()) {
            if gateway.spec().is_some_and(|spec| spec.egress_ips.iter().any(|address| released.contains(address))) {
                batch.affected.of(key);
            }
        }
    }

    /// The pods that have an egress address, or have been told to.
    pub fn holders<'a>(&'a self, address: IpAddr, cluster: &'a Cluster) -> impl Iterator<Item = &'a Key> {
        self.held_addresses.pods_with(address).filter(|key| {
            let pod = cluster.pods.get(key).and_then(|pod| pod.gateway.as_deref());
            pod.is_some_and(|pod| !self.topology.has_lost(pod))
        })
    }

    /// Whether one of those is no replica of `gateway`.
    pub fn has_other_holder(&self, gateway: &Key, address: IpAddr, cluster: &Cluster) -> bool {
        self.holders(address, cluster).any(|pod| self.replicas.gateway_of(pod) != Some(gateway))
    }

    /// The pods that have to go for an address which is not theirs.
    pub fn offences<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = Offence<'a>> {
        self.forbidden_addresses.offences(OffenceInput {
            cluster,
            replicas: &self.replicas,
            config: &self.config.admit,
        })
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
        pods.extend(self.selected.pods().take_while(|_| ovn_changes.everything).cloned());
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
        let namespace = &self.config.admit.namespace;
        let is_edited =
            |key: &&Key| self.gateways.get(key).map(|it| &it.version) != Version::of(key, cluster, namespace).as_ref();
        let mut keys: BTreeSet<Key> = changes.of::<Gateway>().filter(is_edited).cloned().collect();
        let is_any_pool_edited = self.follow_pools(batch);
        if ovn_changes.everything || changes.any::<ServiceCidr>() || changes.any::<KeySecret>() || is_any_pool_edited {
            keys.extend(cluster.gateways.keys().chain(self.gateways.keys()).cloned());
        }
        let kinds =
            [Vpc::KIND, Subnet::KIND, Pool::KIND, Attachment::KIND, Namespace::KIND, BgpConf::KIND, Service::KIND];
        let objects = kinds
            .into_iter()
            .flat_map(|kind| changes.of_kind(kind).map(move |key| Reference::Object(kind, key.clone())));
        let policies = changes.of::<NetworkPolicy>().flat_map(|key| [Some(key.namespace.clone()), None]);
        let objects = objects.chain(policies.collect::<BTreeSet<_>>().into_iter().map(Reference::Policies));
        let services = changes.of::<Service>().filter_map(|key| cluster.services.get(key));
        let objects = objects.chain(services.flat_map(|it| &it.cluster_ips).copied().map(Reference::ClusterIp));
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

    /// Returns whether any spec has changed.
    fn follow_pools(&mut self, batch: &Batch) -> bool {
        let edited = batch.keys::<EgressPool>().filter(|key| {
            let (old, new) = (self.pool_specs.remove(*key), batch.cluster.egress_pools.get(key).map(|pool| &pool.spec));
            self.pool_specs.extend(new.map(|spec| (Key::clone(key), spec.clone())));
            old.as_ref() != new
        });
        edited.count() > 0
    }

    /// Returns the references, old and new, that it may share with other gateways.
    fn resolve_one(&mut self, key: &Key, batch: &mut Batch) -> Vec<Reference> {
        let old = self.gateways.remove(key);
        let metadata = batch.cluster.gateways.get(key).map(|it| &it.metadata).filter(|it| is_being_deleted(it));
        let deleted = metadata.and_then(|it| Some((it.uid.as_deref()?, it.deletion_timestamp.as_ref()?.0)));
        let deletion = self.deletions.update(key, deleted, batch.date);
        let new = Version::of(key, batch.cluster, &self.config.admit.namespace).map(|version| {
            let shared = (&self.config, &self.topology);
            Arc::new(ResolvedGateway::new(key, (version, deletion), old.as_deref(), batch.cluster, batch.ovn, shared))
        });
        self.held.set_sources(key, new.as_ref().map_or(&[], |gateway| &gateway.held));
        let mut shared = Vec::new();
        for (gateway, present) in [(&old, false), (&new, true)] {
            let Some(gateway) = gateway else { continue };
            for workload in gateway.workload_keys() {
                self.by_workload.set(workload.clone(), key.clone(), present);
                batch.workloads.insert(workload.clone());
            }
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
            let deployments: Vec<_> =
                gateway.iter().flat_map(|it| it.deployments(cluster)).map(|it| &it.metadata).collect();
            pods.extend(self.replicas.refresh(key, &deployments, cluster));
            self.upgrades.update(key, gateway.and_then(|gateway| Workloads::of(gateway, cluster)));
            batch.affected.of(key);
        }
        for key in self.upgrades.advance() {
            batch.affected.of(&key).workload = true;
        }
        let on_nodes = changes.of::<Node>().flat_map(|node| self.replicas.gateways_on(&node.name));
        for key in pods.iter().filter_map(|pod| self.replicas.gateway_of(pod)).chain(on_nodes) {
            batch.affected.of(key);
        }
    }

    fn follow_sources(&mut self, resolved: &BTreeSet<Key>, pods: &BTreeSet<Key>, batch: &mut Batch) {
        let Batch { ovn_changes, cluster, ovn, .. } = *batch;
        let matchers = |key: &Key| {
            let both = self.gateways.get(key).map(|gateway| claims::matchers(gateway, &self.topology, ovn));
            let ([by_labels, by_address], key) = (both.unwrap_or_default(), Arc::new(key.clone()));
            ((key.clone(), by_labels), (key, by_address))
        };
        let (by_labels, by_address) = resolved.iter().map(matchers).unzip();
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
            let status = cluster.gateways.get(&key).and_then(|gateway| gateway.status.as_ref());
            let claim = self.gateways.get(&key).and_then(|it| claims::claim(it, status, self.lacks_pods, ovn));
            let key = Arc::new(key);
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
    fn note_dropped(&mut self, key: &Key, sources: Vec<IpNet>, date: Timestamp) {
        let Some(traffic) = self.gateways.get(key).and_then(|gateway| gateway.active_traffic()) else { return };
        let held: NetSet =
            sources.iter().flat_map(|it| self.overlaps.sources.listed_by(key, &traffic.router, *it)).collect();
        for source in NetSet::from(sources).without(&held).networks() {
            self.departures.entry(key.clone()).or_default().add(*source, date);
        }
    }

    /// The gateways that have any address of a pod among their sources, behind `router`.
    fn gateways_of(&self, key: &Key, router: &str, cluster: &Cluster, ovn: &dyn OvnView) -> BTreeSet<Key> {
        let pod = cluster.pods.get(key).filter(|pod| pod.live && self.replicas.gateway_of(key).is_none());
        let ports = pod.map(|pod| ports_of(key, pod, &router.into(), &self.topology, ovn)).unwrap_or_default();
        let addresses = ports.iter().flat_map(|port| &port.addresses);
        addresses
            .flat_map(|it| self.overlaps.sources.touching(router, (*it).into()))
            .map(|(_, key)| key.clone())
            .collect()
    }

    /// Takes the deleted gateways as far as they can go, given the `pods` that have changed.
    fn follow_deletions(&mut self, pods: &BTreeSet<Key>, batch: &mut Batch) {
        let Batch { cluster, ovn, date, .. } = *batch;
        if self.deletions.is_empty() {
            return;
        }
        for (pod, time) in pods.iter().filter_map(|pod| Some((pod, cluster.pod_deleted(pod)?))) {
            let gateways = self.topology.vpcs.keys().flat_map(|router| self.gateways_of(pod, router, cluster, ovn));
            for gateway in gateways.collect::<Vec<_>>() {
                self.deletions.note_deleted_source(&gateway, time.min(date));
            }
        }
        loop {
            let moved = BTreeSet::from_iter(self.deletions.advance(date, |key| self.selected.of(key).count() > 0));
            if moved.is_empty() {
                return;
            }
            for key in &moved {
                self.resolve_one(key, batch);
            }
            self.follow_sources(&moved, &BTreeSet::new(), batch);
        }
    }

    fn follow_own_routes(&mut self, is_any_resolved: bool, pods: &BTreeSet<Key>, batch: &mut Batch) {
        let Batch { cluster, ovn, .. } = *batch;
        let router = cluster.vpcs.named(&self.config.admit.cluster_router).map_or("", |vpc| &vpc.router);
        let mut own_routes = std::mem::take(&mut self.own_routes);
        if batch.ovn_changes.everything {
            own_routes.forget_policies();
        }
        for key in own_routes
            .update((pods, is_any_resolved), (cluster, ovn), |pod| self.gateways_of(pod, router, cluster, ovn))
        {
            batch.affected.of(&key);
        }
        self.own_routes = own_routes;
    }

    pub fn blocked_input<'a>(&'a self, cluster: &'a Cluster, ovn: &'a dyn OvnView) -> BlockedInput<'a> {
        let Self { config, topology, gateways, selected, replicas, .. } = self;
        BlockedInput { cluster, ovn, config, topology, gateways, selected, replicas }
    }

    fn follow_blocked(&mut self, resolved: &BTreeSet<Key>, pods: &BTreeSet<Key>, batch: &mut Batch) {
        let Batch { changes, ovn_changes, cluster, ovn, .. } = *batch;
        let mut blocked = std::mem::take(&mut self.blocked);
        let input = self.blocked_input(cluster, ovn);
        let changed = |blocked: &BlockedIndex| {
            let namespaces: BTreeSet<&str> = changes.of::<NetworkPolicy>().map(|key| key.namespace.as_str()).collect();
            let of_namespaces = namespaces.iter().flat_map(|it| cluster.pods.in_namespace(it)).map(|(key, _)| key);
            let is_for_all = ovn_changes.foreign_acls || namespaces.contains(self.config.admit.namespace.as_str());
            // A deleted gateway is resolved again as its sources dwindle.
            let is_stale = |key: &&Key| {
                blocked.is_outdated(key, &input)
                    || ovn.has_foreign_acls() && blocked.has_new_ports(key, &ovn_changes.ports, &input)
            };
            let all = self.gateways.keys().take_while(|_| is_for_all);
            BlockedChanges {
                pods: pods.iter().chain(of_namespaces).cloned().collect(),
                gateways: resolved.iter().chain(all).chain(batch.affected.0.keys().filter(is_stale)).cloned().collect(),
            }
        };
        let gateways_of = |key: &Key| {
            let routers =
                cluster.pods.get(key).map(|pod| routers_of(key, pod, &self.topology, ovn)).unwrap_or_default();
            routers.into_iter().flat_map(|router| self.gateways_of(key, router, cluster, ovn)).collect()
        };
        for key in blocked.update(changed, &input, gateways_of) {
            batch.affected.of(&key);
        }
        self.blocked = blocked;
    }

    /// Whether a gateway has served decides whether those that it overlaps are shadowed.
    fn follow_served(&mut self, batch: &mut Batch) {
        for key in batch.keys::<Gateway>().cloned().collect::<Vec<_>>() {
            let served = batch.cluster.gateways.get(&key).and_then(|it| it.status.as_ref()).is_some_and(|it| it.served);
            let has_changed = if served { self.served.insert(key.clone()) } else { self.served.remove(&key) };
            if has_changed {
                for (other, _) in self.overlaps.sources.neighbours(&key) {
                    batch.affected.of(other);
                }
            }
        }
    }
}
