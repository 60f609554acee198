//! Keeps the store's tables current, with one watch for each kind however many modules read it.

use std::{
    collections::{BTreeMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Api, Client,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::Instant,
};

use super::{Store, client::resource, raw_object::RawObject};
use crate::api::{Filter, Key, Kind, KindLoader};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(5);
/// A watch that works may say nothing, so one that has not failed for this long counts as recovered.
const RECOVERED: Duration = Duration::from_secs(15);
/// How long a list may take before its absence is worth a warning.
const LIST_WARNING: Duration = Duration::from_secs(3);
/// The API server ends each watch after this many seconds, which bounds how long a dead one goes unnoticed.
const WATCH_SECONDS: u32 = 60;
/// Stands for a panic of the task that reads a watch, after which the kind is listed again.
const READER_ENDED: watcher::Error = watcher::Error::NoResourceVersion;
/// Objects in one page of a list. The client holds a page four times over, and all kinds are listed at once.
pub const PAGE: u32 = 100;

#[derive(Clone)]
pub struct Watches {
    client: Client,
    store: Store,
    namespace: Option<String>,
    kinds: Arc<Mutex<BTreeMap<Kind, Followed>>>,
}

type Followed = (KindLoader, watch::Sender<State>);

#[derive(Clone, Copy, Default)]
struct State {
    stale_since: Option<Instant>,
    /// When the last list that was completed began.
    listed: Option<Instant>,
    /// A list that began before this must be repeated.
    wanted: Option<Instant>,
}

/// How one watch is doing.
pub struct WatchHealth {
    pub kind: Kind,
    pub stale: Duration,
    pub undecodable: usize,
}

impl Watches {
    /// With a `namespace`, every watch sees only that one.
    pub fn new(client: Client, store: Store, namespace: Option<&str>) -> Self {
        Self { client, store, namespace: namespace.map(Into::into), kinds: Arc::default() }
    }

    /// Watches these kinds, unless they are watched already.
    pub fn watch(&self, loaders: &[KindLoader]) {
        for loader in loaders {
            self.kinds.lock().entry(loader.kind).or_insert_with(|| {
                let state = watch::Sender::new(State { stale_since: Some(Instant::now()), ..State::default() });
                tokio::spawn(self.clone().follow(*loader, state.clone()));
                (*loader, state)
            });
        }
    }

    /// Waits until each kind has been listed, in a list that began no earlier than `since`.
    pub async fn until_listed(&self, module: &str, loaders: &[KindLoader], since: Option<Instant>) {
        let states: Vec<_> = loaders.iter().filter_map(|it| self.kinds.lock().get(&it.kind).cloned()).collect();
        let is_listed = |state: &State| state.listed.is_some() && state.listed >= since;
        for (_, state) in &states {
            state.send_modify(|state| state.wanted = state.wanted.max(since));
        }
        let mut all = pin!(async {
            for (_, state) in &states {
                state.subscribe().wait_for(is_listed).await.ok();
            }
        });
        if tokio::time::timeout(LIST_WARNING, &mut all).await.is_err() {
            let lacking = states.iter().filter(|(_, state)| !is_listed(&state.borrow()));
            let missing: Vec<_> = lacking.map(|(loader, _)| loader.kind.resource()).collect();
            tracing::warn!(module, ?missing, "waiting until these can be listed; install any CRD that is missing");
            all.await;
        }
    }

    /// Has every kind listed again.
    pub fn relist(&self) {
        for (_, state) in self.kinds.lock().values() {
            state.send_modify(|state| state.wanted = Some(Instant::now()));
        }
    }

    pub fn health(&self) -> Vec<WatchHealth> {
        let cluster = self.store.cluster.read();
        let health = |(loader, state): &Followed| WatchHealth {
            kind: loader.kind,
            stale: state.borrow().stale_since.map(|since| since.elapsed()).unwrap_or_default(),
            undecodable: (loader.table)(&cluster).count_undecodable(),
        };
        self.kinds.lock().values().map(health).collect()
    }

    /// After any failure it lists again. Resuming would trust a revision that a restored etcd may not have, or may have
    /// given to other changes.
    async fn follow(self, loader: KindLoader, state: watch::Sender<State>) {
        let (kind, mut wishes) = (loader.kind.resource(), state.subscribe());
        let (mut retry, mut complaint, mut cannot_watch) = (FIRST_RETRY, String::new(), false);
        loop {
            let began = Instant::now();
            let error = tokio::select! {
                error = self.list_and_watch(&loader, &state, cannot_watch) => error,
                _ = wishes.wait_for(|state| state.wanted > Some(began)) => continue,
            };
            if began.elapsed() >= RECOVERED && state.borrow().stale_since.is_none() {
                (retry, complaint) = (FIRST_RETRY, String::new());
            }
            cannot_watch = !matches!(error, watcher::Error::InitialListFailed(_));
            // A table that has objects is never emptied on the word of a 404.
            let is_empty = || (loader.table)(&self.store.cluster.read()).all_keys().next().is_none();
            let (unserved, text) = (is_not_served(&error), error.to_string());
            let absent = loader.optional && unserved && is_empty();
            if absent {
                self.store.listed(&loader, &HashSet::new());
                state.send_modify(|state| (state.listed, state.stale_since) = (Some(began), None));
            } else {
                state.send_modify(|state| state.stale_since = state.stale_since.or_else(|| Some(Instant::now())));
            }
            match (text == complaint, absent, unserved) {
                (true, ..) => {}
                (_, true, _) => tracing::info!(kind, "the cluster does not serve this kind yet"),
                (.., true) => tracing::warn!(kind, "the cluster lacks this kind; install its CRD"),
                _ => tracing::warn!(kind, error = text, "a watch failed and will be retried"),
            }
            complaint = text;
            let failed = Some(Instant::now());
            tokio::time::timeout(retry, wishes.wait_for(|state| state.wanted > failed)).await.ok();
            retry = (retry * 2).min(LAST_RETRY);
        }
    }

    /// If the last attempt could list and `cannot_watch`, a list does not show that this one works.
    async fn list_and_watch(
        &self,
        loader: &KindLoader,
        state: &watch::Sender<State>,
        cannot_watch: bool,
    ) -> watcher::Error {
        let (began, (api, config)) = (Instant::now(), self.request(loader));
        // A task of its own asks for the next page while this one decodes the last. It ends with `reader`.
        let ((sender, mut events), mut reader) = (mpsc::channel(PAGE as usize), JoinSet::new());
        reader.spawn(async move {
            let mut events = pin!(watcher::watcher(api, config));
            while let Some(event) = events.next().await {
                let has_failed = event.is_err();
                if sender.send(event).await.is_err() || has_failed {
                    break;
                }
            }
        });
        // Objects go straight into the table, so that a relist holds their keys twice and nothing else.
        let mut listing = Some(HashSet::new());
        loop {
            let mut works = true;
            match tokio::time::timeout(RECOVERED, events.recv())
                .await
                .ok()
                .map(|it| it.unwrap_or(Err(READER_ENDED)))
                .transpose()
            {
                Err(error) => return error,
                Ok(None | Some(Event::Init)) => {}
                Ok(Some(Event::InitApply(object) | Event::Apply(object))) => self.put(loader, object, listing.as_mut()),
                Ok(Some(Event::Delete(object))) => self.store.delete(loader, object.into_parts().0),
                Ok(Some(Event::InitDone)) => {
                    self.store.listed(loader, &listing.take().unwrap_or_default());
                    state.send_modify(|state| state.listed = Some(began));
                    works = !cannot_watch;
                }
            }
            state.send_if_modified(|state| state.stale_since.take_if(|_| works && listing.is_none()).is_some());
        }
    }

    fn put(&self, loader: &KindLoader, object: RawObject, listing: Option<&mut HashSet<Key>>) {
        let (key, text) = object.into_parts();
        let view = (loader.decode_text)(text.get()).map_err(|error| error.to_string());
        if let Err(reason) = &view {
            tracing::warn!(kind = loader.kind.name, object = %key, reason, "cannot decode an object");
        }
        listing.map(|seen| seen.insert(key.clone()));
        self.store.apply(loader, key, view);
    }

    fn request(&self, loader: &KindLoader) -> (Api<RawObject>, watcher::Config) {
        let config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE);
        let (namespace, config) = match loader.filter {
            Filter::All => (None, config),
            Filter::Labelled(label) => (None, config.labels(label)),
            Filter::Namespace(namespace) => (Some(namespace), config),
            Filter::Named((namespace, name)) => {
                (Some(namespace).filter(|it| !it.is_empty()), config.fields(&format!("metadata.name={name}")))
            }
        };
        let (client, resource) = (self.client.clone(), resource(loader.kind));
        match self.namespace.as_deref().or(namespace) {
            Some(namespace) => (Api::namespaced_with(client, namespace, &resource), config),
            None => (Api::all_with(client, &resource), config),
        }
    }
}

fn is_not_served(error: &watcher::Error) -> bool {
    match error {
        watcher::Error::InitialListFailed(kube::Error::Api(status))
        | watcher::Error::WatchStartFailed(kube::Error::Api(status))
        | watcher::Error::WatchFailed(kube::Error::Api(status))
        | watcher::Error::WatchError(status) => status.code == 404,
        _ => false,
    }
}
