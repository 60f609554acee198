//! Keeps the store's tables current, with one watch for each kind however many modules read it.

use std::{
    collections::{BTreeMap, HashSet},
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use kube::{
    Api, Client,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;

use super::{Store, decoded::Decoded};
use crate::api::{Cluster, Kind, View};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(5);
/// A watch that resumes says nothing, so one that has not failed for this long counts as recovered.
const RECOVERED: Duration = Duration::from_secs(15);
/// The API server ends each watch after this many seconds, which bounds how long a dead one goes unnoticed.
const WATCH_SECONDS: u32 = 60;
/// Objects in one page of a list. The client holds a page three times over, and all kinds are listed at once.
pub const PAGE: u32 = 100;

#[derive(Clone)]
pub struct Watches {
    client: Client,
    store: Store,
    namespace: Option<String>,
    states: Arc<Mutex<BTreeMap<Kind, State>>>,
}

struct State {
    stale_since: Option<Instant>,
    undecodable: fn(&Cluster) -> usize,
}

/// How one watch is doing.
pub struct Health {
    pub kind: Kind,
    pub stale: Duration,
    pub undecodable: usize,
}

impl Watches {
    pub fn new(client: Client, store: Store) -> Self {
        Self { client, store, namespace: None, states: Arc::default() }
    }

    /// The same watches, of which new ones see a single namespace. Only for kinds that one module alone reads.
    #[must_use]
    pub fn within(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.into()), ..self.clone() }
    }

    /// Watches a kind whose table is not whole until the cluster serves it.
    pub fn require<T: View>(&self) -> &Self {
        self.start::<T>(watcher::Config::default(), false)
    }

    /// Watches a kind that a cluster may lack, which then counts as having no objects.
    pub fn allow<T: View>(&self) -> &Self {
        self.start::<T>(watcher::Config::default(), true)
    }

    /// Watches the objects of a kind that have `label`.
    pub fn labelled<T: View>(&self, label: &str) -> &Self {
        self.start::<T>(watcher::Config::default().labels(label), false)
    }

    /// Watches one object of a kind.
    pub fn one<T: View>(&self, (namespace, name): (&str, &str)) -> &Self {
        let fields = format!("metadata.namespace={namespace},metadata.name={name}");
        self.start::<T>(watcher::Config::default().fields(&fields), false)
    }

    pub fn health(&self) -> Vec<Health> {
        let cluster = self.store.cluster.read();
        let health = |(kind, state): (&Kind, &State)| Health {
            kind: *kind,
            stale: state.stale_since.map(|since| since.elapsed()).unwrap_or_default(),
            undecodable: (state.undecodable)(&cluster),
        };
        self.states.lock().iter().map(health).collect()
    }

    fn start<T: View>(&self, config: watcher::Config, optional: bool) -> &Self {
        self.states.lock().entry(T::KIND).or_insert_with(|| {
            tokio::spawn(self.clone().follow::<T>(config.timeout(WATCH_SECONDS).page_size(PAGE), optional));
            State { stale_since: Some(Instant::now()), undecodable: |cluster| T::table(cluster).undecodable.len() }
        });
        self
    }

    fn mark<T: View>(&self, stale: bool) {
        if let Some(state) = self.states.lock().get_mut(&T::KIND) {
            state.stale_since = stale.then(|| state.stale_since.unwrap_or_else(Instant::now));
        }
    }

    async fn follow<T: View>(self, config: watcher::Config, optional: bool) {
        let api: Api<Decoded<T>> = match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &()),
            None => Api::all(self.client.clone()),
        };
        let mut events = pin!(watcher::watcher(api, config));
        // Objects go straight into the table, so that a relist holds their keys twice and nothing else.
        let mut listing: Option<HashSet<_>> = None;
        let (mut retry, mut complaint) = (FIRST_RETRY, String::new());
        loop {
            match tokio::time::timeout(RECOVERED, events.next()).await {
                Ok(None) => return,
                Err(_quiet) => {}
                Ok(Some(Ok(Event::Init))) => listing = Some(HashSet::new()),
                Ok(Some(Ok(Event::InitApply(object) | Event::Apply(object)))) => {
                    let (key, view) = object.into_parts();
                    if let Some(seen) = &mut listing {
                        seen.insert(key.clone());
                    }
                    self.store.apply(key, view);
                }
                Ok(Some(Ok(Event::InitDone))) => self.store.listed::<T>(&listing.take().unwrap_or_default()),
                Ok(Some(Ok(Event::Delete(object)))) => self.store.delete::<T>(object.into_parts().0),
                Ok(Some(Err(error))) => {
                    // A table that has objects is never emptied on the word of a 404.
                    let unserved = is_not_served(&error);
                    let absent = optional && unserved && T::table(&self.store.cluster.read()).is_empty();
                    if absent {
                        self.store.listed::<T>(&HashSet::new());
                    }
                    self.mark::<T>(!absent);
                    let error = error.to_string();
                    if error != complaint {
                        if absent {
                            tracing::info!(kind = T::KIND.resource(), "the cluster does not serve this kind yet");
                        } else if unserved {
                            tracing::warn!(kind = T::KIND.resource(), "the cluster lacks this kind; install its CRD");
                        } else {
                            tracing::warn!(kind = T::KIND.resource(), error, "a watch failed and will be retried");
                        }
                        complaint = error;
                    }
                    tokio::time::sleep(retry).await;
                    retry = (retry * 2).min(LAST_RETRY);
                    continue;
                }
            }
            if listing.is_none() {
                self.mark::<T>(false);
                retry = FIRST_RETRY;
                complaint.clear();
            }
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
