//! Keeps a planner's indexes current, and finds the gateways that a change concerns.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{
    Fabric, Planner, Stance, Topology,
    bands::Claim,
    crews::in_namespace,
    entry::{Entry, Version},
    image, names,
    selection::Scene,
};
use crate::{
    api::{
        Changes, Cluster, Key,
        gateway::v2::Gateway,
        net::NetSet,
        views::{Attachment, Budget, Deployment, Namespace, Node, Pod, Pool, ReplicaSet, ServiceCidr, Subnet, Vpc},
    },
    ovn,
};

impl Planner {
    /// Takes in what changed in the cluster and in OVN, and returns the gateways to plan again.
    pub fn absorb(
        &mut self,
        changes: &Changes,
        ovn: &ovn::Changes,
        cluster: &Cluster,
        fabric: &dyn Fabric,
    ) -> BTreeSet<Key> {
        let mut dirty: BTreeSet<Key> = changes.of::<Gateway>().cloned().collect();
        dirty.extend(ovn.owners.iter().map(Key::from));
        if ovn.everything {
            dirty.extend(fabric.owners());
        }
        dirty.extend(self.note_released(ovn, cluster));
        let outdated = self.follow_topology(changes, ovn, cluster, &mut dirty);
        let judged = self.judge(changes, ovn, outdated, cluster, fabric);
        let mut pods = changed_pods(changes, ovn, cluster);
        self.follow_crews(changes, &judged, cluster, &mut pods, &mut dirty);

        let scene = Scene { cluster, fabric, crews: &self.crews, topology: &self.topology };
        let rescan = ovn.everything || changes.any::<Subnet>();
        for key in &judged {
            let entry = self.entries.get(key);
            for (selection, chooser) in [
                (&mut self.selection, entry.and_then(|entry| entry.chooser.as_ref())),
                (&mut self.in_cidrs, entry.and_then(|entry| entry.cidr_chooser.as_ref())),
            ] {
                if rescan || chooser != selection.chooser(key) {
                    selection.scan(key, chooser.cloned(), &scene);
                }
            }
        }
        let may_turn = !judged.is_empty() || changes.any::<Deployment>();
        let mut reclaimed = judged;
        if !rescan {
            for pod in &pods {
                self.selection.review(pod, &scene, &mut reclaimed);
                self.in_cidrs.review(pod, &scene, &mut dirty);
            }
        }
        for key in &reclaimed {
            let claim = self.claim(key);
            self.note_dropped_sources(key, claim.as_ref());
            self.bands.claim(key, claim);
        }
        dirty.extend(self.bands.settle());

        if may_turn {
            let turn = image::turn(self.turn.as_ref(), &self.entries, cluster, &self.config.agent.image);
            dirty.extend(turn.clone().filter(|_| turn != self.turn));
            self.turn = turn;
        }
        dirty.extend(reclaimed);
        dirty
    }

    /// Notes the addresses of sources whose ports are gone, and returns their gateways.
    fn note_released(&mut self, ovn: &ovn::Changes, cluster: &Cluster) -> Vec<Key> {
        let mut gateways = Vec::new();
        for (switch, address) in &ovn.released {
            let vpc = cluster.subnets.named(switch).map(|subnet| subnet.vpc_or(&self.config.admit.cluster_router));
            let Some(vpc) = vpc.and_then(|name| cluster.vpcs.named(name)) else { continue };
            for key in self.bands.with_source(&vpc.router, *address) {
                if let Some(entry) = self.entries.get_mut(key) {
                    entry.departures.add((*address).into(), self.now);
                    gateways.push(key.clone());
                }
            }
        }
        gateways
    }

    /// Notes the addresses that a gateway's new claim lacks.
    fn note_dropped_sources(&mut self, key: &Key, claim: Option<&Claim>) {
        let (Some(old), Some(new), Some(entry)) = (self.bands.claim_of(key), claim, self.entries.get_mut(key)) else {
            return;
        };
        let dropped: NetSet = old.sources.difference(&new.sources).copied().collect();
        if !dropped.is_empty() {
            let gone = dropped.without(&new.sources.iter().copied().collect());
            gone.networks().iter().for_each(|source| entry.departures.add(*source, self.now));
        }
    }

    /// Returns the gateways whose route may differ now, and adds those whose rows alone may to `dirty`.
    fn follow_topology(
        &mut self,
        changes: &Changes,
        ovn: &ovn::Changes,
        cluster: &Cluster,
        dirty: &mut BTreeSet<Key>,
    ) -> BTreeSet<Key> {
        let (mut default_moved, mut custom_moved, mut marks_moved) = (false, false, false);
        if ovn.everything || Topology::is_affected_by(changes) {
            let old = std::mem::replace(&mut self.topology, Topology::new(cluster, &self.config));
            let new = &self.topology;
            (default_moved, custom_moved) = (old.reserved != new.reserved, old.closed != new.closed);
            marks_moved = (&old.service_ports, &old.node_switches, &old.hosts)
                != (&new.service_ports, &new.node_switches, &new.hosts);
        }
        let mut outdated = BTreeSet::new();
        if !(default_moved || custom_moved || marks_moved) && ovn.routers.is_empty() {
            return outdated;
        }
        for (key, entry) in &self.entries {
            // Even a gateway with no route may have a BFD session on a port that has just gone.
            let router = entry.route.as_ref().map(|route| &route.router).ok();
            let is_default = router.is_some_and(|router| self.topology.vpc(router).is_default);
            let ports_changed = router.map_or(!ovn.routers.is_empty(), |router| ovn.routers.contains(router));
            if ports_changed || if is_default { default_moved } else { custom_moved } {
                outdated.insert(key.clone());
            } else if is_default && marks_moved {
                dirty.insert(key.clone());
            }
        }
        outdated
    }

