//! A gateway's status.

mod bgp;
mod outcomes;
mod traffic;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{
    GatewayWrite, Generations, OvnResult, Plan,
    conditions::{
        AGENT_CURRENT, BGP_ESTABLISHED, PROBED, READY, SHADOWED, SOURCES_ALLOWED, SOURCES_RESOLVED, condition, notices,
        paused,
    },
};
use crate::{
    api::{
        Cluster, View,
        gateway::{
            status::{Columns, LastApplied, Member, Phase, Status, Workload},
            v2::Gateway,
        },
        views::Deployment,
    },
    egress::{
        assign::Replica,
        index::ClusterIndex,
        names,
        problem::{Problem, Reason},
        resolve::ResolvedGateway,
    },
};

pub struct StatusBuilder<'a> {
    pub index: &'a ClusterIndex,
    pub cluster: &'a Cluster,
    pub gateway: &'a Gateway,
    pub resolved: &'a ResolvedGateway,
    pub plan: &'a Plan,
    pub rows: &'a OvnResult,
    pub generations: Generations,
    /// Whether the Deployment is as the spec asks.
    pub is_workload_current: bool,
    /// Whether the agents have their latest settings.
    pub are_agents_current: bool,
    /// Why the finalizer or the workload could not be written.
    pub failure: Option<&'a Problem>,
    /// Why its new pods are not held.
    pub not_held: Option<&'a str>,
    /// The latest warning event of pods that are slow to start, by their UID.
    pub warnings: &'a BTreeMap<String, String>,
}

/// The one write that a paused gateway gets. Nothing keeps `Ready` true any more, so it must not go on saying so.
/// A status of format 1 would go on approving whatever is written, so it gets the present spec's hash.
pub fn paused_status(gateway: &Gateway, resolved: &ResolvedGateway, now: &str) -> Option<GatewayWrite> {
    let old = gateway.status.as_ref()?;
    let is_recorded = old.records_approval();
    let mut status = paused(old, now).or_else(|| (!is_recorded).then(|| old.clone()))?;
    if !is_recorded {
        record_latest(&mut status.last_applied, resolved, now);
    }
    Some(GatewayWrite::Status { notices: notices(&status, old), status: Box::new(status), minor: false })
}

fn record_latest(last: &mut LastApplied, resolved: &ResolvedGateway, now: &str) {
    if last.latest_hash != resolved.approval.1 {
        last.latest_time = now.into();
    }
    (last.latest_approval, last.latest_hash) = resolved.approval.clone();
}

