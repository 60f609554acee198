//! Starts the module: its watches, its webhooks and its controller.

use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use serde_json::{Value, json};

use super::{
    Admitter, Tenancy,
    backend::{EgressBackend, hold_input},
    pods::{PodAdmitter, PodHolder},
    pools::PoolAdmitter,
    removal::{RemovalGuard, create_marker},
};
use crate::{
    api::Key,
    egress::resolve::{ADMISSION_INPUTS, Config},
    ovn::{self, Link, Ovn},
    runtime::{self, Backend, Host, OvnBackend, Runtime, key_secret, metrics, step::Mode},
};

pub struct Module {
    pub mode: Mode,
    pub config: Config,
    pub tenancy: Tenancy,
    /// The release's namespace and name.
    pub release: Key,
    /// Needed from `observe` up.
    pub ovn: Option<ovn::Config>,
}

impl runtime::Module for Module {
    fn name(&self) -> &'static str {
        EgressBackend::MODULE
    }

    fn mode(&self) -> Mode {
        self.mode
    }

    fn settings(&self) -> Value {
        json!(self.config)
    }

    fn start(self: Box<Self>, host: &mut Host) {
        let (Self { mode, config, tenancy, release, ovn }, runtime) = (*self, host.runtime.clone());
        runtime.watches.watch(ADMISSION_INPUTS);
        let cluster = &runtime.store.cluster;
        host.admit(
            EgressBackend::MODULE,
            Admitter::new(cluster.clone(), runtime.client.clone(), config.admit.clone(), tenancy),
        );
        host.admit(PodAdmitter::ROUTE, PodAdmitter::new(cluster.clone(), config.admit.clone()));
        host.admit(PoolAdmitter::ROUTE, PoolAdmitter { cluster: cluster.clone(), config: config.admit.clone() });
        host.admit(PodHolder::ROUTE, PodHolder { cluster: cluster.clone(), config: config.admit.clone() });
        host.admit(RemovalGuard::ROUTE, RemovalGuard { runtime: runtime.clone(), release: release.clone() });
        if mode == Mode::Manage {
            tokio::spawn(create_marker(runtime.client.clone(), release.clone()));
        }

        let Some(ovn) = ovn.filter(|_| mode >= Mode::Observe).map(|config| host.connect_ovn(config)) else { return };
        let (stalled, held) = (Gauge::default(), Gauge::default());
        host.registry.register(
            "postern_ovn_stalled",
            "Whether ovn-northd has stopped passing changes on",
            stalled.clone(),
        );
        host.registry.register("postern_held_pods", "Pods that wait to be routed before they start", held.clone());
        register(host.registry, runtime.clone(), ovn.clone());
        let named_inputs =
            config.hold_webhooks.clone().map(hold_input).into_iter().chain([key_secret::input(&release)]).collect();
        host.control(
            mode,
            EgressBackend { ovn: OvnBackend { ovn, runtime }, config, release, named_inputs, stalled, held },
        );
    }
}

fn register(registry: &mut Registry, runtime: Runtime, ovn: Ovn) {
    metrics::on_scrape(registry, move |scrape| {
        let (up, stats) = (matches!(ovn.link(), Link::Up { .. }), ovn.stats());
        scrape.flag("postern_ovn_connected", "Whether OVN's northbound database is being followed.", up)?;
        scrape.counter("postern_ovn_transactions", "Transactions that OVN committed.", stats.transactions)?;
        scrape.counter(
            "postern_ovn_transaction_failures",
            "Transactions that failed or were cut off.",
            stats.failures,
        )?;
        scrape.counter("postern_ovn_reconnects", "Connections to OVN after the first.", stats.reconnects)?;
        // Only the leader reports gateways, so that sums and alerts count each once.
        let (cluster, leads) = (runtime.store.cluster.read(), runtime.leadership.leads());
        let gateways = cluster.gateways.iter().filter(|(_, gateway)| leads && gateway.spec.replicas != Some(0));
        let ready = gateways.filter_map(|(key, gateway)| {
            Some(([key.namespace.clone(), key.name.clone()], gateway.status.as_ref()?.ready.into()))
        });
        let help = "Whether a gateway that should have replicas is Ready.";
        scrape.gauges("postern_gateway_ready", help, ["namespace", "name"], ready)
    });
}
