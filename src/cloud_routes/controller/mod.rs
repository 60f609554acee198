//! Watches, plans, and writes the difference.
//!
//! ```text
//! a node's CIDRs or addresses ─┐
//! the resync period ───────────┼─> read the cloud ─> plan ─> writer ─> status
//! a retry ─────────────────────┘
//! ```
//!
//! Each pass covers every node, so its reads do not grow with the number of changes, and its routes go in one call.

mod status;
mod writer;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, Result};
use ipnet::IpNet;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::{task::block_in_place, time::Instant};

use self::writer::{Outcome, Writer};
use super::{
    MODULE, Module,
    config::Settings,
    openstack::{Neutron, Requests},
    plan::{self, Node},
};
use crate::{
    api::{Key, views},
    runtime::{Mode, Need, Observer, Retries, Runtime},
};

/// Nodes come in groups. Waiting this long after the first lets them share a pass.
const GATHER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Metrics {
    requests: Requests,
    failing: Gauge,
    nodes: Family<[(&'static str, &'static str); 1], Gauge>,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let this = Self::default();
        registry.register("postern_cloud_requests", "Requests to Keystone and Neutron", this.requests.clone());
        let help = "Whether the last comparison with the cloud could not be made, or left something undone";
        registry.register("postern_cloud_routes_failing", help, this.failing.clone());
        registry.register("postern_cloud_routes_nodes", "Nodes, by whether their pods are routed", this.nodes.clone());
        this
    }

    fn count(&self, routed: usize, unrouted: usize) {
        for (state, count) in [("routed", routed), ("unrouted", unrouted)] {
            self.nodes.get_or_create(&[("state", state)]).set(count.try_into().unwrap_or(i64::MAX));
        }
    }
}

/// Reconciles whenever this process leads.
pub async fn run(runtime: Runtime, module: Module, metrics: Metrics) {
    let term = || Term {
        runtime: &runtime,
        module: &module,
        metrics: &metrics,
        observer: Observer::new(MODULE, &runtime.metrics),
        memory: Memory::default(),
    };
    runtime.lead(MODULE, &[Need::of::<views::Node>()], || term().lead()).await;
}

/// One spell as the leader.
struct Term<'a> {
    runtime: &'a Runtime,
    module: &'a Module,
    metrics: &'a Metrics,
    observer: Observer,
    memory: Memory,
}

/// Only the leader reports, so that sums and alerts count each node once.
impl Drop for Term<'_> {
    fn drop(&mut self) {
        self.metrics.failing.set(0);
        self.metrics.nodes.clear();
    }
}

/// What one pass leaves for the next. Losing it costs only a login and some repeated words.
#[derive(Default)]
struct Memory {
    cloud: Option<(Settings, Neutron)>,
    refusing: BTreeSet<String>,
    /// What is wrong with each node's routes. Empty while the cloud cannot be read, as that proves nothing.
    problems: BTreeMap<String, Vec<String>>,
    logged: BTreeSet<String>,
    /// The pod CIDRs outside ours that have had their event, by the node's UID.
    foreign: BTreeSet<(String, IpNet)>,
}

