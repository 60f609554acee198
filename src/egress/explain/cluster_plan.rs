//! Every gateway of a cluster, planned once.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use serde_json::Value;

use crate::{
    api::{Changes, Cluster, Key},
    egress::{
        index::{BANDS, ClusterIndex},
        problem::Reason,
        render::{GatewayWrite, Generations, OvnResult, Plan, WorkloadBuilder, pod_writes},
        resolve::{Config, Lifecycle, ResolvedGateway, ResolvedTraffic, Topology},
    },
    ovn::{self, OvnView, Rows},
};

pub struct ClusterPlan {
    pub(super) index: ClusterIndex,
    pub(super) plans: BTreeMap<Key, Plan>,
    /// The rows that each gateway has once the controller has caught up. One whose rows stay has those.
    pub(super) rows: BTreeMap<Key, Rows>,
    /// Those that win an overlap first.
    ranked: Vec<Key>,
}

/// One address of a pod.
pub struct Sender<'a> {
    pub pod: &'a Key,
    pub address: IpAddr,
    /// The switch port that has the address, and its Subnet.
    pub port: &'a str,
    pub subnet: &'a str,
    pub node: &'a str,
    pub vpc: &'a str,
}

impl ClusterPlan {
    pub fn new(config: Config, cluster: &Cluster, ovn: &dyn OvnView) -> Self {
        Self::from_index(ClusterIndex::new(config), cluster, ovn)
    }

    /// For a `cluster` that holds only the gateways' pods, and those that will be asked about.
    pub fn for_some_pods(config: Config, cluster: &Cluster, ovn: &dyn OvnView) -> Self {
        let mut index = ClusterIndex::new(config);
        index.lacks_pods = true;
        Self::from_index(index, cluster, ovn)
    }

    fn from_index(mut index: ClusterIndex, cluster: &Cluster, ovn: &dyn OvnView) -> Self {
        index.apply_changes((&Changes::default(), cluster), (&ovn::Changes::everything(), ovn), 0);
        let (mut plans, mut rows) = (BTreeMap::new(), BTreeMap::new());
        for (key, gateway) in &index.gateways {
            // A pod that is still a next hop has not been unready for long, or the controller would have removed it.
            let mut plan = Plan::new(key, &index, (cluster, ovn), &|_| Duration::ZERO);
            let own = match (gateway.keeps_rows(), ovn.shows_rows()) {
                (false, _) => plan.rows(&index, ovn),
                (true, true) => ovn.rows(key),
                // The rows that stay are those of the last applied spec, with the next hops that the status lists.
                (true, false) => gateway.traffic.as_ref().ok().map(|traffic| {
                    plan.replicas
                        .iter_mut()
                        .filter(|replica| !replica.was_next_hop)
                        .for_each(|replica| replica.hops.clear());
                    plan.render(traffic, &index, ovn)
                }),
            };
            rows.extend(own.map(|own| (key.clone(), own)));
            plans.insert(key.clone(), plan);
        }
        let mut ranked: Vec<Key> = index.gateways.keys().cloned().collect();
        // A paused gateway keeps its band, so the rank alone would not do.
        ranked.sort_by_key(|key| (index.overlaps.band(key), &index.gateways[key].rank));
        Self { index, plans, rows, ranked }
    }

    pub fn gateways(&self) -> impl Iterator<Item = &Key> {
        self.plans.keys()
    }

    pub fn has(&self, gateway: &Key) -> bool {
        self.plans.contains_key(gateway)
    }

    /// The rows that the controller writes for a gateway. `None` if it leaves them alone.
    pub fn wanted_rows(&self, key: &Key) -> Option<&Rows> {
        self.rows.get(key).filter(|_| self.index.gateways.get(key).is_some_and(|gateway| !gateway.keeps_rows()))
    }

    /// The Deployment and the budget of a gateway whose spec can be followed.
    pub fn workload(&self, key: &Key, cluster: &Cluster) -> Option<[Value; 2]> {
        Some(WorkloadBuilder::new(self.index.gateways.get(key)?, &self.index, cluster)?.objects())
    }

