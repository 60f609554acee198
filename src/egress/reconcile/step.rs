//! The `egress` module's step.

use k8s_openapi::jiff::Timestamp;

use super::{
    EgressReply, EgressRequest,
    agent_dry_runs::AgentDryRuns,
    agent_reports::AgentReports,
    api_queue::{ApiAction, ApiQueue},
    coupling::Cause,
    held_pods::HeldPods,
    hold_configuration::{HoldAction, HoldConfiguration},
    inputs::Inputs,
    namespace_labels::NamespaceLabels,
    ovn_queue::OvnQueue,
    pod_timers::UnreadyPods,
    pool_statuses::PoolStatuses,
    removals::Removals,
    reservations::Reservations,
    session_timers::DownSessions,
    write_state::{Facts, WriteState},
};
use crate::{
    api::{
        Changes, Cluster, Key, Verb, View,
        egress_pool::EgressPool,
        gateway::{REPORT, v2::Gateway},
        views::{MutatingWebhooks, Namespace, Pod, Vip},
    },
    egress::{
        index::{Affected, ClusterIndex, Effect},
        resolve::Config,
    },
    ovn::{Northbound, Transaction},
    runtime::step::{Access, Counts, Finished, Mode, Observed, OvnSeen, OvnSession, Reconciler, Time, Timers, Write},
};

/// Gateways in one transaction. It keeps ovsdb-server busy for milliseconds, so a Raft cluster never misses a heartbeat.
const BATCH: usize = 32;

pub struct EgressReconciler {
    mode: Mode,
    has_started: bool,
    index: ClusterIndex,
    unready: UnreadyPods,
    down: DownSessions,
    /// When a gateway's next hops may change with time alone.
    graces: Timers,
    writers: Writers,
}

/// Each decides when one kind of write is made.
struct Writers {
    session: OvnSession,
    ovn: OvnQueue,
    api: ApiQueue,
    held: HeldPods,
    webhooks: HoldConfiguration,
    dry_runs: AgentDryRuns,
    removals: Removals,
    pools: PoolStatuses,
    labels: NamespaceLabels,
    reservations: Reservations,
    reports: AgentReports,
}

impl EgressReconciler {
    /// `seed` is for jitter.
    pub fn new(config: Config, mode: Mode, seed: u64) -> Self {
        Self::with_batch(config, mode, seed, BATCH)
    }

    /// With a small `batch`, a few gateways meet all that thousands would.
    pub fn with_batch(config: Config, mode: Mode, seed: u64, batch: usize) -> Self {
        let mut index = ClusterIndex::new(config);
        index.upgrades.makes_dry_runs = mode == Mode::Manage;
        let writers = Writers {
            session: OvnSession::new(mode),
            ovn: OvnQueue::new(batch, seed),
            api: ApiQueue::new(seed),
            held: HeldPods::new(seed),
            webhooks: HoldConfiguration::default(),
            dry_runs: AgentDryRuns::default(),
            removals: Removals::new(seed),
            pools: PoolStatuses::default(),
            labels: NamespaceLabels::new(seed),
            reservations: Reservations::default(),
            reports: AgentReports::default(),
        };
        Self {
            mode,
            has_started: false,
            index,
            unready: UnreadyPods::default(),
            down: DownSessions::default(),
            graces: Timers::default(),
            writers,
        }
    }

    /// Whether ovn-northd has stopped passing changes on.
    pub fn is_ovn_stalled(&self) -> bool {
        *self.writers.session.access() == Access::Ready && self.writers.ovn.progress.is_stalled()
    }

    pub fn held_pods(&self) -> usize {
        self.writers.held.len()
    }

    /// Brings the index up to date, and returns the gateways that need another look.
    fn follow(
        &mut self,
        (changes, cluster): (&Changes, &Cluster),
        ovn: &OvnSeen<Northbound>,
        results: &[Finished<EgressReply>],
        (now, date): (Time, Timestamp),
    ) -> Affected {
        let Self { index, unready, down, graces, .. } = self;
        let mut affected = index.apply_changes((changes, cluster), (&ovn.changes, ovn.cache), date);
        for finished in results {
            if let Finished::Backend(EgressReply::PodTried(key, result)) = finished {
                index.upgrades.finish_dry_run(key, result.clone());
                affected.of(key).workload = true;
            }
        }
        for key in graces.take_due(now) {
            affected.of(&key);
        }
        for key in affected.0.keys() {
            let ends = [unready.update(key, index, cluster, now), down.update(key, index, (cluster, ovn.cache), now)];
            if let Some(end) = ends.into_iter().flatten().min() {
                graces.at(key, end);
            }
        }
        affected
    }
}

impl Reconciler for EgressReconciler {
    type View<'a> = OvnSeen<'a, Northbound>;
    type Request = EgressRequest;
    type Reply = EgressReply;