impl Term<'_> {
    async fn lead(mut self) {
        let inbox = self.runtime.store.subscribe();
        let (mut retries, key) = (Retries::default(), Key::default());
        let mut compared = None;
        loop {
            inbox.take();
            let nodes = self.nodes();
            if !retries.take_due().is_empty() || compared.as_ref() != Some(&nodes) {
                if self.pass(&nodes).await {
                    retries.succeeded(&key);
                } else {
                    retries.failed(&key);
                }
                retries.at(&key, Instant::now() + self.module.resync);
            }
            if self.module.mode == Mode::Manage && !self.report(&nodes).await {
                retries.failed(&key);
            }
            compared = Some(nodes);
            let node_changed = async {
                while !inbox.take().any::<views::Node>() {
                    inbox.changed().await;
                }
            };
            if tokio::time::timeout_at(retries.next().unwrap_or_else(Instant::now), node_changed).await.is_ok() {
                tokio::time::sleep(GATHER).await;
            }
        }
    }

    fn nodes(&self) -> Vec<Node> {
        let cluster = self.runtime.store.cluster.read();
        let nodes = cluster.nodes.iter().map(|(key, node)| Node {
            name: key.name.clone(),
            uid: node.uid.clone(),
            cidrs: node.pod_cidrs.clone(),
            addresses: [&node.internal_ips[..], &node.external_ips].concat(),
        });
        nodes.collect()
    }

    /// Returns whether nothing is left to retry.
    async fn pass(&mut self, nodes: &[Node]) -> bool {
        let began = Instant::now();
        self.memory.problems.clear();
        let complaints = self.reconcile(nodes).await.unwrap_or_else(|error| [format!("{error:#}")].into());
        for problem in complaints.difference(&self.memory.logged) {
            tracing::warn!(module = MODULE, problem, "cannot bring the cloud's routes up to date");
        }
        let success = complaints.is_empty();
        self.memory.logged = complaints;
        self.runtime.metrics.passed(began.elapsed());
        self.metrics.failing.set((!success).into());
        // The observer counts its own successes.
        if !success || self.module.mode == Mode::Manage {
            self.runtime.metrics.reconciled(MODULE, success);
        }
        success
    }

    /// Returns what went wrong.
    async fn reconcile(&mut self, nodes: &[Node]) -> Result<BTreeSet<String>> {
        // Read at each pass, so that a changed Secret needs no restart.
        let settings = block_in_place(|| self.module.source.load())?;
        let (Settings { router, .. }, neutron) = match &mut self.memory.cloud {
            Some(cloud) if cloud.0 == settings => &*cloud,
            other => {
                let neutron = block_in_place(|| Neutron::new(settings.account.clone(), self.metrics.requests.clone()))?;
                other.insert((settings, neutron))
            }
        };
        let cloud = writer::read(neutron, router).await?;
        let mut plan = plan::plan(nodes, &cloud, &self.module.pod_cidrs);
        if !self.runtime.store.cluster.read().nodes.undecodable.is_empty() {
            // What looks stale may belong to a node that we cannot read.
            plan.stale_routes.clear();
            plan.stale_pairs.clear();
        }

        let (changes, mut outcome, mut unrouted) = (plan.changes(), Outcome::default(), BTreeSet::new());
        if self.module.mode == Mode::Observe {
            self.observer.report(&Key::global(router), changes);
            unrouted.extend(plan.gaps.iter().map(|gap| gap.node.clone()));
        } else if !changes.is_empty() {
            self.runtime.leadership.confirm().await.map_err(anyhow::Error::msg).context("cannot confirm the Lease")?;
            outcome = Writer { neutron, router, features: cloud.features }.apply(&plan, &self.memory.refusing).await;
        }
        for (node, failure) in outcome.failures {
            plan.problems.entry(node).or_default().push(failure);
        }
        let mut complaints: BTreeSet<_> =
            outcome.leftovers.iter().map(|what| format!("cannot remove {what}")).collect();
        for (node, problems) in plan.problems.iter_mut().filter(|(_, problems)| !problems.is_empty()) {
            problems.sort();
            complaints.extend(problems.iter().map(|problem| format!("node {node}: {problem}")));
            unrouted.insert(node.clone());
        }
        self.metrics.count(plan.problems.len() - unrouted.len(), unrouted.len());
        (self.memory.problems, self.memory.refusing) = (plan.problems, outcome.refusing);
        Ok(complaints)
    }

    /// Returns whether every node's condition is up to date.
    async fn report(&mut self, nodes: &[Node]) -> bool {
        let (mut success, mut foreign) = (true, BTreeSet::new());
        for node in nodes {
            // Such a CIDR is no fault of the node's. A condition would taint every node over one wrong setting.
            for cidr in node.cidrs.iter().filter(|cidr| !plan::is_ours(**cidr, &self.module.pod_cidrs)) {
                let key = (node.uid.clone(), *cidr);
                if !self.memory.foreign.contains(&key) {
                    let message = format!("{cidr} gets no route; to give it one, widen modules.cloudRoutes.podCidrs");
                    status::warn(self.runtime, node, "PodCIDRNotManaged", message).await;
                }
                foreign.insert(key);
            }
            if let Some(problems) = self.memory.problems.get(&node.name)
                && let Err(error) = status::report(self.runtime, node, problems).await
            {
                tracing::warn!(module = MODULE, node = node.name, error, "cannot set the node's condition");
                success = false;
            }
        }
        self.memory.foreign = foreign;
        success
    }
}
