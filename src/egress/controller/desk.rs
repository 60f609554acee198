//! Schedules each gateway's API writes: one job at a time for a gateway, and a retry that backs off if it fails.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use tokio::{sync::Semaphore, task::JoinSet, time::Instant};

use super::{
    allocation::Waiting,
    writer::{Job, Outcome},
};
use crate::{
    api::Key,
    egress::{
        MODULE,
        plan::{Chore, Commit, Observed, Plan, Planner},
    },
    runtime::{Retries, Runtime},
};

const CONCURRENT_JOBS: usize = 16;
/// The least time between statuses that differ only in the count of selected pods.
const COUNT_INTERVAL: Duration = Duration::from_secs(1);
/// Some failures of a pod, such as the CNI's, show only in events. They are read this often while a pod is stuck.
const STUCK_INTERVAL: Duration = Duration::from_secs(5);

pub struct Desk<'a> {
    runtime: &'a Runtime,
    files: BTreeMap<Key, File>,
    jobs: JoinSet<(Key, Outcome)>,
    slots: Arc<Semaphore>,
    retries: Retries,
    reminders: Retries,
}

/// What is remembered of a gateway between plans.
#[derive(Default)]
struct File {
    observed: Observed,
    /// The UID and generation that `observed.failure` is about.
    version: (String, Option<i64>),
    busy: bool,
    /// Whether it was planned while busy.
    missed: bool,
    status_written: Option<Instant>,
    inspect_at: Option<Instant>,
    unallocated: Waiting,
}

fn builds(chore: &Chore) -> bool {
    matches!(chore, Chore::Apply { .. } | Chore::Finalizers(_))
}

impl<'a> Desk<'a> {
    pub fn new(runtime: &'a Runtime) -> Self {
        Self {
            runtime,
            files: BTreeMap::new(),
            jobs: JoinSet::new(),
            slots: Arc::new(Semaphore::new(CONCURRENT_JOBS)),
            retries: Retries::default(),
            reminders: Retries::default(),
        }
    }

    pub fn depth(&self) -> usize {
        self.jobs.len()
    }

    pub fn take_due(&mut self) -> BTreeSet<Key> {
        self.retries.take_due().into_iter().chain(self.reminders.take_due()).collect()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.retries.next().into_iter().chain(self.reminders.next()).min()
    }

    /// Starts the writes that follow from a plan and the fate of its rows.
    pub fn handle(&mut self, planner: &Planner, plan: &Plan, commit: Commit) {
        let key = &plan.key;
        let file = self.files.entry(key.clone()).or_default();
        if file.busy {
            file.missed = true;
            return;
        }
        let cluster = self.runtime.store.cluster.read();
        let Some(gateway) = cluster.gateways.get(key) else {
            self.files.remove(key);
            return self.retries.succeeded(key);
        };
        let version = (gateway.metadata.uid.clone().unwrap_or_default(), gateway.metadata.generation);
        if std::mem::replace(&mut file.version, version) != file.version {
            file.observed.failure = None;
            self.retries.succeeded(key);
        }
        file.observed.commit = commit;
        let now = Timestamp::now().strftime("%FT%TZ").to_string();
        let mut chores = planner.chores(plan, &cluster, &file.observed, &now);
        if !chores.iter().any(builds) && file.observed.failure.take().is_some() {
            chores = planner.chores(plan, &cluster, &file.observed, &now);
        }

        // Reporting a failure wakes the gateway, which must not repeat the failed write ahead of its time.
        let holding = file.observed.failure.is_some() && self.retries.is_waiting(key);
        let count_due = file.status_written.map(|time| time + COUNT_INTERVAL).filter(|due| *due > Instant::now());
        chores.retain(|chore| match (chore, count_due) {
            (Chore::Status { minor: true, .. }, Some(due)) => {
                self.reminders.at(key, due);
                false
            }
            _ => !(holding && builds(chore)),
        });
        let inspect = file.stuck_pods(plan);
        chores.extend(file.unallocated.take_due(plan, Instant::now()));
        if let Some(due) = file.inspect_at.into_iter().chain(file.unallocated.next_due()).min() {
            self.reminders.at(key, due);
        }
        if chores.is_empty() && inspect.is_empty() {
            if !holding {
                self.retries.succeeded(key);
            }
            return self.runtime.metrics.reconciled(MODULE, file.is_well());
        }
        if chores.iter().any(|chore| matches!(chore, Chore::Status { .. })) {
            file.status_written = Some(Instant::now());
        }
        file.busy = true;
        let job = Job {
            runtime: self.runtime.clone(),
            key: key.clone(),
            uid: file.version.0.clone(),
            resource_version: gateway.metadata.resource_version.clone(),
        };
        let (key, slots) = (key.clone(), self.slots.clone());
        self.jobs.spawn(async move {
            let _slot = slots.acquire().await;
            (key, job.run(chores, inspect).await)
        });
    }

    /// Waits for a job to end, and returns its gateway if that needs planning again.
    pub async fn finished(&mut self) -> Option<Key> {
        let Some(joined) = self.jobs.join_next().await else { return std::future::pending().await };
        let (key, outcome) = joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        let file = self.files.get_mut(&key)?;
        file.busy = false;
        let mut again = std::mem::take(&mut file.missed);
        if let Some(built) = outcome.built {
            again |= std::mem::replace(&mut file.observed.failure, built.err()) != file.observed.failure;
        }
        if let Some(warnings) = outcome.warnings {
            again |= std::mem::replace(&mut file.observed.warnings, warnings) != file.observed.warnings;
        }
        if outcome.incomplete {
            self.retries.failed(&key);
        } else if file.observed.failure.is_none() {
            self.retries.succeeded(&key);
        }
        self.runtime.metrics.reconciled(MODULE, !outcome.failed && file.is_well());
        again.then_some(key)
    }
}

impl File {
    fn is_well(&self) -> bool {
        self.observed.failure.is_none() && matches!(self.observed.commit, Commit::Done | Commit::Unknown)
    }

    /// The UIDs of pods that are not ready and do not say why, if it is time to look at their events.
    fn stuck_pods(&mut self, plan: &Plan) -> Vec<String> {
        let pods = plan.replicas.iter().map(|replica| &replica.pod);
        let silent = pods.filter(|pod| !pod.ready && !pod.terminating && pod.trouble.is_none());
        let stuck: Vec<String> = silent.map(|pod| pod.uid.clone()).collect();
        self.observed.warnings.retain(|uid, _| stuck.contains(uid));
        let now = Instant::now();
        let due = self.inspect_at.take_if(|at| *at <= now || stuck.is_empty()).is_some();
        if !stuck.is_empty() {
            self.inspect_at.get_or_insert(now + STUCK_INTERVAL);
        }
        if due { stuck } else { Vec::new() }
    }
}