    /// Runs the rules again wherever their answer may have changed, and returns those gateways.
    fn judge(
        &mut self,
        changes: &Changes,
        ovn: &ovn::Changes,
        outdated: BTreeSet<Key>,
        cluster: &Cluster,
        fabric: &dyn Fabric,
    ) -> BTreeSet<Key> {
        let edited = |key: &&Key| self.entries.get(key).map(|e| &e.version) != Version::of(key, cluster).as_ref();
        let mut keys: BTreeSet<Key> = changes.of::<Gateway>().filter(edited).cloned().collect();
        // These change seldom, and any gateway may name them.
        if ovn.everything
            || changes.any::<Vpc>()
            || changes.any::<Subnet>()
            || changes.any::<Pool>()
            || changes.any::<Attachment>()
            || changes.any::<ServiceCidr>()
        {
            let stored = cluster.gateways.iter().map(|(key, _)| key).chain(cluster.gateways.undecodable.keys());
            keys.extend(stored.chain(self.entries.keys()).cloned());
        } else if !keys.is_empty() {
            // An address that another gateway held may be free now.
            keys.extend(self.entries.iter().filter(|(_, entry)| entry.invalid.is_some()).map(|(key, _)| key.clone()));
        }
        // A frozen gateway's claim is whatever its rows say.
        let frozen = |key: &Key| self.entries.get(key).is_some_and(|entry| entry.version.stance == Stance::Frozen);
        keys.extend(ovn.owners.iter().map(Key::from).filter(frozen).chain(outdated));

        for key in &keys {
            let previous = self.entries.remove(key);
            if let Some(version) = Version::of(key, cluster) {
                let shared = (&self.config, &self.topology);
                self.entries.insert(key.clone(), Entry::judge(key, version, previous, cluster, fabric, shared));
            }
        }
        keys
    }

    /// Adds the pods that joined or left a gateway to `pods`, and the gateways whose workload changed to `dirty`.
    fn follow_crews(
        &mut self,
        changes: &Changes,
        judged: &BTreeSet<Key>,
        cluster: &Cluster,
        pods: &mut BTreeSet<Key>,
        dirty: &mut BTreeSet<Key>,
    ) {
        let labelled = |key: &Key| cluster.pods.get(key).and_then(|pod| pod.gateway.as_deref());
        let crew = changes.of::<Pod>().filter(|key| labelled(key).is_some() || self.crews.gateway_of(key).is_some());
        let owners = judged.iter().chain(changes.of::<Deployment>()).chain(changes.of::<ReplicaSet>());
        for namespace in crew.chain(owners).map(|key| &key.namespace).collect::<BTreeSet<_>>() {
            for (pod, gateway) in self.crews.refresh(namespace, &self.entries, cluster) {
                pods.insert(pod);
                dirty.insert(gateway);
            }
        }
        dirty.extend(pods.iter().filter_map(|pod| self.crews.gateway_of(pod)).cloned());
        for object in changes.of::<Deployment>().chain(changes.of::<Budget>()) {
            let named = in_namespace(&self.entries, &object.namespace).filter(|(_, e)| e.workload == object.name);
            dirty.extend(named.map(|(key, _)| key.clone()));
        }
        if changes.any::<Node>() {
            let nodes: BTreeSet<&String> = changes.of::<Node>().map(|key| &key.name).collect();
            let on_them = |(pod, _): &(&Key, &Key)| labelled(pod).is_some_and(|pod| nodes.contains(&pod.node));
            dirty.extend(self.crews.iter().filter(on_them).map(|(_, gateway)| gateway.clone()));
        }
    }

    fn claim(&self, key: &Key) -> Option<Claim> {
        let entry = self.entries.get(key).filter(|entry| match entry.version.stance {
            Stance::Live => true,
            Stance::Frozen => entry.pinned.is_some(),
            Stance::Leaving => false,
        })?;
        let route = entry.route.as_ref().ok()?;
        let pods = self.selection.ports(key).flat_map(|port| &port.addresses).map(|address| IpNet::from(*address));
        Some(Claim {
            router: route.router.clone(),
            sources: route.ranges.networks().iter().copied().chain(pods).collect(),
            destinations: route.destinations.clone(),
            rank: entry.rank.clone(),
            pinned: entry.pinned,
        })
    }
}

/// The pods that changed, or whose namespace or port did.
fn changed_pods(changes: &Changes, ovn: &ovn::Changes, cluster: &Cluster) -> BTreeSet<Key> {
    let mut pods: BTreeSet<Key> = changes.of::<Pod>().cloned().collect();
    for namespace in changes.of::<Namespace>() {
        pods.extend(cluster.pods.in_namespace(&namespace.name).map(|(key, _)| key.clone()));
    }
    let named: BTreeSet<Key> = ovn.ports.iter().flat_map(|port| names::pods_of_port(port)).collect();
    // A port that is named after no pod may be a KubeVirt machine's.
    let unclaimed = named.iter().filter(|key| cluster.pods.get(key).is_none()).map(|key| &key.namespace);
    for namespace in unclaimed.collect::<BTreeSet<_>>() {
        let machines = cluster.pods.in_namespace(namespace).filter(|(_, pod)| {
            pod.machine.as_deref().is_some_and(|machine| named.contains(&Key::new(namespace, machine)))
        });
        pods.extend(machines.map(|(key, _)| key.clone()));
    }
    pods.extend(named);
    pods
}
