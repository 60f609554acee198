//! Starts the module: its watches, its webhook, its link to the hub and its controller.

use std::sync::Arc;

use futures::future::BoxFuture;
use prometheus_client::registry::Registry;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{
    admit,
    hub::{Access, EXPORT_CONFIGS, Hub, Link, MODULE},
    plan::{self, Config},
    reconcile::{ExportsReconciler, HubSeen, HubWrite},
};
use crate::{
    api::{
        Cluster, Filter, Findings, KindLoader, WriteError, WriteResult,
        views::{self, ExportStatus},
    },
    runtime::{self, Backend, BackendKind, Host, Inbox, Runtime, Store, metrics, step::Mode},
    webhook::{Admission, Request},
};

const SYSTEM: Filter = Filter::Namespace(views::Slice::NAMESPACE);
const ADMISSION: [KindLoader; 2] =
    [KindLoader::of::<views::ServiceExport>(), KindLoader::of::<views::Slice>().only(SYSTEM)];
const PUBLISHING: [KindLoader; 3] = [
    KindLoader::of::<views::Pod>(),
    KindLoader::of::<views::ServiceEntry>().only(SYSTEM).optional(),
    KindLoader::of::<views::VirtualService>().only(SYSTEM).optional(),
];

pub struct Module {
    pub mode: Mode,
    /// Needed from `observe` up.
    pub publishing: Option<(Config, Access)>,
}

impl runtime::Module for Module {
    fn name(&self) -> &'static str {
        MODULE
    }

    fn mode(&self) -> Mode {
        self.mode
    }

    fn settings(&self) -> Value {
        json!(self.publishing.as_ref().map(|(config, _)| config))
    }

    fn start(self: Box<Self>, host: &mut Host) {
        let runtime = host.runtime.clone();
        runtime.watches.watch(&ADMISSION);
        host.admit(MODULE, Admitter(runtime.store.clone()));

        let Some((config, access)) = self.publishing else { return };
        let (hub, mut copy) = (Arc::<Hub>::default(), Cluster::default());
        host.spawn(hub.clone().follow(access, config.project.clone()));
        let (inbox, link) = (hub.store.subscribe(&EXPORT_CONFIGS, &mut copy), hub.link.subscribe());
        let backend = HubBackend {
            runtime: runtime.clone(),
            config,
            hub: hub.clone(),
            inbox,
            copy: copy.into(),
            link: link.clone().into(),
        };
        host.control(self.mode, backend);
        host.report(BackendKind::Hub, move || *link.borrow() == Link::Up);
        register(host.registry, runtime, hub);
    }
}

struct HubBackend {
    runtime: Runtime,
    config: Config,
    hub: Arc<Hub>,
    inbox: Arc<Inbox>,
    /// The step's copy of the hub's objects.
    copy: Mutex<Cluster>,
    link: tokio::sync::Mutex<watch::Receiver<Link>>,
}

impl Backend for HubBackend {
    const MODULE: &'static str = MODULE;
    type Reconciler = ExportsReconciler;

    fn inputs(&self) -> Vec<KindLoader> {
        [&ADMISSION[..], &PUBLISHING].concat()
    }

    fn reconciler(&self, mode: Mode, seed: u64) -> ExportsReconciler {
        ExportsReconciler::new(self.config.clone(), mode, seed)
    }

    fn view<T>(&self, read: impl FnOnce(HubSeen) -> T) -> T {
        let (link, mut copy) = (self.hub.link.borrow().clone(), self.copy.lock());
        let changes = self.inbox.update(&mut copy);
        let hub = match &link {
            Link::Connecting => plan::Hub::Connecting,
            Link::Down(cause) => plan::Hub::Down(cause),
            Link::Up => plan::Hub::Up(&copy.export_configs),
        };
        read(HubSeen { hub, changes })
    }

    async fn changed(&self) {
        let mut link = self.link.lock().await;
        tokio::select! {
            _ = link.changed() => {}
            () = self.inbox.changed() => {}
        }
    }

    async fn send(&self, (key, write): HubWrite) -> (HubWrite, WriteResult) {
        let result = match self.hub.client.get() {
            Some(client) => runtime::perform(&write, client, &self.runtime.metrics).await,
            None => Err(WriteError::Outdated),
        };
        if let Some(cause) = result.as_ref().err().filter(|error| **error != WriteError::Outdated) {
            tracing::warn!(module = MODULE, object = %key, %cause, "cannot {write}");
        }
        ((key, write), result)
    }
}

struct Admitter(Store);

impl Admission for Admitter {
    fn validate<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        let findings = admit::review(&request.object, Some(&request.old_object), &self.0.cluster.read());
        Box::pin(async { findings })
    }
}

fn register(registry: &mut Registry, runtime: Runtime, hub: Arc<Hub>) {
    metrics::on_scrape(registry, move |scrape| {
        let up = *hub.link.borrow() == Link::Up;
        scrape.flag("postern_hub_connected", "Whether KubeSlice's hub is being followed.", up)?;
        // Only the leader reports exports, so that sums and alerts count each once.
        let (cluster, leads) = (runtime.store.cluster.read(), runtime.leadership.leads());
        let mut gauge = |name, help, value: fn(&ExportStatus) -> usize| {
            let values = cluster.exports.iter().filter(|_| leads).map(|(key, export)| {
                ([export.spec.slice.clone(), key.namespace.clone(), key.name.clone()], value(&export.status) as u64)
            });
            scrape.gauges(name, help, ["slice", "namespace", "name"], values)
        };
        gauge("postern_export_ready", "Whether an export is READY.", |it| {
            (it.export_status == ExportStatus::READY).into()
        })?;
        gauge("postern_export_endpoints", "The pods that an export offers.", |it| it.available_endpoints)?;
        gauge("postern_export_aliases", "The aliases that an export offers.", |it| it.aliases.len())
    });
}
