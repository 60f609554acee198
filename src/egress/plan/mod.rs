//! What should exist for each gateway. No I/O.
//!
//! ```text
//! gateway ─> entry ─┬─ route ── selection ── bands ─┬─> rows        written first, in one transaction
//!                   │  crews ── replicas ───────────┘
//!                   └─ site ─── workload, settings, status ──> chores   written once the rows' fate is known
//! ```
//!
//! A [`Planner`] keeps indexes, so that a change costs what it touches. A new one gives the same plans.

mod access;
mod backlog;
mod bands;
mod buckets;
mod chores;
mod crews;
mod departures;
mod drift;
mod entry;
mod exemptions;
pub mod explain;
mod fabric;
mod foresee;
mod image;
mod index;
pub mod names;
mod node_health;
mod problem;
mod replicas;
mod route;
mod rows;
mod selection;
mod site;
mod source_subnets;
mod status;
#[cfg(test)]
mod tests;
mod topology;
mod workload;

use std::collections::BTreeMap;

pub use self::{
    backlog::Backlog,
    chores::{Chore, Commit, Observed},
    entry::Stance,
    fabric::{Fabric, Port},
    problem::{Problem, Reason},
    replicas::{Hop, Replica},
    topology::Topology,
    workload::Agent,
};
use self::{
    bands::Bands, crews::Crews, entry::Entry, names::RowNames, route::Route, rows::Layout, selection::Selection,
    source_subnets::SourceSubnets,
};
use super::admit;
use crate::{
    api::{Cluster, Key, gateway::v2::WhenUnavailable, net::NetSet},
    ovn::{Owner, Rows},
};

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub admit: admit::Config,
    /// Destinations that are never captured, besides the cluster's ServiceCIDR objects.
    pub cluster_cidrs: NetSet,
    /// Addresses of nodes, the API server and the default VPC that gateways of custom VPCs may carry traffic to.
    pub open_to_custom_vpcs: NetSet,
    pub agent: Agent,
}

pub struct Planner {
    config: Config,
    entries: BTreeMap<Key, Entry>,
    crews: Crews,
    topology: Topology,
    selection: Selection,
    /// The pods in CIDR sources that are only a part of a subnet.
    in_cidrs: Selection,
    bands: Bands,
    /// The gateway that may take a new agent image.
    turn: Option<Key>,
    /// Milliseconds since the Unix epoch.
    now: u64,
}

/// One gateway's part of OVN.
#[derive(Clone, Debug)]
pub struct Plan {
    pub key: Key,
    pub owner: Owner,
    pub stance: Stance,
    /// `None` leaves the present rows as they are.
    pub rows: Option<Rows>,
    pub replicas: Vec<Replica>,
    /// Why some sources' traffic cannot reach the replicas.
    pub obstacle: Option<Problem>,
}

impl Planner {
    /// Knows nothing until it has [absorbed](Self::absorb) a change of everything.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            entries: BTreeMap::new(),
            crews: Crews::default(),
            topology: Topology::default(),
            selection: Selection::default(),
            in_cidrs: Selection::default(),
            bands: Bands::default(),
            turn: None,
            now: 0,
        }
    }

    /// Gives the time of the changes that are absorbed next, in milliseconds since the Unix epoch.
    pub fn set_time(&mut self, now: u64) {
        self.now = now;
    }

    /// `cluster` must be whole: a gateway that it lacks is planned away.
    pub fn plan(&mut self, key: &Key, cluster: &Cluster, fabric: &dyn Fabric) -> Plan {
        let mut plan = Plan {
            key: key.clone(),
            owner: Owner { key: key.into(), uid: String::new() },
            stance: Stance::Leaving,
            rows: Some(Rows::default()),
            replicas: Vec::new(),
            obstacle: None,
        };
        let Some(entry) = self.entries.get_mut(key).filter(|entry| entry.version.stance != Stance::Leaving) else {
            return plan;
        };
        plan.owner.uid.clone_from(&entry.version.uid);
        plan.stance = entry.version.stance;
        plan.replicas = replicas::judge(key, entry, self.crews.pods_of(key), cluster, fabric);
        entry.served |= plan.replicas.iter().flat_map(|replica| &replica.hops).any(|hop| hop.carries)
            || cluster.gateways.get(key).and_then(|gateway| gateway.status.as_ref()).is_some_and(|old| old.served);
        let entry = &self.entries[key];
        let Some(route) = entry.route.as_ref().ok().filter(|_| plan.stance == Stance::Live) else {
            plan.rows = None;
            return plan;
        };
        let layout = self.layout(key, route, &plan.replicas, entry.served, fabric);
        let wanted = entry.spec.as_ref().map_or(&route.destinations, |spec| &spec.destinations);
        plan.obstacle = layout.subnets.obstacle(route, wanted, layout.vpc);
        plan.rows = Some(layout.rows());
        plan
    }

    /// Gathers what a gateway's rows follow from. `served` is whether a replica has ever carried traffic.
    fn layout<'a>(
        &'a self,
        key: &Key,
        route: &'a Route,
        replicas: &'a [Replica],
        served: bool,
        fabric: &'a dyn Fabric,
    ) -> Layout<'a> {
        let (pods, vpc): (Vec<_>, _) = (self.selection.ports(key).collect(), self.topology.vpc(&route.router));
        let named = self.entries.get(key).and_then(|entry| entry.spec.as_ref()).map(|spec| &spec.internal.subnet);
        let internal = replicas.iter().flat_map(|replica| &replica.ports).map(|port| &port.subnet).chain(named);
        Layout {
            names: RowNames::of(key),
            subnets: SourceSubnets::new(route, vpc, &pods, internal.cloned().collect()),
            in_cidrs: self.in_cidrs.chooser(key).map(|_| self.in_cidrs.ports(key).collect()),
            topology: &self.topology,
            band: self.bands.of(key).unwrap_or_default(),
            drops: match route.when_unavailable {
                WhenUnavailable::Drop => served,
                WhenUnavailable::DropFromCreation => true,
                WhenUnavailable::Bypass => false,
            },
            route,
            pods,
            replicas,
            vpc,
            fabric,
        }
    }

    /// The same for all gateways whose priorities depend on each other, and whose rows must so be written together.
    pub fn group<'a>(&'a self, key: &'a Key) -> &'a Key {
        self.bands.group(key).first().unwrap_or(&key)
    }

    /// The gateways of this one's [`group`](Self::group), itself included.
    pub fn mates(&self, key: &Key) -> Vec<Key> {
        self.bands.group(key).into_iter().cloned().collect()
    }

    /// The gateways that overlap this one and are above it.
    pub fn above(&self, key: &Key) -> impl Iterator<Item = &Key> {
        self.bands.above(key)
    }
}
