//! The loop of a simple controller.
//!
//! ```text
//! cluster changes ─┐                            ┌─ manage: perform the steps, one job at a time for each key
//! backend changes ─┼─> keys ─> plan each key ───┤
//! retries ─────────┘                            └─ observe: log them
//! ```

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    pin::pin,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::Instant;

use super::{Failure, Inbox, Mode, Observer, Retries, Runtime, events::Report};
use crate::api::{Changes, Cluster, Key, Kind, View};

const CONCURRENT_JOBS: usize = 16;
const STEP: Duration = Duration::from_mins(1);
/// How long tables may take to fill before their absence is worth a warning.
const FILLING: Duration = Duration::from_secs(3);

/// What should be done about one key.
#[derive(Debug)]
pub struct Plan<Step> {
    /// Performed in order, up to the first that fails. None when nothing differs.
    pub steps: Vec<Step>,
    /// What is so for now. Each becomes an event when a plan first holds it.
    pub reports: Vec<Report>,
}

impl<Step> Default for Plan<Step> {
    fn default() -> Self {
        Self { steps: Vec::new(), reports: Vec::new() }
    }
}

/// A module's part in the loop. A key is whatever it plans and retries as one: an object, or the whole cluster.
pub trait Controller: Send + Sync + 'static {
    const MODULE: &'static str;
    /// The tables that must be whole before anything is planned.
    const NEEDS: &'static [Need];
    /// One write. Its text follows "cannot" and "would" in logs.
    type Step: Display + Send;

    /// Every key, those of leftovers too. All are planned when this process starts to lead.
    fn keys(&self, cluster: &Cluster) -> BTreeSet<Key>;

    fn affected(&self, changes: &Changes, cluster: &Cluster) -> BTreeSet<Key>;

    fn plan(&self, key: &Key, cluster: &Cluster) -> Plan<Self::Step>;

    /// A failure has the key planned again, later for each failure in a row.
    fn perform(&self, key: &Key, step: Self::Step) -> impl Future<Output = Result<(), Failure>> + Send;

    /// Waits for news from outside the cluster, and returns the keys that it affects. Cancelled only with the lead.
    fn backend_changed(&self) -> impl Future<Output = BTreeSet<Key>> + Send {
        std::future::pending()
    }
}

/// A table that a controller cannot do without.
pub struct Need {
    kind: Kind,
    is_whole: fn(&Cluster) -> bool,
}

impl Need {
    pub const fn of<T: View>() -> Self {
        Self { kind: T::KIND, is_whole: |cluster| T::table(cluster).whole }
    }
}

impl Runtime {
    /// Runs `lead` whenever this process leads and the tables are whole. Acting on a table that is still filling
    /// would remove whatever it lacks.
    pub async fn lead<F: Future>(&self, module: &'static str, needs: &[Need], lead: impl Fn() -> F) {
        self.until_whole(module, needs).await;
        loop {
            self.leadership.won().await;
            tracing::info!(module, "reconciling");
            tokio::select! {
                biased;
                () = self.leadership.lost() => tracing::warn!(module, "no longer the leader"),
                _ = lead() => {}
            }
            self.metrics.queued(module, 0);
            self.metrics.held_back(module, 0);
        }
    }

    async fn until_whole(&self, module: &'static str, needs: &[Need]) {
        let (inbox, patience) = (self.store.subscribe(), Instant::now() + FILLING);
        let mut told = Vec::new();
        loop {
            inbox.take();
            let lacks = |need: &&Need| !(need.is_whole)(&self.store.cluster.read());
            let missing: Vec<_> = needs.iter().filter(lacks).map(|need| need.kind.resource()).collect();
            if missing.is_empty() {
                return;
            }
            let patient = Instant::now() < patience;
            if !patient && missing != told {
                tracing::warn!(module, ?missing, "waiting until these can be listed; install any CRD that is missing");
                told = missing;
            }
            tokio::select! {
                () = inbox.changed() => {}
                () = tokio::time::sleep_until(patience), if patient => {}
            }
        }
    }
}

