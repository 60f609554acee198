//! Every gateway of a cluster, planned once.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::{
    api::{Changes, Cluster, Key},
    egress::{
        admit::pods::title,
        index::{BANDS, ClusterIndex},
        problem::Reason,
        render::{GatewayWrite, Generations, Hold, OvnResult, Plan, WorkloadBuilder, pod_writes},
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
        // A deleted gateway is shown as it soon will be, with only its terminating pods.
        index.apply_changes((&Changes::default(), cluster), (&ovn::Changes::everything(), ovn), Timestamp::MAX);
        let (mut plans, mut rows) = (BTreeMap::new(), BTreeMap::new());
        for (key, gateway) in &index.gateways {
            // A pod that is still a next hop has not been unready for long, or the controller would have removed it.
            let mut plan = Plan::new(key, &index, (cluster, ovn), &|_| Duration::ZERO, &|_| None);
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
        WorkloadBuilder::new(self.index.gateways.get(key)?, &self.index, cluster)?.objects()
    }

    /// The addresses that Vips reserve for a gateway.
    pub fn egress_ips(&self, key: &Key) -> &[IpAddr] {
        self.index.gateways.get(key).map_or(&[], |gateway| &gateway.reserved_ips)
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
            let has_spec = gateway.spec().is_some();
            all.push(if has_spec { "it follows its last valid spec" } else { "it only drops" }.into());
        }
        all.extend(gateway.withdrawn.clone().or_else(|| gateway.address_in_use()).map(|problem| problem.message));
        all.extend(gateway.traffic.iter().flat_map(|traffic| traffic.unresolved.iter().cloned()));
        all.extend(self.plans.get(key).and_then(|plan| plan.obstacle(&self.index)).map(|problem| problem.message));
        if gateway.lifecycle == Lifecycle::Paused {
            all.push(
                "it is paused, so its rows may not follow its spec or its pods; only --ovn-northbound can tell".into(),
            );
        }
        if self.index.overlaps.band(key) >= BANDS {
            all.push("too many overlapping gateways are above it, so it forwards nothing".into());
        }
        all
    }

    /// The gateways of a VPC whose rows in OVN may be older than those of this plan, and so may hold any pod.
    pub fn outdated(&self, vpc: &str, cluster: &Cluster, ovn: &dyn OvnView) -> Vec<&Key> {
        let gateways = self.index.gateways.values().filter(|it| it.spec().is_none_or(|spec| spec.vpc == vpc));
        let outdated = gateways.filter(|gateway| match gateway.lifecycle {
            Lifecycle::Terminating | Lifecycle::Deleting => true,
            Lifecycle::Paused => !ovn.shows_rows(),
            Lifecycle::Active => ovn_failure(&gateway.key, cluster).is_some(),
        });
        outdated.map(|gateway| &gateway.key).collect()
    }

    /// Why a pod still has Postern's scheduling gate, if it has.
    pub fn held(&self, key: &Key, cluster: &Cluster, ovn: &dyn OvnView) -> Option<String> {
        let pod = cluster.pods.get(key).filter(|pod| pod.held().is_some())?;
        let selecting = match Hold::of(key, pod, &self.index, cluster, ovn) {
            Hold::Blocked(why, _) => return Some(why),
            Hold::NoPort => return Some(Hold::NO_PORT.into()),
            Hold::Rows(selecting) if !selecting.is_empty() => selecting,
            Hold::Rows(_) | Hold::Needless => {
                return Some("no gateway selects it, and no controller has let it go yet".into());
            }
        };
        let failing = selecting.iter().find_map(|(gateway, _)| Some((gateway, ovn_failure(gateway, cluster)?)));
        let (gateway, why) = failing.unwrap_or((&selecting[0].0, "no controller has routed it yet"));
        Some(format!("{} selects it, and {why}", title(gateway, &key.namespace)))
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
                    && gateway.lifecycle != Lifecycle::Deleting
            };
            (gateway, gateway.traffic.as_ref().ok().filter(selects))
        })
    }
}

/// What a gateway's status says of rows that OVN does not take.
fn ovn_failure<'a>(key: &Key, cluster: &'a Cluster) -> Option<&'a str> {
    let failures = [Reason::ReconcileOVNRoutesFailed, Reason::OVNNotApplying].map(|reason| format!("{reason:?}"));
    let conditions = &cluster.gateways.get(key)?.status.as_ref()?.conditions;
    conditions.iter().find(|it| failures.contains(&it.reason)).map(|it| it.message.as_str())
}
