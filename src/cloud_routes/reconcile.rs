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
    Routes, condition,
    openstack::{self, Features},
    plan::{self, Cloud, Node, Outcome, Plan},
};
use crate::{
    api::{Cluster, Event, Key, Notice, WriteError, views},
    runtime::step::{Backoff, Counts, Finished, Goal, Mode, Observed, Reconciler, Rivals, Time, Write},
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
    Read { router: String, cloud: Cloud, recorded: Routes },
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
    #[error("cannot use the ConfigMap {0}, which lists Postern's routes: {1}")]
    Record(Key, String),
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
    /// The nodes whose condition is being written, each with what it is to say and the event that follows it.
    reporting: BTreeMap<Key, (Goal, Option<Event>)>,
    /// By pod CIDR for routes and pairs, and by node for conditions.
    rivals: Rivals,
    /// The keys of `rivals` that have had their event.
    contested: BTreeSet<Key>,
    /// How many nodes are routed, and how many are not.
    node_counts: Option<(usize, usize)>,
    counts: Counts,
}

type Writes = Vec<Write<CloudRequest>>;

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
            rivals: Rivals::default(),
            contested: BTreeSet::new(),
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
    fn advance(
        &mut self,
        reply: CloudReply,
        cluster: &Cluster,
        now: Time,
        writes: &mut Writes,
    ) -> Option<BTreeSet<String>> {
        match reply {
            CloudReply::Read { router, cloud, recorded } => {
                let mut plan = plan::plan(&self.compared, &cloud, &recorded, &self.pod_cidrs);
                if !cluster.nodes.undecodable.is_empty() {
                    // What looks stale may belong to a node that we cannot read.
                    plan.stale_routes.clear();
                    plan.stale_pairs.clear();
                }
                self.yield_to_rivals(&mut plan, now, writes);
                let changes = plan.changes();
                if self.mode == Mode::Observe {
                    writes.push(Write::Preview(Key::global(router), changes));
                } else if !changes.is_empty() || plan.record.is_some() {
                    let (features, refusing) = (cloud.features, self.refusing.clone());
                    writes.push(Write::Backend(CloudRequest::Apply { plan, features, refusing }));
                    return None;
                }
                Some(self.record(plan, Outcome::default()))
            }
            CloudReply::Applied(plan, outcome) => {
                for (cidr, write) in plan.writes().into_iter().filter(|_| outcome.leftovers.is_empty()) {
                    let holder = self.holder(cidr);
                    if !outcome.failures.iter().any(|(node, _)| holder.is_some_and(|it| it.name == *node)) {
                        self.rivals.wrote(&Key::global(cidr.to_string()), &Goal::new(&holder), write, now);
                    }
                }
                Some(self.record(plan, outcome))
            }
            CloudReply::Failed(error) => {
                self.problems.clear();
                Some([error.to_string()].into())
            }
        }
    }

    fn holder(&self, cidr: IpNet) -> Option<&Node> {
        self.compared.iter().find(|node| node.cidrs.contains(&cidr))
    }

    fn yield_to_rivals(&mut self, plan: &mut Plan, now: Time, writes: &mut Writes) {
        // A CIDR that needs no write is no longer contested.
        let mut planned: BTreeMap<IpNet, Vec<String>> =
            self.contested.iter().filter_map(|key| Some((key.name.parse().ok()?, Vec::new()))).collect();
        for (cidr, write) in plan.writes() {
            planned.entry(cidr).or_default().push(write);
        }
        for (cidr, words) in planned {
            let (key, holder) = (Key::global(cidr.to_string()), self.holder(cidr).cloned());
            let withheld = self.rivals.withhold(&key, &Goal::new(&holder), words, now);
            if let Some((notice, _)) = &withheld {
                plan.withhold(cidr, &notice.message);
            }
            writes.extend(self.announce(key, holder.as_ref(), withheld));
        }
    }

    /// The event for a key whose writes have just come to be withheld.
    fn announce(
        &mut self,
        key: Key,
        node: Option<&Node>,
        withheld: Option<(Notice, Time)>,
    ) -> Option<Write<CloudRequest>> {
        let Some((notice, _)) = withheld else {
            self.contested.remove(&key);
            return None;
        };
        let node = self.contested.insert(key).then_some(node).flatten()?;
        Some(Write::Event(notice.about::<views::Node>(&Key::global(&node.name), &node.uid)))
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

    fn report(&mut self, cluster: &Cluster, (date, now): (Timestamp, Time), writes: &mut Writes) {
        let mut foreign = BTreeSet::new();
        for node in &if self.mode == Mode::Manage { self.compared.clone() } else { Vec::new() } {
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
            let Some((present, problems)) = present.zip(self.problems.get(&node.name)) else { continue };
            let (goal, write) = (Goal::new(&(&node.uid, problems)), condition::write(&key, present, problems, date));
            let failure = (!problems.is_empty()).then(|| event("FailedToCreateRoute", problems.join("; ")));
            let withheld = self.rivals.withhold(&key, &goal, write.iter().map(ToString::to_string), now);
            if let Some(write) = write.filter(|_| withheld.is_none() && !self.reporting.contains_key(&key)) {
                self.reporting.insert(key.clone(), (goal, failure));
                writes.push(Write::Api(key.clone(), write));
            }
            writes.extend(self.announce(key, Some(node), withheld));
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
                Finished::Api(key, write, result) => {
                    if let Some((goal, event)) = self.reporting.remove(&key).filter(|_| result.is_ok()) {
                        self.rivals.wrote(&key, &goal, write.to_string(), now);
                        writes.extend(event.map(Write::Event));
                    }
                    if result.is_err_and(|error| error != WriteError::Outdated)
                        && !self.retries.is_waiting(&Key::default())
                    {
                        self.retries.failed(&Key::default(), now + GATHER);
                    }
                }
                Finished::Backend(reply) => {
                    if let Some(complaints) = self.advance(reply, cluster, now, &mut writes) {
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
        let is_outdated = must_look && Node::all(cluster) != self.compared;
        if must_report || must_look && !is_outdated {
            self.report(cluster, (date, now), &mut writes);
        }
        self.counts.contested = self.rivals.count(now);
        if is_due || is_outdated {
            (self.compared, self.is_passing) = (Node::all(cluster), true);
            writes.push(Write::Backend(CloudRequest::Read));
            return (writes, None);
        }
        (writes, [self.next_look, self.retries.next_due(), Some(self.next_pass)].into_iter().flatten().min())
    }

    fn take_counts(&mut self) -> Counts {
        let contested = self.counts.contested;
        std::mem::replace(&mut self.counts, Counts { contested, ..Counts::default() })
    }
}
