//! One gateway's writes to the API server: which are due, and what is remembered of the last.

use std::{collections::BTreeMap, time::Duration};

use super::{address_requests::AddressRequests, hold_configuration::Holding, inputs::Inputs};
use crate::{
    api::{
        ApiWrite, Notice, Verb, View, WriteError, WriteResult,
        gateway::{FINALIZER, status::Status, v2::Gateway},
        views::Deployment,
    },
    egress::{
        admit,
        assign::stranded,
        problem::{Problem, Reason},
        render::{
            GatewayWrite, Generations, OvnResult, Plan, StatusBuilder, WorkloadBuilder, deletions, obstructing_pod,
            paused_status, pod_writes,
        },
        resolve::{Lifecycle, ResolvedGateway},
    },
    runtime::step::Time,
};

/// The least time between statuses that differ only in the count of selected pods.
const COUNT_INTERVAL: Duration = Duration::from_secs(1);
/// Some failures of a pod, such as the CNI's, show only in events. They are read this often while a pod is stuck.
const STUCK_INTERVAL: Duration = Duration::from_secs(5);
/// What a kubelet is given to turn a pod's annotation into the agent's file. The agent has no way to confirm it.
const DELIVERY: Duration = Duration::from_secs(2);
/// How often a replica on a NotReady node is looked at while the gateway has no other.
const STRANDED_INTERVAL: Duration = Duration::from_millis(500);

/// A replica of an older release answers the webhook without writing the selectors out, so it is asked again.
const MIGRATION_INTERVAL: Duration = Duration::from_secs(30);

/// What the other parts of the step know of a gateway.
#[derive(Default)]
pub struct Facts {
    pub rows: OvnResult,
    pub has_dead_chassis: bool,
    pub holding: Holding,
}

/// What to do for a gateway now.
#[derive(Default)]
pub struct Due {
    pub writes: Vec<GatewayWrite>,
    /// The UIDs of pods whose events to read.
    pub stuck: Vec<String>,
    /// Whether it matters to know that a chassis is dead.
    pub wants_probe: bool,
    pub look_again: Option<Time>,
}

impl Due {
    fn look_again_at(&mut self, time: Option<Time>) {
        self.look_again = self.look_again.into_iter().chain(time).min();
    }
}

#[derive(Default)]
pub struct WriteState {
    /// Whether the workload was found as wanted, and nothing that it follows from has changed since.
    pub is_workload_current: bool,
    /// Why the finalizer or the workload could not be written.
    pub failure: Option<Problem>,
    pub warnings: BTreeMap<String, String>,
    /// To publish once the write of the gateway that is under way has succeeded.
    pub notices: Vec<Notice>,
    /// Those of this leader's own applies, which the status may not have yet.
    generations: Option<Generations>,
    status_written: Option<Time>,
    inspect_at: Option<Time>,
    /// When the agents can be taken to have their latest settings.
    delivered_at: Option<Time>,
    address_requests: AddressRequests,
    migrate_at: Option<Time>,
}

