//! The `egress` module's step.

use std::collections::BTreeMap;

use super::{
    api_queue::{ApiAction, ApiQueue},
    coupling::Cause,
    inputs::Inputs,
    ovn_queue::OvnQueue,
    pod_timers::UnreadyPods,
    write_state::{OvnFacts, WriteState},
};
use crate::{
    api::Key,
    egress::{
        index::{Affected, ClusterIndex, Effect},
        render::OvnResult,
        resolve::Config,
    },
    ovn::{Northbound, Transaction},
    runtime::step::{
        Access, Counts, Finished, Mode, Observed, OvnReply, OvnRequest, OvnSeen, OvnSession, Reconciler, Time, Timers,
        Write,
    },
};

/// Gateways in one transaction. It keeps ovsdb-server busy for milliseconds, so a Raft cluster never misses a heartbeat.
const BATCH: usize = 32;

#[derive(Debug)]
pub enum EgressRequest {
    Ovn(OvnRequest),
    /// Read the latest warning event of each of a gateway's pods with these UIDs.
    ListWarnings(Key, Vec<String>),
}

#[derive(Debug)]
pub enum EgressReply {
    Ovn(OvnReply),
    /// By UID, or `None` if they could not be read.
    Warnings(Key, Option<BTreeMap<String, String>>),
}

pub struct EgressReconciler {
    mode: Mode,
    has_started: bool,
    index: ClusterIndex,
    unready: UnreadyPods,
    /// When a gateway's next hops may change with time alone.
    graces: Timers,
    session: OvnSession,
    ovn: OvnQueue,
    api: ApiQueue,
}

impl EgressReconciler {
    /// `seed` is for jitter.
    pub fn new(config: Config, mode: Mode, seed: u64) -> Self {
        Self::with_batch(config, mode, seed, BATCH)
    }

    /// With a small `batch`, a few gateways meet all that thousands would.
    pub fn with_batch(config: Config, mode: Mode, seed: u64, batch: usize) -> Self {
        Self {
            mode,
            has_started: false,
            index: ClusterIndex::new(config),
            unready: UnreadyPods::default(),
            graces: Timers::default(),
            session: OvnSession::new(mode),
            ovn: OvnQueue::new(batch, seed),
            api: ApiQueue::new(seed),
        }
    }

    /// Whether ovn-northd has stopped passing changes on.
    pub fn is_ovn_stalled(&self) -> bool {
        *self.session.access() == Access::Ready && self.ovn.progress.is_stalled()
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
        let Self { mode, has_started, index, unready, graces, session, ovn, api } = self;
        seen_ovn.changes.everything |= !std::mem::replace(has_started, true);
        let (northbound, milliseconds) = (seen_ovn.cache, date.as_millisecond().unsigned_abs());
        let mut affected = index.apply_changes((changes, cluster), (&seen_ovn.changes, northbound), milliseconds);
        for key in graces.take_due(now) {
            affected.of(&key);
        }
        for key in affected.0.keys() {
            if let Some(end) = unready.update(key, index, cluster, now) {
                graces.at(key, end);
            }
        }

        let inputs = &Inputs { index, cluster, northbound, unready, now, date };
        let stall_changed = ovn.follow(inputs);
        for finished in results {
            match finished {
                Finished::Api(key, write, result) => api.finish_write(&key, &write, &result, inputs),
                Finished::Backend(EgressReply::Warnings(key, warnings)) => api.finish_warnings(&key, warnings, now),
                Finished::Backend(EgressReply::Ovn(reply)) => {
                    if let Some(result) = session.finish(reply, now) {
                        ovn.finish(&result, inputs);
                    }
                }
            }
        }
        let (access_changed, mut request) = session.update(&seen_ovn, now);
        if access_changed || stall_changed {
            for key in index.gateways.keys() {
                affected.of(key);
            }
        }
        if *mode != Mode::Manage {
            return (preview(&affected, session.access(), &mut api.counts, inputs), graces.next_due());
        }

        let cause = |(key, Effect { rows, ports, workload }): (Key, Effect)| {
            if workload {
                api.workload_changed(&key);
            }
            (key, Cause { rows, ports, next_hops: false })
        };
        ovn.add(affected.0.into_iter().map(cause).collect(), inputs);
        if session.is_idle() {
            request =
                ovn.next_transaction(std::mem::take(&mut api.wants_probe), inputs).map(|it| session.commit(it, now));
        }
        for key in std::mem::take(&mut ovn.decided) {
            api.add(key);
        }
        let has_dead_chassis = *session.access() == Access::Ready && ovn.progress.has_dead_chassis();
        let actions = api.advance(|key| OvnFacts { rows: ovn.result(key, session.access()), has_dead_chassis }, inputs);

        let writes = actions.into_iter().map(|action| match action {
            ApiAction::Write(key, write) => Write::Api(key, write),
            ApiAction::ListWarnings(key, pods) => Write::Backend(EgressRequest::ListWarnings(key, pods)),
            ApiAction::Event(event) => Write::Event(event),
        });
        let writes =
            request.map(|request| Write::Backend(EgressRequest::Ovn(request))).into_iter().chain(writes).collect();
        let has_work = api.has_work() || session.is_idle() && (ovn.has_work(now) || api.wants_probe);
        let wake =
            [has_work.then_some(now), graces.next_due(), session.next_due(now), ovn.next_due(now), api.next_due()];
        (writes, wake.into_iter().flatten().min())
    }

    fn take_counts(&mut self) -> Counts {
        Counts { queued: self.ovn.len().max(self.api.len()), ..std::mem::take(&mut self.api.counts) }
    }
}

/// `observe` mode: says what `manage` would write.
fn preview(affected: &Affected, access: &Access, counts: &mut Counts, inputs: &Inputs) -> Vec<Write<EgressRequest>> {
    let Inputs { index, cluster, northbound, .. } = *inputs;
    let changes = |key: &Key| {
        let (plan, ovn) = (inputs.plan(key), OvnFacts { rows: OvnResult::Pending, has_dead_chassis: false });
        let due =
            cluster.gateways.get(key).map(|gateway| WriteState::default().due(&plan, gateway, &ovn, true, inputs));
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