pub(super) async fn run<C: Controller>(runtime: Runtime, mode: Mode, controller: C) {
    runtime.lead(C::MODULE, C::NEEDS, || lead(&runtime, mode, &controller)).await;
}

async fn lead<C: Controller>(runtime: &Runtime, mode: Mode, controller: &C) {
    let inbox = runtime.store.subscribe();
    let mut dirty = controller.keys(&runtime.store.cluster.read());
    let (mut busy, mut jobs) = (BTreeSet::new(), FuturesUnordered::new());
    let (mut retries, mut observer) = (Retries::default(), Observer::new(C::MODULE, &runtime.metrics));
    let mut reported = BTreeMap::<Key, Vec<Report>>::new();
    let mut backend = pin!(controller.backend_changed());
    loop {
        let began = Instant::now();
        dirty.extend(retries.take_due().into_iter().chain(affected(controller, runtime, &inbox)));
        let mut planned = false;
        while jobs.len() < CONCURRENT_JOBS
            && let Some(key) = dirty.iter().find(|key| !busy.contains(*key)).cloned()
        {
            dirty.remove(&key);
            planned = true;
            let Plan { steps, reports } = controller.plan(&key, &runtime.store.cluster.read());
            let known = reported.remove(&key).unwrap_or_default();
            let news: Vec<_> = reports.iter().filter(|report| !known.contains(report)).cloned().collect();
            for Report { key, notice, .. } in &news {
                tracing::info!(module = C::MODULE, object = %key, reason = notice.reason, "{}", notice.message);
            }
            if !reports.is_empty() {
                reported.insert(key.clone(), reports);
            }
            if mode == Mode::Manage {
                busy.insert(key.clone());
                jobs.push(job(controller, runtime, key, steps, news));
            } else {
                observer.report(&key, steps.iter().map(ToString::to_string).collect());
            }
        }
        if planned {
            runtime.metrics.passed(began.elapsed());
        }
        runtime.metrics.queued(C::MODULE, busy.union(&dirty).count());

        let next = retries.next();
        tokio::select! {
            () = inbox.changed() => {}
            keys = &mut backend => {
                dirty.extend(keys);
                backend.set(controller.backend_changed());
            }
            Some((key, result)) = jobs.next() => {
                busy.remove(&key);
                runtime.metrics.reconciled(C::MODULE, !matches!(result, Err(Failure::Failed(_))));
                if result.is_ok() { retries.succeeded(&key) } else { retries.failed(&key) }
            }
            () = tokio::time::sleep_until(next.unwrap_or(began)), if next.is_some() => {}
        }
    }
}

fn affected(controller: &impl Controller, runtime: &Runtime, inbox: &Inbox) -> BTreeSet<Key> {
    let cluster = runtime.store.cluster.read();
    let changes = inbox.take();
    if changes == Changes::default() { BTreeSet::new() } else { controller.affected(&changes, &cluster) }
}

async fn job<C: Controller>(
    controller: &C,
    runtime: &Runtime,
    key: Key,
    steps: Vec<C::Step>,
    news: Vec<Report>,
) -> (Key, Result<(), Failure>) {
    let mut result = Ok(());
    for step in steps {
        let what = step.to_string();
        let performed = tokio::time::timeout(STEP, controller.perform(&key, step)).await;
        result = performed.unwrap_or_else(|_| Err(Failure::Failed("no answer came in time".into())));
        match &result {
            Ok(()) => tracing::debug!(module = C::MODULE, object = %key, "did {what}"),
            Err(Failure::Outdated) => break,
            Err(Failure::Failed(cause)) => {
                tracing::warn!(module = C::MODULE, object = %key, cause, "cannot {what}");
                break;
            }
        }
    }
    for Report { kind, key, uid, notice } in news {
        tokio::time::timeout(STEP, runtime.events.publish(kind, &key, &uid, notice)).await.ok();
    }
    (key, result)
}