    fn step(
        &mut self,
        seen: Observed<Self::View<'_>, EgressReply>,
        now: Time,
    ) -> (Vec<Write<EgressRequest>>, Option<Time>) {
        let Observed { cluster, changes, backend: mut seen_ovn, results, date } = seen;
        let is_first = !std::mem::replace(&mut self.has_started, true);
        seen_ovn.changes.everything |= is_first;
        let mut affected = self.follow((changes, cluster), &seen_ovn, &results, (now, date));
        let Self { mode, index, unready, down, graces, writers, .. } = self;
        let held = std::mem::take(&mut index.held.changed);
        let deletion =
            index.deletions.next_due().map(|due| now + due.duration_since(date).try_into().unwrap_or_default());
        let due = [graces.next_due(), deletion].into_iter().flatten();

        let inputs = &Inputs { index, cluster, northbound: seen_ovn.cache, unready, down, now, date };
        let stall_changed = writers.ovn.follow(inputs);
        let mut writes: Vec<_> = results.into_iter().filter_map(|it| writers.finish(it, inputs)).collect();
        let (access_changed, lock) = writers.session.update(&seen_ovn, now);
        if access_changed || stall_changed {
            for key in index.gateways.keys() {
                affected.of(key);
            }
        }
        if *mode != Mode::Manage {
            return (preview(&affected, writers.session.access(), &mut writers.api.counts, inputs), due.min());
        }
        writers.held.changed.extend(held);
        writers.note(changes, is_first, inputs);
        writes.extend(lock.map(|request| Write::Backend(EgressRequest::Ovn(request))));
        writes.extend(writers.advance(affected, inputs));
        (writes, due.chain(writers.next_due(now)).min())
    }

    fn take_counts(&mut self) -> Counts {
        let Writers { ovn, api, .. } = &mut self.writers;
        Counts { queued: ovn.len().max(api.len()), ..std::mem::take(&mut api.counts) }
    }
}

impl From<HoldAction> for Write<EgressRequest> {
    fn from(action: HoldAction) -> Self {
        match action {
            HoldAction::Write(write) => Self::Api(write.key.clone(), write),
            HoldAction::Probe(revision) => Self::Backend(EgressRequest::ProbeWebhooks(revision)),
        }
    }
}

impl Writers {
    /// Passes on the changes that no index follows.
    fn note(&mut self, changes: &Changes, is_first: bool, inputs @ Inputs { index, cluster, .. }: &Inputs) {
        self.pools.note(changes);
        self.reservations.note(changes, is_first, inputs);
        let namespace = &index.config.admit.namespace;
        let at_first = is_first.then(|| cluster.pods.in_namespace(namespace).map(|(key, _)| key)).into_iter().flatten();
        self.reports.note(changes.of::<Pod>().filter(|pod| pod.namespace == *namespace).chain(at_first), inputs);
        if changes.any::<MutatingWebhooks>() {
            self.webhooks.object_changed();
        }
        let gateways = changes.of::<Gateway>().chain(cluster.gateways.keys().take_while(|_| is_first));
        let namespaces = changes.of::<Namespace>().chain(cluster.namespaces.keys().take_while(|_| is_first));
        if self.labels.update(gateways, namespaces, inputs) {
            self.webhooks.set_incarnations(self.labels.incarnations());
        }
    }

    /// Returns the write that follows from this one, if any does.
    fn finish(&mut self, finished: Finished<EgressReply>, inputs: &Inputs) -> Option<Write<EgressRequest>> {
        let now = inputs.now;
        match finished {
            Finished::Api(_, write, result) if write.kind == MutatingWebhooks::KIND => {
                return self.webhooks.finish_write(&result, now).map(Into::into);
            }
            Finished::Api(_, write, result) if write.verb == Verb::Ungate => self.held.finish(&write, &result, now),
            Finished::Api(_, write, result) if write.kind == EgressPool::KIND => self.pools.finish(&result),
            Finished::Api(key, write, result) if write.kind == Namespace::KIND => {
                self.labels.finish(&key, &result, now);
            }
            Finished::Api(_, write, result) if write.kind == Vip::KIND => self.reservations.finish(&result, now),
            Finished::Api(key, write, result) if write.body["metadata"]["annotations"][REPORT].is_string() => {
                self.reports.finish_write(&key, &result, now);
            }
            Finished::Backend(EgressReply::Reported(pod, read)) => {
                return self.reports.finish_read(&pod, read, inputs).map(|write| Write::Api(pod, write));
            }
            // A gateway's own deletions are sent in its name.
            Finished::Api(key, write, result) if write.verb == Verb::Delete && key == write.key => {
                return self.removals.finish(&write, &result, now);
            }
            Finished::Api(key, write, result) => self.api.finish_write(&key, &write, &result, inputs),
            Finished::Backend(EgressReply::Warnings(key, warnings)) => self.api.finish_warnings(&key, warnings, now),
            Finished::Backend(EgressReply::WebhooksProbed(result)) => self.webhooks.finish_probe(result, now),
            Finished::Backend(EgressReply::PodTried(key, result)) => self.dry_runs.finish(&key, result.is_ok(), now),
            Finished::Backend(EgressReply::Ovn(reply)) => self.ovn.finish(&self.session.finish(reply, now)?, inputs),
        }
        None
    }