impl WriteState {
    /// `may_retry` is false while the write that `failure` is about must wait. Reporting a failure wakes the gateway.
    pub fn due(&mut self, plan: &Plan, gateway: &Gateway, facts: &Facts, may_retry: bool, inputs: &Inputs) -> Due {
        let mut due = Due::default();
        let Some(resolved) = plan.gateway.as_deref() else { return due };
        // Not even a pause keeps an address that has been withdrawn.
        let accepted = resolved.accepted.as_ref().map(|accepted| (&*accepted.spec, accepted.approval));
        let is_withdrawn =
            resolved.withdrawn.is_some() || admit::has_withdrawn_replica(gateway, accepted, inputs.cluster);
        self.is_workload_current &= !is_withdrawn;
        if is_withdrawn || resolved.hands_over() {
            due.writes.extend(resolved.deployments(inputs.cluster).filter_map(|it| GatewayWrite::scale(it, 0)));
        }
        let mut finalizers = gateway.metadata.finalizers.clone().unwrap_or_default();
        match (plan.lifecycle(), finalizers.iter().any(|finalizer| finalizer == FINALIZER)) {
            (Lifecycle::Paused, _) => {
                due.writes.extend(paused_status(gateway, resolved, &inputs.date_text()));
                if let Some(GatewayWrite::Status { notices, .. }) = due.writes.last_mut() {
                    self.notices = std::mem::take(notices);
                }
                return due;
            }
            (Lifecycle::Terminating | Lifecycle::Deleting, false) => return due,
            (Lifecycle::Deleting, true) if facts.rows.is_committed() => {
                due.writes = deletions(resolved, inputs.cluster);
                // Its Vips go once its pods have, and nobody would delete them after an uninstall.
                if due.writes.is_empty() && inputs.index.vips.of(&plan.key, inputs.cluster).next().is_none() {
                    finalizers.retain(|finalizer| finalizer != FINALIZER);
                    self.notices = vec![Notice::normal("DeleteSuccess", "the gateway's rows have left OVN")];
                    due.writes.push(GatewayWrite::Finalizers(finalizers));
                    return due;
                }
                // Otherwise the status is to say why they fail.
                if self.failure.is_none() {
                    return due;
                }
            }
            (Lifecycle::Active, false) => {
                due.writes.push(GatewayWrite::Finalizers([finalizers, vec![FINALIZER.into()]].concat()));
            }
            (_, true) => {}
        }
        let generations = *self.generations.get_or_insert_with(|| Generations::stored(gateway));
        if let Some(workload) = WorkloadBuilder::new(resolved, inputs.index, inputs.cluster)
            .filter(|_| !self.is_workload_current && !is_withdrawn)
        {
            let applies = workload.writes(inputs.cluster, generations);
            self.is_workload_current = applies.is_empty();
            due.writes.extend(applies);
        }
        self.failure.take_if(|_| due.writes.is_empty());
        due.writes.retain(|_| may_retry || self.failure.is_none());
        // Its version is unknown after that, so the status waits for the watch.
        let changes_gateway = due.writes.iter().any(|write| matches!(write, GatewayWrite::Finalizers(_)));

        self.for_pods(plan, facts, inputs, &mut due);
        let is_decided =
            !matches!(facts.rows, OvnResult::Pending | OvnResult::Committed) && facts.holding != Holding::Pending;
        if !changes_gateway && is_decided {
            self.for_status((plan, resolved, gateway), facts, inputs, &mut due);
        }
        // The webhook judges this edit by Postern's own rights, so the author's must be in the status first.
        let is_recorded = gateway.status.as_ref().is_some_and(Status::records_approval);
        if plan.lifecycle() == Lifecycle::Active && gateway.spec.lacks_namespace_selector() && is_recorded {
            if due.writes.is_empty() && self.migrate_at.is_none_or(|at| at <= inputs.now) {
                due.writes.push(GatewayWrite::MigrateSelectors { uid: resolved.version.uid.clone() });
                self.migrate_at = Some(inputs.now + MIGRATION_INTERVAL);
            }
            due.look_again_at(self.migrate_at.filter(|at| *at > inputs.now));
        }
        due
    }

