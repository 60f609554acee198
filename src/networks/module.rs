//! Starts the module: its watches, its webhooks and its controller.

use futures::{FutureExt, future::BoxFuture};
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};

use super::{
    admit::{self, World},
    plan::SWEEP,
    reconcile::{NetworksReconciler, Seen},
};
use crate::{
    api::{
        Findings, KindLoader,
        views::{
            KubeOvnController, Network, Subnet,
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
    pub ovn: Option<ovn::Location>,
    pub kube_ovn: watch::Receiver<KubeOvnController>,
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
        let (Self { mode, settings, ovn, kube_ovn }, runtime) = (*self, host.runtime.clone());
        let Settings { router, has_own_database, assume_external_vpc } = settings;
        runtime.watches.watch(&INPUTS);
        let kind = if has_own_database { BackendKind::NetworksOvn } else { BackendKind::Ovn };
        let ovn = ovn.map(|location| host.connect_ovn(kind, location));
        let sweeps = Sweeps { kube_ovn, is_ruled_out: assume_external_vpc };
        let store = runtime.store.clone();
        host.admit(MODULE, Admitter { store, router: router.clone(), ovn: ovn.clone(), sweeps: sweeps.clone() });
        if let Some(ovn) = ovn {
            register(host.registry, runtime.clone(), ovn.clone());
            let changes = sweeps.kube_ovn.clone().into();
            host.control(mode, NetworksBackend { ovn: OvnBackend { ovn, runtime }, router, sweeps, changes });
        }
    }
}

/// Whether kube-ovn, on a database that it shares, would delete the rows of Networks.
#[derive(Clone)]
struct Sweeps {
    kube_ovn: watch::Receiver<KubeOvnController>,
    is_ruled_out: bool,
}

impl Sweeps {
    fn spare_networks(&self) -> bool {
        self.is_ruled_out || self.kube_ovn.borrow().spares_other_rows()
    }
}

struct NetworksBackend {
    ovn: OvnBackend<NetworkCache>,
    router: String,
    sweeps: Sweeps,
    changes: Mutex<watch::Receiver<KubeOvnController>>,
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
        let is_spared = self.sweeps.spare_networks();
        self.ovn.view(|ovn| read(Seen { ovn, is_spared }))
    }

    async fn changed(&self) {
        let mut kube_ovn = self.changes.lock().await;
        tokio::select! {
            () = self.ovn.ovn.changed() => {}
            Ok(()) = kube_ovn.changed() => {}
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
    sweeps: Sweeps,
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
            if !self.sweeps.spare_networks() && cache.is_some_and(|cache| cache.is_used_by_kube_ovn()) {
                findings.warn("spec", format!("it gets no rows, because {SWEEP}"));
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