    fn advance(&mut self, affected: Affected, inputs: &Inputs) -> Vec<Write<EgressRequest>> {
        let Self { session, ovn, api, held, webhooks, dry_runs, removals, pools, labels, reservations, reports } = self;
        let cause = |(key, Effect { rows, ports, workload }): (Key, Effect)| {
            if workload {
                api.workload_changed(&key);
                webhooks.update(&key, inputs);
            }
            (key, Cause { rows, ports, next_hops: false })
        };
        ovn.add(affected.0.into_iter().map(cause).collect(), inputs);
        // Whoever deletes the webhooks, such as Helm, wants no pod held.
        let is_holding = inputs
            .index
            .config
            .hold_webhooks
            .as_ref()
            .is_some_and(|it| inputs.cluster.mutating_webhooks.named(it).is_some());
        let mut writes = held.advance(is_holding, (ovn, session.access()), inputs);
        if session.is_idle() {
            let for_pods = held.take_raise(&ovn.progress, inputs);
            let transaction = ovn.next_transaction(std::mem::take(&mut api.wants_probe), for_pods, inputs);
            writes.extend(transaction.map(|it| Write::Backend(EgressRequest::Ovn(session.commit(it, inputs.now)))));
        }
        for key in std::mem::take(&mut ovn.decided) {
            // During an outage each new pod would otherwise have all the held ones looked at.
            if ovn.result(&key, session.access()).is_committed() {
                held.gateway_changed(&key);
            }
            api.add(key);
        }
        writes.extend(webhooks.advance(inputs).map(Into::into));
        writes.extend(dry_runs.take_due(inputs).map(|(key, pod)| Write::Backend(EgressRequest::TryPod(key, pod))));
        writes.extend(removals.advance(inputs));
        writes.extend(reports.advance(inputs));
        let plain =
            [reservations.advance(inputs), pools.advance(inputs), labels.advance(webhooks.is_settled(), inputs)];
        writes.extend(plain.into_iter().flatten().map(|write| Write::Api(write.key.clone(), write)));
        for key in webhooks.take_decided(inputs.now) {
            api.add(key);
        }

        let has_dead_chassis = *session.access() == Access::Ready && ovn.progress.has_dead_chassis();
        let facts = |key: &Key| Facts {
            rows: ovn.result(key, session.access()),
            has_dead_chassis,
            holding: webhooks.holding(key),
        };
        writes.extend(api.advance(facts, inputs).into_iter().map(|action| match action {
            ApiAction::Write(key, write) => Write::Api(key, write),
            ApiAction::ListWarnings(key, pods) => Write::Backend(EgressRequest::ListWarnings(key, pods)),
            ApiAction::Event(event) => Write::Event(event),
        }));
        writes
    }

    fn next_due(&self, now: Time) -> Option<Time> {
        let Self { session, ovn, api, held, webhooks, dry_runs, removals, pools, labels, reservations, reports } = self;
        let has_work = api.has_work() || session.is_idle() && (ovn.has_work(now) || api.wants_probe);
        let times = [
            has_work.then_some(now),
            session.next_due(now),
            ovn.next_due(now),
            api.next_due(),
            held.next_due(now),
            held.raise_due(&ovn.progress).filter(|_| session.is_idle()),
            webhooks.next_due(now),
            dry_runs.next_due(),
            removals.next_due(),
            pools.next_due(),
            labels.next_due(),
            reservations.next_due(),
            reports.next_due(),
        ];
        times.into_iter().flatten().min()
    }
}

/// `observe` mode: says what `manage` would write.
fn preview(affected: &Affected, access: &Access, counts: &mut Counts, inputs: &Inputs) -> Vec<Write<EgressRequest>> {
    let Inputs { index, cluster, northbound, .. } = *inputs;
    let changes = |key: &Key| {
        let (plan, facts) = (inputs.plan(key), Facts::default());
        let due =
            cluster.gateways.get(key).map(|gateway| WriteState::default().due(&plan, gateway, &facts, true, inputs));
        let mut changes: Vec<String> = due.iter().flat_map(|due| &due.writes).map(ToString::to_string).collect();
        if let Some(rows) = plan.rows(index, northbound).filter(|_| *access == Access::Ready) {
            let mut transaction = Transaction::default();
            let obstacle = transaction.converge(northbound, &plan.owner(), &rows).err();
            changes.extend(transaction.describe().iter().cloned().chain(obstacle.map(|it| format!("fail: {it}"))));
        }
        counts.reconciled(true);
        Write::Preview(key.clone(), changes)
    };
    affected.0.keys().map(changes).collect()
}
