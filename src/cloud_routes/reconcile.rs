//! The step.
//!
//! ```text
//! a node's CIDRs or addresses ─┐
//! the resync period ───────────┼─> read the cloud ─> plan ─> apply ─> nodes' conditions
//! a retry ─────────────────────┘
//! ```
//!
//! Each pass covers every node, so its reads do not grow with the number of changes, and its routes go in one call.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ipnet::IpNet;
use k8s_openapi::jiff::Timestamp;

use super::{
    condition,
    openstack::{self, Features},
    plan::{self, Cloud, Node, Outcome, Plan},
};
use crate::{
    api::{Cluster, Event, Key, Notice, WriteError, views},
    runtime::step::{Backoff, Counts, Finished, Mode, Observed, Reconciler, Time, Write},
};

/// Nodes come in groups. Waiting this long after the first lets them share a pass.
const GATHER: Duration = Duration::from_secs(1);

pub enum CloudRequest {
    Read,
    /// `refusing` holds the ports that did not take their pairs last time.
    Apply {
        plan: Plan,
        features: Features,
        refusing: BTreeSet<String>,
    },
}

pub enum CloudReply {
    /// The router's ID, and what the cloud has.
    Read(String, Cloud),
    Applied(Plan, Outcome),
    Failed(CloudError),
}

#[derive(Debug, thiserror::Error)]
pub enum CloudError {
    #[error("{0:#}")]
    Settings(anyhow::Error),
    #[error(transparent)]
    Cloud(#[from] openstack::Error),
    #[error("cannot confirm the Lease: {0}")]
    Unconfirmed(String),
}

pub struct CloudRoutesReconciler {
    mode: Mode,
    pod_cidrs: Vec<IpNet>,
    resync: Duration,
    /// The nodes as the last pass took them.
    compared: Vec<Node>,
    is_passing: bool,
    next_pass: Time,
    /// When to look at the nodes that have changed.
    next_look: Option<Time>,
    retries: Backoff,
    refusing: BTreeSet<String>,
    /// What is wrong with each node's routes. Empty while the cloud cannot be read, as that proves nothing.
    problems: BTreeMap<String, Vec<String>>,
    /// What went wrong in the last pass.
    complaints: BTreeSet<String>,
    /// The pod CIDRs outside ours that have had their event, by the node's UID.
    foreign: BTreeSet<(String, IpNet)>,
    /// The nodes whose condition is being written, each with the event that follows it.
    reporting: BTreeMap<Key, Option<Event>>,
    /// How many nodes are routed, and how many are not.
    node_counts: Option<(usize, usize)>,
    counts: Counts,
}

type Writes = Vec<Write<CloudRequest>>;

fn nodes(cluster: &Cluster) -> Vec<Node> {
    let nodes = cluster.nodes.iter().map(|(key, node)| Node {
        name: key.name.clone(),
        uid: node.uid.clone(),
        cidrs: node.pod_cidrs.clone(),
        addresses: [&node.internal_ips[..], &node.external_ips].concat(),
    });
    nodes.collect()
}

impl CloudRoutesReconciler {
    pub fn new(pod_cidrs: Vec<IpNet>, resync: Duration, mode: Mode, seed: u64) -> Self {
        Self {
            mode,
            pod_cidrs,
            resync,
            compared: Vec::new(),
            is_passing: false,
            next_pass: Time::default(),
            next_look: None,
            retries: Backoff::new(seed),
            refusing: BTreeSet::new(),
            problems: BTreeMap::new(),
            complaints: BTreeSet::new(),
            foreign: BTreeSet::new(),
            reporting: BTreeMap::new(),
            node_counts: None,
            counts: Counts::default(),
        }
    }

    pub fn is_failing(&self) -> bool {
        !self.complaints.is_empty()
    }

    pub fn node_counts(&self) -> Option<(usize, usize)> {
        self.node_counts
    }

    /// Returns the pass's complaints once it is over.
    fn advance(&mut self, reply: CloudReply, cluster: &Cluster, writes: &mut Writes) -> Option<BTreeSet<String>> {
        match reply {
            CloudReply::Read(router, cloud) => {
                let mut plan = plan::plan(&self.compared, &cloud, &self.pod_cidrs);
                if !cluster.nodes.undecodable.is_empty() {
                    // What looks stale may belong to a node that we cannot read.
                    plan.stale_routes.clear();
                    plan.stale_pairs.clear();
                }
                let changes = plan.changes();
                if self.mode == Mode::Observe {
                    writes.push(Write::Preview(Key::global(router), changes));
                } else if !changes.is_empty() {
                    let (features, refusing) = (cloud.features, self.refusing.clone());
                    writes.push(Write::Backend(CloudRequest::Apply { plan, features, refusing }));
                    return None;
                }
                Some(self.record(plan, Outcome::default()))
            }
            CloudReply::Applied(plan, outcome) => Some(self.record(plan, outcome)),
            CloudReply::Failed(error) => {
                self.problems.clear();
                Some([error.to_string()].into())
            }
        }
    }

