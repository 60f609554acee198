//! Tells which exports a change affects, and sends each write to its cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{
    MODULE, admit,
    hub::{Hub, Link},
    plan::{self, Config, World},
};
use crate::{
    api::{
        Changes, Cluster, Key, View,
        views::{ExportConfig, Pod, ServiceEntry, ServiceExport, Slice, VirtualService},
    },
    runtime::{self, Failure, Inbox, Need, Plan, Runtime, Write},
};

pub struct Controller {
    runtime: Runtime,
    config: Config,
    hub: Arc<Hub>,
    hub_inbox: Arc<Inbox>,
    link: tokio::sync::Mutex<watch::Receiver<Link>>,
    /// The first refusal that each export met since it last had nothing to publish.
    refusals: Mutex<BTreeMap<Key, String>>,
    newly_refused: Mutex<BTreeSet<Key>>,
    refused: Notify,
}

impl Controller {
    pub fn new(runtime: Runtime, config: Config, hub: Arc<Hub>) -> Self {
        Self {
            runtime,
            config,
            hub_inbox: hub.store.subscribe(),
            link: hub.link.subscribe().into(),
            hub,
            refusals: Mutex::default(),
            newly_refused: Mutex::default(),
            refused: Notify::new(),
        }
    }

    fn with_hub<T>(&self, work: impl FnOnce(plan::Hub) -> T) -> T {
        let link = self.hub.link.borrow().clone();
        match &link {
            Link::Connecting => work(plan::Hub::Connecting),
            Link::Down(cause) => work(plan::Hub::Down(cause)),
            Link::Up => work(plan::Hub::Up(&self.hub.store.cluster.read().export_configs)),
        }
    }

    /// The exports, gone ones too, that would have these names on the hub.
    fn named_on_hub(&self, changes: &Changes) -> BTreeSet<Key> {
        let suffix = format!("-{}", self.config.cluster);
        let joined = changes.of::<ExportConfig>().filter_map(|key| key.name.strip_suffix(&suffix));
        joined.flat_map(admit::readings).collect()
    }
}

impl runtime::Controller for Controller {
    const MODULE: &'static str = MODULE;
    const NEEDS: &'static [Need] = &[
        Need::of::<ServiceExport>(),
        Need::of::<Slice>(),
        Need::of::<Pod>(),
        Need::of::<ServiceEntry>(),
        Need::of::<VirtualService>(),
    ];
    type Step = Write;

    fn keys(&self, cluster: &Cluster) -> BTreeSet<Key> {
        let mut keys = self.with_hub(|hub| plan::published(cluster, hub, &self.config));
        keys.extend(cluster.exports.iter().map(|(key, _)| key.clone()));
        keys
    }

    fn affected(&self, changes: &Changes, cluster: &Cluster) -> BTreeSet<Key> {
        // A deleted entry no longer says whose it was.
        if changes.any::<ServiceEntry>() {
            return self.keys(cluster).into_iter().chain(changes.of::<ServiceExport>().cloned()).collect();
        }
        let mut keys: BTreeSet<Key> = changes.of::<ServiceExport>().cloned().collect();
        keys.extend(changes.of::<VirtualService>().flat_map(|key| admit::readings(&key.name)));
        for Key { name, .. } in changes.of::<Slice>() {
            keys.extend(cluster.exports.iter().filter(|(_, it)| it.spec.slice == *name).map(|(key, _)| key.clone()));
        }
        let members = changes.of::<Pod>().filter(|pod| cluster.slices.iter().any(|(_, it)| it.pods.contains_key(pod)));
        for namespace in members.map(|pod| &pod.namespace).collect::<BTreeSet<_>>() {
            keys.extend(cluster.exports.in_namespace(namespace).map(|(key, _)| key.clone()));
        }
        keys
    }

    fn plan(&self, key: &Key, cluster: &Cluster) -> Plan<Write> {
        let mut refusals = self.refusals.lock();
        let (refusal, now) = (refusals.get(key).map(String::as_str), Timestamp::now().as_second());
        let plan = self.with_hub(|hub| plan::plan(key, &World { cluster, hub, refusal, now }, &self.config));
        if plan.steps.iter().all(|write| write.kind == ServiceExport::KIND) {
            refusals.remove(key);
        }
        plan
    }

    async fn perform(&self, key: &Key, write: Write) -> Result<(), Failure> {
        let client = if write.kind == ExportConfig::KIND { self.hub.client.get() } else { Some(&self.runtime.client) };
        let result = write.perform(client.ok_or(Failure::Outdated)?, &self.runtime.metrics).await;
        if let Err(Failure::Failed(cause)) = &result
            && write.kind != ServiceExport::KIND
        {
            self.refusals.lock().entry(key.clone()).or_insert_with(|| {
                self.newly_refused.lock().insert(key.clone());
                self.refused.notify_one();
                format!("cannot {write}: {cause}")
            });
        }
        result
    }

    async fn backend_changed(&self) -> BTreeSet<Key> {
        let mut link = self.link.lock().await;
        tokio::select! {
            _ = link.changed() => self.keys(&self.runtime.store.cluster.read()),
            () = self.hub_inbox.changed() => self.named_on_hub(&self.hub_inbox.take()),
            () = self.refused.notified() => std::mem::take(&mut self.newly_refused.lock()),
        }
    }
}
