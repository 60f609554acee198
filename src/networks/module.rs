//! Starts the module: its watches, its webhooks and its controller.

use futures::{FutureExt, future::BoxFuture};
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};

use super::{
    admit::{self, World},
    kube_ovn,
    reconcile::{NetworksReconciler, Seen},
};
use crate::{
    api::{
        Findings, KindLoader,
        views::{
            Network, Subnet,
            ovn4nfv::{CREATE_FAILED, CREATED, DELETE_FAILED},
        },
    },
    ovn::{self, Link, NetworkCache, Ovn},
    runtime::{
        self, Backend, BackendKind, Host, OvnBackend, Runtime, Store, metrics,
        step::{Mode, OvnReply, OvnRequest},
    },
    webhook::{Admission, Request},
};

const MODULE: &str = "networks";
const INPUTS: [KindLoader; 2] = [KindLoader::of::<Network>(), KindLoader::of::<Subnet>().optional()];

pub struct Module {
    pub mode: Mode,
    pub settings: Settings,
    /// Needed from `observe` up.
    pub ovn: Option<ovn::Config>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub router: String,
    /// Whether the database is another than that of the `egress` module.
    pub has_own_database: bool,
    /// Whether kube-ovn is taken to spare other programs' rows, without a look at its Deployment.
    pub assume_external_vpc: bool,
}

impl runtime::Module for Module {
    fn name(&self) -> &'static str {
        MODULE
    }

    fn settings(&self) -> Value {
        json!(self.settings)
    }

    fn mode(&self) -> Mode {
        self.mode
    }

    fn start(self: Box<Self>, host: &mut Host) {
        let (Self { mode, settings, ovn }, runtime) = (*self, host.runtime.clone());
        let Settings { router, has_own_database, assume_external_vpc } = settings;
        runtime.watches.watch(&INPUTS);
        let kind = if has_own_database { BackendKind::NetworksOvn } else { BackendKind::Ovn };
        let ovn = ovn.map(|config| host.connect_ovn(kind, config));
        let spared = watch::Sender::new(assume_external_vpc.then_some(true));
        let store = runtime.store.clone();
        host.admit(MODULE, Admitter { store, router: router.clone(), ovn: ovn.clone(), spared: spared.subscribe() });
        if let Some(ovn) = ovn {
            if !assume_external_vpc {
                host.spawn(kube_ovn::follow(runtime.client.clone(), spared.clone()));
            }
            register(host.registry, runtime.clone(), ovn.clone());
            let changes = spared.subscribe().into();
            host.control(mode, NetworksBackend { ovn: OvnBackend { ovn, runtime }, router, spared, changes });
        }
    }
}

struct NetworksBackend {
    ovn: OvnBackend<NetworkCache>,
    router: String,
    spared: watch::Sender<Option<bool>>,
    changes: Mutex<watch::Receiver<Option<bool>>>,
}

impl Backend for NetworksBackend {
    const MODULE: &'static str = MODULE;
    type Reconciler = NetworksReconciler;

    fn inputs(&self) -> Vec<KindLoader> {
        INPUTS.into()
    }

    fn reconciler(&self, mode: Mode, seed: u64) -> NetworksReconciler {
        NetworksReconciler::new(self.router.clone(), mode, seed)
    }

    fn view<T>(&self, read: impl FnOnce(Seen) -> T) -> T {
        let is_spared = *self.spared.borrow();
        self.ovn.view(|ovn| read(Seen { ovn, is_spared }))
    }

    async fn changed(&self) {
        let mut spared = self.changes.lock().await;
        tokio::select! {
            () = self.ovn.ovn.changed() => {}
            _ = spared.changed() => {}
        }
    }

    async fn send(&self, request: OvnRequest) -> OvnReply {
        self.ovn.send(request).await
    }
}

struct Admitter {
    store: Store,
    router: String,
    ovn: Option<Ovn<NetworkCache>>,
    spared: watch::Receiver<Option<bool>>,
}

impl Admission for Admitter {
    fn validate<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        async move {
            if !request.object.is_object() {
                return Findings::default();
            }
            let cluster = self.store.cluster.read();
            let cache = self.ovn.as_ref().filter(|ovn| matches!(ovn.link(), Link::Up { .. })).map(Ovn::read);
            let world = World { cluster: &cluster, router: &self.router, cache: cache.as_deref() };
            let mut findings = admit::review(&request.object, Some(&request.old_object), world);
            if *self.spared.borrow() == Some(false) && cache.is_some_and(|cache| cache.is_used_by_kube_ovn()) {
                findings.warn("spec", format!("it gets no rows, because {}", kube_ovn::SWEEP));
            }
            if !cluster.networks.synced {
                findings
                    .warn("spec", "Postern has not listed the other Networks yet, so it did not check against them");
            }
            findings
        }
        .boxed()
    }

    fn mutate(&self, request: &Request, object: &mut Value) {
        admit::defaults(object, Some(&request.old_object));
    }
}

fn register(registry: &mut Registry, runtime: Runtime, ovn: Ovn<NetworkCache>) {
    metrics::on_scrape(registry, move |scrape| {
        let up = matches!(ovn.link(), Link::Up { .. });
        scrape.flag("postern_networks_ovn_connected", "Whether the networks module is following OVN.", up)?;
        // Only the leader reports Networks, so that sums count each once.
        let (cluster, leads) = (runtime.store.cluster.read(), runtime.leadership.leads());
        let count = |state: &str| cluster.networks.iter().filter(|(_, network)| network.status.state == state).count();
        let states = [CREATED, CREATE_FAILED, DELETE_FAILED].into_iter().filter(|_| leads);
        let counts = states.map(|state| ([state.to_owned()], count(state) as u64));
        scrape.gauges("postern_networks", "Networks by their status.state.", ["state"], counts)
    });
}