    fn record(&mut self, mut plan: Plan, outcome: Outcome) -> BTreeSet<String> {
        let held_back = plan.gaps.iter().filter(|_| self.mode == Mode::Observe);
        let mut unrouted: BTreeSet<String> = held_back.map(|gap| gap.node.clone()).collect();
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
        self.node_counts = Some((plan.problems.len() - unrouted.len(), unrouted.len()));
        (self.problems, self.refusing) = (plan.problems, outcome.refusing);
        complaints
    }

    fn end_pass(&mut self, complaints: BTreeSet<String>, now: Time) {
        for problem in complaints.difference(&self.complaints) {
            tracing::warn!(problem, "cannot bring the cloud's routes up to date");
        }
        (self.complaints, self.is_passing, self.next_pass) = (complaints, false, now + self.resync);
        self.counts.reconciled(!self.is_failing());
        let key = Key::default();
        if self.is_failing() { self.retries.failed(&key, now) } else { self.retries.succeeded(&key) }
    }

    fn report(&mut self, cluster: &Cluster, date: Timestamp, writes: &mut Writes) {
        let mut foreign = BTreeSet::new();
        for node in self.compared.iter().filter(|_| self.mode == Mode::Manage) {
            let key = Key::global(&node.name);
            let event = |reason, message| Notice::warning(reason, message).about::<views::Node>(&key, &node.uid);
            // Such a CIDR is no fault of the node's. A condition would taint every node over one wrong setting.
            for cidr in node.cidrs.iter().filter(|cidr| !plan::is_ours(**cidr, &self.pod_cidrs)) {
                if !self.foreign.contains(&(node.uid.clone(), *cidr)) {
                    let message = format!("{cidr} gets no route; to give it one, widen modules.cloudRoutes.podCidrs");
                    writes.push(Write::Event(event("PodCIDRNotManaged", message)));
                }
                foreign.insert((node.uid.clone(), *cidr));
            }
            let present = cluster.nodes.get(&key).filter(|present| present.uid == node.uid);
            if let Some((present, problems)) = present.zip(self.problems.get(&node.name))
                && let Some(write) = condition::write(&key, present, problems, date)
                && !self.reporting.contains_key(&key)
            {
                let failure = (!problems.is_empty()).then(|| event("FailedToCreateRoute", problems.join("; ")));
                self.reporting.insert(key.clone(), failure);
                writes.push(Write::Api(key, write));
            }
        }
        self.foreign = foreign;
    }
}

impl Reconciler for CloudRoutesReconciler {
    type View<'a> = ();
    type Request = CloudRequest;
    type Reply = CloudReply;

    fn step(&mut self, seen: Observed<(), CloudReply>, now: Time) -> (Writes, Option<Time>) {
        let Observed { cluster, changes, results, date, .. } = seen;
        let (mut writes, mut must_report) = (Vec::new(), false);
        for finished in results {
            match finished {
                Finished::Api(key, _, result) => {
                    writes.extend(self.reporting.remove(&key).flatten().filter(|_| result.is_ok()).map(Write::Event));
                    if result.is_err_and(|error| error != WriteError::Outdated)
                        && !self.retries.is_waiting(&Key::default())
                    {
                        self.retries.failed(&Key::default(), now + GATHER);
                    }
                }
                Finished::Backend(reply) => {
                    if let Some(complaints) = self.advance(reply, cluster, &mut writes) {
                        self.end_pass(complaints, now);
                        must_report = true;
                    }
                }
            }
        }
        if changes.any::<views::Node>() {
            self.next_look.get_or_insert(now + GATHER);
        }
        if self.is_passing {
            return (writes, None);
        }
        let must_look = self.next_look.take_if(|at| *at <= now).is_some();
        let is_due = !self.retries.take_due(now).is_empty() || now >= self.next_pass;
        let is_outdated = must_look && nodes(cluster) != self.compared;
        if must_report || must_look && !is_outdated {
            self.report(cluster, date, &mut writes);
        }
        if is_due || is_outdated {
            (self.compared, self.is_passing) = (nodes(cluster), true);
            writes.push(Write::Backend(CloudRequest::Read));
            return (writes, None);
        }
        (writes, [self.next_look, self.retries.next_due(), Some(self.next_pass)].into_iter().flatten().min())
    }

    fn take_counts(&mut self) -> Counts {
        std::mem::take(&mut self.counts)
    }
}
