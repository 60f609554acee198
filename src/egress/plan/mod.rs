//! What should exist for each gateway. No I/O.
//!
//! ```text
//! gateway ─> entry ─┬─ route ── selection ── bands ─┬─> rows        written first, in one transaction
//!                   │  crews ── replicas ───────────┘
//!                   └─ site ─── workload, settings, status ──> chores   written once the rows' fate is known
//! ```
//!
//! A [`Planner`] keeps indexes, so that a change costs what it touches. A new one gives the same plans.

mod backlog;
mod bands;
mod buckets;
mod chores;
mod crews;
mod drift;
mod entry;
pub mod explain;
mod fabric;
mod foresee;
mod image;
mod index;
pub mod names;
mod problem;
mod replicas;
mod route;
mod rows;
mod selection;
mod site;
mod status;
#[cfg(test)]
mod tests;
mod workload;

use std::collections::BTreeMap;

pub use self::{
    backlog::Backlog,
    chores::{Chore, Commit, Observed},
    entry::Stance,
    fabric::{Fabric, Port},
    problem::{Problem, Reason},
    replicas::{Hop, Replica},
    workload::Agent,
};
use self::{bands::Bands, crews::Crews, entry::Entry, names::RowNames, rows::Layout, selection::Selection};
use super::admit;
use crate::{
    api::{Cluster, Key, gateway::v2::WhenUnavailable, net::NetSet},
    ovn::{Owner, Rows},
};

#[derive(Clone, Debug)]
pub struct Config {
    pub admit: admit::Config,
    /// Destinations that are never captured, besides the cluster's ServiceCIDR objects.
    pub cluster_cidrs: NetSet,
    pub agent: Agent,
}

pub struct Planner {
    config: Config,
    entries: BTreeMap<Key, Entry>,
    crews: Crews,
    selection: Selection,
    bands: Bands,
    /// The gateway that may take a new agent image.
    turn: Option<Key>,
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
}

impl Planner {
    /// Knows nothing until it has [absorbed](Self::absorb) a change of everything.
    pub fn new(config: Config) -> Self {
        Self {
            config,
            entries: BTreeMap::new(),
            crews: Crews::default(),
            selection: Selection::default(),
            bands: Bands::default(),
            turn: None,
        }
    }

    /// `cluster` must be whole: a gateway that it lacks is planned away.
    pub fn plan(&mut self, key: &Key, cluster: &Cluster, fabric: &dyn Fabric) -> Plan {
        let mut plan = Plan {
            key: key.clone(),
            owner: Owner { key: key.into(), uid: String::new() },
            stance: Stance::Leaving,
            rows: Some(Rows::default()),
            replicas: Vec::new(),
        };
        let Some(entry) = self.entries.get_mut(key).filter(|entry| entry.version.stance != Stance::Leaving) else {
            return plan;
        };
        plan.owner.uid.clone_from(&entry.version.uid);
        plan.stance = entry.version.stance;
        plan.replicas = replicas::judge(key, entry, self.crews.pods_of(key), cluster, fabric);
        entry.served |= plan.replicas.iter().flat_map(|replica| &replica.hops).any(|hop| hop.carries)
            || cluster.gateways.get(key).and_then(|gateway| gateway.status.as_ref()).is_some_and(|old| old.served);
        plan.rows = entry.route.as_ref().ok().filter(|_| plan.stance == Stance::Live).map(|route| {
            let drops = match route.when_unavailable {
                WhenUnavailable::Drop => entry.served,
                WhenUnavailable::DropFromCreation => true,
                WhenUnavailable::Bypass => false,
            };
            let pods = self.selection.of(key).map(|(_, pod)| pod).collect();
            let band = self.bands.of(key).unwrap_or_default();
            Layout { names: RowNames::of(key), route, pods, replicas: &plan.replicas, band, drops }.rows()
        });
        plan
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