    fn for_pods(&mut self, plan: &Plan, facts: &Facts, inputs: &Inputs, due: &mut Due) {
        let Inputs { index, cluster, now, .. } = *inputs;
        due.writes.extend(pod_writes(plan, index, &facts.rows));
        let is_material = |write: &GatewayWrite| matches!(write, GatewayWrite::Settings { material: true, .. });
        let is_kubelet_silent =
            plan.replicas.iter().any(|it| it.carries() && index.topology.unready_nodes.contains(&it.pod.node));
        if due.writes.iter().any(is_material) || is_kubelet_silent && self.delivered_at.is_some() {
            self.delivered_at = Some(now + DELIVERY);
        }
        self.delivered_at.take_if(|at| *at <= now);

        due.writes.extend(obstructing_pod(plan).filter(|_| self.failure.is_none()));
        due.writes.extend(self.address_requests.take_due(plan, now));
        let stranded = if plan.active_traffic().is_some() {
            stranded(&plan.replicas, cluster, &index.topology)
        } else {
            Vec::new()
        };
        due.wants_probe = !stranded.is_empty() && !facts.has_dead_chassis;
        due.look_again_at(due.wants_probe.then(|| now + STRANDED_INTERVAL));
        for replica in stranded.into_iter().filter(|_| facts.has_dead_chassis) {
            due.writes.push(GatewayWrite::Replace { pod: replica.key.clone(), uid: replica.pod.uid.clone() });
        }

        let pods = plan.replicas.iter().map(|replica| &replica.pod);
        let stuck: Vec<String> = pods
            .filter(|pod| !pod.ready && !pod.terminating && pod.trouble.is_none())
            .map(|pod| pod.uid.clone())
            .collect();
        self.warnings.retain(|uid, _| stuck.contains(uid));
        let is_time = self.inspect_at.take_if(|at| *at <= now || stuck.is_empty()).is_some();
        if !stuck.is_empty() {
            self.inspect_at.get_or_insert(now + STUCK_INTERVAL);
        }
        due.stuck = if is_time { stuck } else { Vec::new() };
        for time in [self.inspect_at, self.delivered_at, self.address_requests.next_due()] {
            due.look_again_at(time);
        }
    }

    fn for_status(
        &mut self,
        (plan, resolved, gateway): (&Plan, &ResolvedGateway, &Gateway),
        facts: &Facts,
        inputs: &Inputs,
        due: &mut Due,
    ) {
        let builder = StatusBuilder {
            index: inputs.index,
            cluster: inputs.cluster,
            generations: self.generations.unwrap_or_default(),
            is_workload_current: self.is_workload_current,
            are_agents_current: self.delivered_at.is_none(),
            failure: self.failure.as_ref(),
            warnings: &self.warnings,
            gateway,
            resolved,
            plan,
            rows: &facts.rows,
            not_held: if let Holding::Failed(cause) = &facts.holding { Some(cause) } else { None },
        };
        let Some(mut write) = builder.write(&inputs.date_text()) else { return };
        if let GatewayWrite::Status { minor, notices, .. } = &mut write {
            let earliest =
                self.status_written.map(|last| last + COUNT_INTERVAL).filter(|it| *minor && *it > inputs.now);
            if earliest.is_some() {
                return due.look_again_at(earliest);
            }
            (self.notices, self.status_written) = (std::mem::take(notices), Some(inputs.now));
        }
        due.writes.push(write);
    }

    /// Takes a write's result. Returns whether the gateway needs another look that no watch will prompt.
    pub fn finish(&mut self, write: &ApiWrite, result: &WriteResult, inputs: &Inputs) -> bool {
        let reason = match write.verb {
            Verb::Apply | Verb::ApplyUnlessForeign | Verb::Scale | Verb::Delete => Reason::ReconcileWorkloadFailed,
            Verb::Finalizers if self.notices.is_empty() => Reason::AddFinalizerFailed,
            _ => {
                // The kubelet's time starts when the annotation is stored.
                self.delivered_at =
                    self.delivered_at.map(|at| if write.verb == Verb::Patch { inputs.now + DELIVERY } else { at });
                return false;
            }
        };
        match result {
            Ok(Some(generation)) if matches!(write.verb, Verb::Apply | Verb::ApplyUnlessForeign) => {
                let Generations { deployment, budget } = self.generations.get_or_insert_default();
                let (applied, cached) = if write.kind == Deployment::KIND {
                    (deployment, inputs.cluster.deployments.get(&write.key).map(|it| it.metadata.generation))
                } else {
                    (budget, inputs.cluster.budgets.get(&write.key).map(|it| it.metadata.generation))
                };
                std::mem::replace(applied, *generation) != *generation && cached == Some(*generation)
            }
            Ok(_) | Err(WriteError::Outdated) => false,
            // The Deployment's failure says more than the budget's, which usually has the same cause.
            Err(_) if write.kind != Deployment::KIND && self.failure.is_some() => false,
            Err(cause) => {
                let failure = Some(reason.because(format!("cannot {write}: {cause}")));
                std::mem::replace(&mut self.failure, failure) != self.failure
            }
        }
    }
}