    /// The writes that its workload and its pods need.
    pub(crate) fn writes(&self, key: &Key, cluster: &Cluster) -> Vec<GatewayWrite> {
        let Some((plan, gateway)) = self.plans.get(key).zip(self.index.gateways.get(key)) else { return Vec::new() };
        let applied = cluster.gateways.get(key).map(|gateway| Generations::stored(gateway)).unwrap_or_default();
        let workload = WorkloadBuilder::new(gateway, &self.index, cluster).map(|it| it.writes(cluster, applied));
        [workload.unwrap_or_default(), pod_writes(plan, &self.index, &OvnResult::Pending)].concat()
    }

    /// What keeps a gateway from being all that its spec asks.
    pub fn obstacles(&self, key: &Key) -> Vec<String> {
        let Some(gateway) = self.index.gateways.get(key) else { return Vec::new() };
        let problems = [gateway.invalid.as_ref(), gateway.traffic.as_ref().err(), gateway.networks.as_ref().err()];
        let mut all: Vec<String> = problems.into_iter().flatten().map(|problem| problem.message.clone()).collect();
        all.dedup();
        if gateway.invalid.is_some() && gateway.active_traffic().is_some() {
            all.push("it follows its last valid spec".into());
        }
        all.extend(gateway.traffic.iter().flat_map(|traffic| traffic.unresolved.iter().cloned()));
        all.extend(self.plans.get(key).and_then(|plan| plan.obstacle(&self.index)).map(|problem| problem.message));
        if gateway.version.lifecycle == Lifecycle::Paused {
            all.push(
                "it is paused, so its rows may not follow its spec or its pods; only --ovn-northbound can tell".into(),
            );
        }
        if self.index.overlaps.band(key) >= BANDS {
            all.push(format!("{BANDS} overlapping gateways are above it, so it forwards nothing"));
        }
        all
    }

    /// The gateways of a VPC whose rows in OVN may be older than those of this plan, and so may hold any pod.
    pub fn outdated(&self, vpc: &str, cluster: &Cluster, ovn: &dyn OvnView) -> Vec<&Key> {
        let failures = [Reason::ReconcileOVNRoutesFailed, Reason::OVNNotApplying].map(|reason| format!("{reason:?}"));
        let is_failing = |key: &Key| {
            let status = cluster.gateways.get(key).and_then(|gateway| gateway.status.as_ref());
            status.is_some_and(|status| status.conditions.iter().any(|it| failures.contains(&it.reason)))
        };
        let gateways = self.index.gateways.values().filter(|it| it.spec().is_none_or(|spec| spec.vpc == vpc));
        let outdated = gateways.filter(|gateway| match gateway.version.lifecycle {
            Lifecycle::Deleting => true,
            Lifecycle::Paused => !ovn.shows_rows(),
            Lifecycle::Active => is_failing(&gateway.key),
        });
        outdated.map(|gateway| &gateway.key).collect()
    }

    pub(crate) fn topology(&self) -> &Topology {
        &self.index.topology
    }

    /// The gateway that a pod is a replica of, and the pod's external addresses.
    pub fn replica(&self, pod: &Key) -> Option<(&Key, &[IpAddr])> {
        let gateway = self.index.replicas.gateway_of(pod)?;
        Some((gateway, &self.plans.get(gateway)?.replicas.iter().find(|replica| replica.key == *pod)?.external))
    }

    /// The gateways by rank, each with its traffic if its spec selects the sender.
    pub(super) fn by_rank<'a>(
        &'a self,
        sender: &'a Sender,
    ) -> impl Iterator<Item = (&'a ResolvedGateway, Option<&'a ResolvedTraffic>)> {
        self.ranked.iter().map(|key| {
            let gateway = &*self.index.gateways[key];
            let selects = |traffic: &&ResolvedTraffic| {
                let in_range = gateway.spec().is_some_and(|spec| spec.vpc == sender.vpc)
                    && traffic.ranges.contains(sender.address);
                (in_range || self.index.selected.of(key).has_pod(sender.pod))
                    && gateway.version.lifecycle != Lifecycle::Deleting
            };
            (gateway, gateway.traffic.as_ref().ok().filter(selects))
        })
    }
}
