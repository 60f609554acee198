//! Starts the module: its watches, its webhook and its controller.

use std::convert::Infallible;

use futures::future::BoxFuture;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::{admit, choice::Config, reconcile::GatewayNodeReconciler};
use crate::{
    api::{Cluster, Findings, Key, KindLoader, views},
    runtime::{self, Backend, Host, Runtime, metrics, step::Mode},
    webhook::{Admission, Operation, Request},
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

    fn settings(&self) -> Value {
        json!(self.config)
    }

    fn start(self: Box<Self>, host: &mut Host) {
        let (Self { mode, config, account, mut writers }, runtime) = (*self, host.runtime.clone());
        writers.push(account);
        host.admit(MODULE, Admitter { runtime: runtime.clone(), writers });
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
    runtime: Runtime,
    writers: Vec<Key>,
}

impl Admitter {
    /// A failover deletes one Gateway and makes the next at once, sooner than a watch tells of it.
    async fn gateways(&self, namespace: &str) -> Cluster {
        let listed =
            runtime::api(&self.runtime.client, GATEWAYS.kind, Some(namespace)).list(&ListParams::default()).await;
        let mut cluster = Cluster::default();
        for gateway in listed.into_iter().flatten() {
            cluster.insert_manifest(&json!(gateway)).ok();
        }
        cluster
    }
}

impl Admission for Admitter {
    fn validate<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        Box::pin(async {
            let mut findings = admit::writer(request.user.username.as_deref().unwrap_or_default(), &self.writers);
            let is_new = request.operation == Operation::Create;
            let cluster = if is_new { self.gateways(&request.namespace).await } else { Cluster::default() };
            findings.extend(admit::review(&request.object, Some(&request.old_object), &cluster));
            findings
        })
    }
}
