//! Starts the module: its watches, its webhooks and its controller.

use futures::{FutureExt, future::BoxFuture};
use prometheus_client::registry::Registry;
use serde_json::Value;

use super::{
    admit::{self, World},
    reconcile::NetworksReconciler,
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
        self, Backend, Host, OvnBackend, Runtime, Store, metrics,
        step::{Mode, OvnReply, OvnRequest, OvnSeen},
    },
    webhook::{Admission, Request},
};

const MODULE: &str = "networks";
const INPUTS: [KindLoader; 2] = [KindLoader::of::<Network>(), KindLoader::of::<Subnet>().optional()];

pub struct Module {
    pub mode: Mode,
    pub router: String,
    /// Needed from `observe` up.
    pub ovn: Option<ovn::Config>,
}

impl runtime::Module for Module {
    fn name(&self) -> &'static str {
        MODULE
    }

    /// The name of the router.
    fn settings(&self) -> Value {
        self.router.as_str().into()
    }

    fn mode(&self) -> Mode {
        self.mode
    }

    fn start(self: Box<Self>, host: &mut Host) {
        let (Self { mode, router, ovn }, runtime) = (*self, host.runtime.clone());
        runtime.watches.watch(&INPUTS);
        let ovn = ovn.map(|config| host.connect_ovn(config));
        host.admit(MODULE, Admitter { store: runtime.store.clone(), router: router.clone(), ovn: ovn.clone() });
        if let Some(ovn) = ovn {
            register(host.registry, runtime.clone(), ovn.clone());
            host.control(mode, NetworksBackend { ovn: OvnBackend { ovn, runtime }, router });
        }
    }
}

struct NetworksBackend {
    ovn: OvnBackend<NetworkCache>,
    router: String,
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

    fn view<T>(&self, read: impl FnOnce(OvnSeen<NetworkCache>) -> T) -> T {
        self.ovn.view(read)
    }

    async fn changed(&self) {
        self.ovn.ovn.changed().await;
    }

    async fn send(&self, request: OvnRequest) -> OvnReply {
        self.ovn.send(request).await
    }
}

struct Admitter {
    store: Store,
    router: String,
    ovn: Option<Ovn<NetworkCache>>,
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
