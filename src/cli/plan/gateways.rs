//! The egress module's part of a plan.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::Serialize;
use serde_json::Value;

use super::{
    Section,
    change::{self, Change, Verb},
};
use crate::{
    api::{Cluster, Key, View, gateway::v2::Gateway, net::Family},
    cli::destinations,
    egress::{
        Config, GatewayWrite,
        explain::{ClusterPlan, InferredOvn, Sender},
    },
    ovn::{Northbound, OvnView, Rows},
};

const NORMAL_EXIT: &str = "the normal exit";

/// A pod whose traffic would leave another way.
#[derive(Serialize)]
pub struct Move {
    pub pod: String,
    pub from: String,
    pub to: String,
}

/// What the planner makes of a cluster, kept so that the cluster can change.
pub struct State {
    plan: ClusterPlan,
    workloads: BTreeMap<Key, [Value; 2]>,
    /// For each pod that any gateway takes: which, in words.
    exits: BTreeMap<Key, String>,
}

impl State {
    pub fn new(config: &Config, cluster: &Cluster, inferred: &InferredOvn, ovn: Option<&Northbound>) -> Self {
        let plan = ClusterPlan::new(config.clone(), cluster, ovn.map_or(inferred as &dyn OvnView, |ovn| ovn));
        let workload = |key: &Key| Some((key.clone(), plan.workload(key, cluster)?));
        let workloads = plan.gateways().filter_map(workload).collect();
        let outside =
            [false, true].map(|default| Family::ALL.map(|it| destinations::outside(it, plan.topology(), default)));
        let exit = |pod: &Key| {
            let (name, port) = inferred.port_of(pod).filter(|_| plan.replica(pod).is_none())?;
            let vpc = cluster.subnets.named(&port.switch)?.vpc_or(&config.admit.cluster_router);
            let mut ways = Vec::new();
            for &address in &port.addresses {
                let outside = &outside[usize::from(vpc == config.admit.cluster_router)][usize::from(address.is_ipv6())];
                for (gateway, share) in
                    plan.intentions(&Sender { pod, address, port: name, subnet: &port.switch, node: "", vpc }, outside)
                {
                    let way = format!("{gateway} to {}", destinations::describe(&share, outside));
                    ways.extend((!ways.contains(&way)).then_some(way));
                }
            }
            (!ways.is_empty()).then(|| (pod.clone(), ways.join("; ")))
        };
        let exits = cluster.pods.iter().filter(|(_, pod)| pod.live).filter_map(|(key, _)| exit(key)).collect();
        Self { plan, workloads, exits }
    }

    fn rows(&self, key: &Key) -> Option<&Rows> {
        self.plan.wanted_rows(key)
    }
}

pub struct Comparison<'a> {
    pub before: &'a State,
    pub after: &'a State,
    pub cluster: &'a Cluster,
    pub inferred: &'a InferredOvn,
    pub ovn: Option<&'a Northbound>,
    /// Whether the settings are the controller's own, so that a Deployment which differs from them will be rewritten.
    pub authentic: bool,
}

impl Comparison<'_> {
    /// One for each gateway in `named`, and for each other whose rows would move for it.
    /// New gateways get example addresses that are not `held`.
    pub fn sections(&self, named: &[Key], mut held: BTreeSet<IpAddr>) -> Vec<Section> {
        let moved = |key: &&Key| !named.contains(key) && self.before.rows(key) != self.after.rows(key);
        named.iter().chain(self.after.plan.gateways().filter(moved)).map(|key| self.section(key, &mut held)).collect()
    }

    fn section(&self, key: &Key, held: &mut BTreeSet<IpAddr>) -> Section {
        let Self { before, after, ovn, .. } = *self;
        let mut section = Section::new(Gateway::KIND, key);
        section.obstacles = after.plan.obstacles(key);
        if let Some(wanted) = after.workloads.get(key) {
            section.changes = self.workload(key, wanted);
            section.objects = wanted.to_vec();
        }
        let (old, new) = (before.plan.egress_ips(key), after.plan.egress_ips(key));
        for (action, these, others) in [(Verb::Create, new, old), (Verb::Delete, old, new)] {
            let change = |address| Change { action, object: format!("Vip for {address}"), details: Vec::new() };
            section.changes.extend(these.iter().filter(|address| !others.contains(address)).map(change));
        }
        let present = match ovn {
            Some(ovn) => ovn.rows(key),
            None => before.rows(key).cloned(),
        };
        let rows = if before.plan.has(key) {
            after.rows(key).cloned()
        } else {
            after.plan.preview_rows(key, ovn.map_or(self.inferred as &dyn OvnView, |ovn| ovn), held)
        };
        if let Some(rows) = rows {
            section.changes.extend(change::of_rows(&present.unwrap_or_default(), &rows));
            section.rows = serde_json::json!(rows.normalized());
        }
        section
    }

    fn workload(&self, key: &Key, wanted: &[Value; 2]) -> Vec<Change> {
        let mut changes = Vec::new();
        for write in self.after.plan.writes(key, self.cluster) {
            let GatewayWrite::Apply { object, known, .. } = write else {
                if let GatewayWrite::Settings { pod, .. } = write {
                    let (object, details) = (format!("Pod {pod}"), vec!["new settings, with no restart".into()]);
                    changes.push(Change { action: Verb::Update, object, details });
                }
                continue;
            };
            let old = self.before.workloads.get(key).map(|old| &old[usize::from(object["kind"] != wanted[0]["kind"])]);
            let drift = || {
                let details = vec!["it differs from what the gateway asks for, and is put back".into()];
                self.authentic.then(|| Change { action: Verb::Update, object: change::title(&object), details })
            };
            if known {
                changes.extend(old.and_then(|old| change::of_specs(old, &object)).or_else(drift));
            } else {
                changes.push(change::creation(&object));
            }
        }
        changes
    }

    pub fn moves(&self) -> Vec<Move> {
        let change = |(pod, _): (&Key, _)| {
            let [from, to] =
                [self.before, self.after].map(|state| state.exits.get(pod).map_or(NORMAL_EXIT, String::as_str));
            (from != to).then(|| Move { pod: pod.to_string(), from: from.into(), to: to.into() })
        };
        self.cluster.pods.iter().filter_map(change).collect()
    }
}
