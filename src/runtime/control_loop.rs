//! The one loop. It shows a module's step what has happened, starts the writes that it returns, and waits.
//!
//! The step reads its own copy of the tables, on a thread of its own. So however long it takes, no watch, review or
//! renewal of the Lease waits for it.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use tokio::{sync::Semaphore, task::JoinSet, time::Instant};

use super::{
    Runtime,
    observer::Observer,
    perform,
    step::{Counts, Finished, Mode, Observed, Reconciler, Time, Write},
    write_pacer::WritePacer,
};
use crate::api::{Cluster, Event, KindLoader, WriteError};

const EVENTS_AT_ONCE: usize = 4;
/// Events beyond these are only logged.
const MOST_EVENTS_WAITING: usize = 10_000;
/// A list that began this shortly before the Lease was won is as good as one that began after it.
const RECENT: Duration = Duration::from_secs(5);

type View<'a, B> = <<B as Backend>::Reconciler as Reconciler>::View<'a>;
type Request<B> = <<B as Backend>::Reconciler as Reconciler>::Request;
type Reply<B> = <<B as Backend>::Reconciler as Reconciler>::Reply;

/// A module's I/O, apart from the API server.
pub trait Backend: Send + Sync + Sized + 'static {
    const MODULE: &'static str;
    type Reconciler: Reconciler<Request: Send, Reply: Send> + Send;

    /// The kinds that the step reads.
    fn inputs(&self) -> Vec<KindLoader>;

    /// `seed` is for jitter.
    fn reconciler(&self, mode: Mode, seed: u64) -> Self::Reconciler;

    fn view<T>(&self, read: impl FnOnce(View<'_, Self>) -> T) -> T;

    /// Returns once the view may have changed since the last return.
    fn changed(&self) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    fn send(&self, request: Request<Self>) -> impl Future<Output = Reply<Self>> + Send;

    /// Sets the module's own gauges after a step. `None` says that this process has stopped leading.
    fn set_gauges(&self, _: Option<&Self::Reconciler>) {}
}

pub(super) async fn run<B: Backend>(runtime: Runtime, mode: Mode, backend: B) {
    let (backend, module) = (Arc::new(backend), B::MODULE);
    let inputs = backend.inputs();
    runtime.watches.until_listed(module, &inputs, None).await;
    loop {
        runtime.releases.until_first(module, mode).await;
        runtime.leadership.won().await;
        tokio::select! {
            biased;
            // This future is dropped only when the Lease is lost, and the writes under way are dropped with it.
            () = runtime.leadership.lost() => tracing::warn!(module, "no longer the leader"),
            () = runtime.releases.until_not_first(module, mode) => {}
            () = lead(&runtime, mode, &backend, &inputs) => {}
        }
        runtime.metrics.set_gauges(module, Counts::default());
        runtime.metrics.held_back(module, 0);
        backend.set_gauges(None);
    }
}

async fn lead<B: Backend>(runtime: &Runtime, mode: Mode, backend: &Arc<B>, inputs: &[KindLoader]) {
    // A standby's watch can die without a word, and planning from it would remove whatever it has not heard of.
    runtime.watches.until_listed(B::MODULE, inputs, Instant::now().checked_sub(RECENT)).await;
    tracing::info!(module = B::MODULE, "reconciling");
    let mut cluster = Cluster::default();
    let inbox = runtime.store.subscribe(inputs, &mut cluster);
    let mut reconciler = backend.reconciler(mode, fastrand::u64(..));
    let mut state = LeaderState::new(runtime, mode, backend);
    let (origin, mut results) = (Instant::now(), Vec::new());
    loop {
        let began = Instant::now();
        let changes = inbox.update(&mut cluster);
        let (writes, wake) = backend.view(|backend| {
            let results = std::mem::take(&mut results);
            let seen = Observed { cluster: &cluster, changes: &changes, backend, results, date: Timestamp::now() };
            reconciler.step(seen, Time(began - origin))
        });
        runtime.metrics.stepped(B::MODULE, began.elapsed(), reconciler.take_counts());
        backend.set_gauges(Some(&reconciler));
        if !runtime.leadership.leads() {
            return;
        }
        for write in writes {
            state.start(write);
        }
        tokio::select! {
            () = inbox.changed() => {}
            () = backend.changed() => {}
            Some(joined) = state.writes.join_next() => results.push(joined.unwrap_or_else(resume_panic)),
            () = sleep_until(wake.map(|wake| origin + wake.0)) => {}
        }
        results.extend(std::iter::from_fn(|| state.writes.try_join_next()).map(|it| it.unwrap_or_else(resume_panic)));
    }
}

fn resume_panic<T>(error: tokio::task::JoinError) -> T {
    std::panic::resume_unwind(error.into_panic())
}

async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) if time <= Instant::now() => tokio::task::yield_now().await,
        Some(time) => tokio::time::sleep_until(time).await,
        None => std::future::pending().await,
    }
}

/// State kept while this process holds the Lease.
struct LeaderState<'a, B: Backend> {
    runtime: &'a Runtime,
    mode: Mode,
    backend: &'a Arc<B>,
    observer: Observer,
    writes: JoinSet<Finished<Reply<B>>>,
    pacer: Arc<WritePacer>,
    events: JoinSet<()>,
    event_queue: Arc<Semaphore>,
}

impl<'a, B: Backend> LeaderState<'a, B> {
    fn new(runtime: &'a Runtime, mode: Mode, backend: &'a Arc<B>) -> Self {
        Self {
            runtime,
            mode,
            backend,
            observer: Observer::new(B::MODULE, &runtime.metrics),
            writes: JoinSet::new(),
            pacer: Arc::default(),
            events: JoinSet::new(),
            event_queue: Arc::new(Semaphore::new(EVENTS_AT_ONCE)),
        }
    }

    fn start(&mut self, write: Write<Request<B>>) {
        let module = B::MODULE;
        match write {
            Write::Api(key, write) => {
                let (client, metrics) = (self.runtime.client.clone(), self.runtime.metrics.clone());
                let pacer = self.pacer.clone();
                self.writes.spawn(async move {
                    let result = pacer.send(perform(&write, &client, &metrics)).await;
                    match &result {
                        Ok(_) => tracing::debug!(module, object = %key, "did {write}"),
                        Err(WriteError::Outdated) => {}
                        Err(cause) => tracing::warn!(module, object = %key, %cause, "cannot {write}"),
                    }
                    Finished::Api(key, write, result)
                });
            }
            Write::Backend(request) => {
                let backend = self.backend.clone();
                self.writes.spawn(async move { Finished::Backend(backend.send(request).await) });
            }
            Write::Event(event) => self.publish(event),
            Write::Preview(key, changes) => self.observer.report(&key, changes),
        }
    }

    fn publish(&mut self, event: Event) {
        let Event { key, notice, .. } = &event;
        tracing::info!(module = B::MODULE, object = %key, reason = notice.reason, "{}", notice.message);
        while self.events.try_join_next().is_some() {}
        if self.mode == Mode::Manage && self.events.len() < MOST_EVENTS_WAITING {
            let (recorder, queue, pacer) =
                (self.runtime.recorder.clone(), self.event_queue.clone(), self.pacer.clone());
            self.events.spawn(async move {
                let _turn = queue.acquire().await;
                pacer.send(recorder.publish(event)).await;
            });
        }
    }
}
