//! Starts the module: its watches, its webhook and its controller.

use std::convert::Infallible;

use futures::future::BoxFuture;

use super::{admit, plan::Config, reconcile::GatewayNodeReconciler};
use crate::{
    api::{Findings, Key, KindLoader, views},
    runtime::{self, Backend, Host, Store, metrics, step::Mode},
    webhook::{Admission, Request},
};

const MODULE: &str = "gateway_node";
const GATEWAYS: KindLoader = KindLoader::of::<views::AntreaGateway>();

pub struct Module {
    pub mode: Mode,
    pub config: Config,
    /// Postern's own service account, which may always write.
    pub account: Key,
    pub writers: Vec<Key>,
}

impl runtime::Module for Module {
    fn name(&self) -> &'static str {
        MODULE
    }

    fn mode(&self) -> Mode {
        self.mode
    }

    fn start(self: Box<Self>, host: &mut Host) {
        let (Self { mode, config, account, mut writers }, runtime) = (*self, host.runtime.clone());
        runtime.watches.watch(&[GATEWAYS]);
        writers.push(account);
        host.admit(MODULE, Admitter { store: runtime.store.clone(), writers });
        if mode < Mode::Observe {
            return;
        }
        host.control(mode, config.clone());
        metrics::on_scrape(host.registry, move |scrape| {
            if !runtime.leadership.leads() {
                return Ok(());
            }
            let cluster = runtime.store.cluster.read();
            let eligible = [([], config.eligible(&cluster).len() as u64)];
            scrape.gauges("postern_gateway_node_eligible", "Nodes that could face other clusters.", [], eligible)?;
            let active =
                cluster.antrea_gateways.in_namespace(&config.namespace).map(|(key, _)| ([key.name.clone()], 1));
            scrape.gauges("postern_gateway_node_active", "A node that has a Gateway.", ["node"], active)
        });
    }
}

/// The module writes only to the API server.
impl Backend for Config {
    const MODULE: &'static str = MODULE;
    type Reconciler = GatewayNodeReconciler;

    fn inputs(&self) -> Vec<KindLoader> {
        vec![GATEWAYS, KindLoader::of::<views::Node>(), KindLoader::of::<views::ServiceCidr>()]
    }

    fn reconciler(&self, mode: Mode, seed: u64) -> GatewayNodeReconciler {
        GatewayNodeReconciler::new(self.clone(), mode, seed)
    }

    fn view<T>(&self, read: impl FnOnce(()) -> T) -> T {
        read(())
    }

    async fn send(&self, request: Infallible) -> Infallible {
        request
    }
}

struct Admitter {
    store: Store,
    writers: Vec<Key>,
}

impl Admission for Admitter {
    fn validate<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        let mut findings = admit::writer(request.user.username.as_deref().unwrap_or_default(), &self.writers);
        findings.extend(admit::review(&request.object, Some(&request.old_object), &self.store.cluster.read()));
        Box::pin(async { findings })
    }
}