impl StatusBuilder<'_> {
    /// `now` is the time for conditions that change.
    pub fn write(&self, now: &str) -> Option<GatewayWrite> {
        let blank = Status::default();
        let old = self.gateway.status.as_ref().unwrap_or(&blank);
        let status = self.status(old, now);
        if status == *old {
            return None;
        }
        let notices = notices(&status, old);
        let minor = Status { selected_pods: old.selected_pods, ..status.clone() } == *old;
        Some(GatewayWrite::Status { status: Box::new(status), notices, minor })
    }

    fn status(&self, old: &Status, now: &str) -> Status {
        let generation = self.gateway.metadata.generation.unwrap_or_default();
        let ready = self.ready();
        let mut status = Status {
            observed_generation: generation,
            phase: match &ready {
                Ok(_) | Err(Problem { reason: Reason::ScaledToZero, .. }) => Phase::Completed,
                Err(_) if self.validated().and(self.init()).is_ok() => Phase::Processing,
                Err(_) => Phase::Pending,
            },
            ready: ready.is_ok(),
            replicas: self.staying().count().try_into().unwrap_or(i32::MAX),
            label_selector: self.label_selector(),
            workload: self.reported_deployment().map(|deployment| self.workload(deployment)).unwrap_or_default(),
            ..old.clone()
        };
        status.last_applied.deployment_generation = self.generations.deployment;
        status.last_applied.budget_generation = self.generations.budget;
        record_latest(&mut status.last_applied, self.resolved, now);
        let follows_spec = self.plan.active_traffic().is_some();
        if let Some(accepted) = self.resolved.accepted.as_ref().filter(|_| follows_spec && self.rows.is_committed()) {
            let band = self.index.overlaps.band(&self.plan.key).try_into().unwrap_or(i32::MAX);
            status.last_applied = LastApplied {
                spec: accepted.text.clone(),
                spec_hash: accepted.hash.clone(),
                band,
                approval: accepted.approval,
                ..status.last_applied
            };
        }
        // Until the nodes have the rows, they still do what the old status says.
        if follows_spec && *self.rows == OvnResult::Applied {
            let routed = self.validated().err().is_none_or(|problem| problem.reason != Reason::TooManyOverlaps);
            status.members = self.plan.replicas.iter().map(|replica| self.member(replica, routed)).collect();
            let serving = || status.members.iter().filter(|member| member.serving);
            status.internal_ips = serving().map(|member| member.internal_ips.join(",")).collect();
            status.external_ips = serving().map(|member| member.external_ips.join(",")).collect();
            status.egress_ips = status.members.iter().flat_map(|member| member.egress_ips.clone()).collect();
            status.selected_pods = self.index.selected.of(&self.plan.key).count().try_into().unwrap_or(i64::MAX);
            status.served = self.plan.served;
        }
        let outcomes = [
            ("Validated", self.validated()),
            ("Init", self.init()),
            (SOURCES_RESOLVED, self.sources()),
            (SOURCES_ALLOWED, self.sources_allowed()),
            (SHADOWED, self.shadowing()),
            (READY, ready),
        ];
        let outcomes = outcomes.into_iter().chain(self.agent_refusal().map(|problem| (AGENT_CURRENT, Err(problem))));
        let outcomes = outcomes.chain(self.probed().map(|outcome| (PROBED, outcome)));
        let outcomes = outcomes.chain(self.bgp_established().map(|outcome| (BGP_ESTABLISHED, outcome)));
        status.conditions = outcomes.map(|(kind, outcome)| condition(kind, outcome, generation, old, now)).collect();
        Status { columns: Columns::of(&status), ..status }
    }

    /// The previous one for as long as it has pods, since only the status says that there is one.
    fn reported_deployment(&self) -> Option<&Deployment> {
        self.resolved.previous_deployment(self.cluster).or_else(|| self.resolved.deployment(self.cluster))
    }

    fn label_selector(&self) -> String {
        let has = |name| self.reported_deployment().is_none_or(|it| it.metadata.labels.get(name).is_some());
        let labels = names::pod_labels(&self.plan.key).into_iter().filter(|(name, _)| has(name));
        labels.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(",")
    }

    fn staying(&self) -> impl Iterator<Item = &Replica> {
        self.plan.replicas.iter().filter(|replica| !replica.pod.terminating)
    }

    fn member(&self, replica: &Replica, routed: bool) -> Member {
        let text = |addresses: &[IpAddr]| addresses.iter().map(ToString::to_string).collect();
        Member {
            pod: replica.key.name.clone(),
            namespace: replica.key.namespace.clone(),
            node: replica.pod.node.clone(),
            internal_ips: text(&replica.internal),
            external_ips: text(&replica.external),
            egress_ips: text(&replica.held),
            bfd: replica.session(self.resolved.traffic.as_ref().is_ok_and(|traffic| traffic.bfd.is_some())),
            serving: routed && replica.carries(),
            bgp: Self::bgp_sessions(replica),
        }
    }

    fn workload(&self, deployment: &Deployment) -> Workload {
        let nodes: BTreeSet<&String> = self.staying().map(|replica| &replica.pod.node).collect();
        Workload {
            api_version: Deployment::KIND.api_version(),
            kind: Deployment::KIND.name.into(),
            namespace: deployment.metadata.namespace.clone(),
            name: deployment.metadata.name.clone(),
            nodes: nodes.into_iter().filter(|node| !node.is_empty()).cloned().collect(),
        }
    }
}
