//! Starts the module: its watches, its webhooks and its controller.

use prometheus_client::metrics::gauge::Gauge;
use serde_json::{Value, json};

use super::{
    Admitter, FlowLogs, Tenancy, agent_metrics,
    backend::{EgressBackend, hold_input},
    flows, metrics,
    pods::{PodAdmitter, PodHolder},
    pools::PoolAdmitter,
    removal::{RemovalGuard, create_marker},
};
use crate::{
    api::Key,
    egress::resolve::{ADMISSION_INPUTS, Config},
    ovn,
    runtime::{self, Backend, Host, OvnBackend, key_secret, step::Mode},
};

pub struct Module {
    pub mode: Mode,
    pub config: Config,
    pub tenancy: Tenancy,
    pub flow_logs: FlowLogs,
    /// The release's namespace and name.
    pub release: Key,
    /// Needed from `observe` up.
    pub ovn: Option<ovn::Location>,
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
        let (Self { mode, config, tenancy, flow_logs, release, ovn }, runtime) = (*self, host.runtime.clone());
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

        let Some(ovn) = ovn.filter(|_| mode >= Mode::Observe).map(|it| host.connect_ovn(runtime::BackendKind::Ovn, it))
        else {
            return;
        };
        let (stalled, held) = (Gauge::default(), Gauge::default());
        host.registry.register(
            "postern_ovn_stalled",
            "Whether ovn-northd has stopped passing changes on",
            stalled.clone(),
        );
        host.registry.register("postern_held_pods", "Pods that wait to be routed before they start", held.clone());
        metrics::register(host.registry, runtime.clone(), ovn.clone());
        if mode == Mode::Manage {
            flows::start(
                flow_logs,
                (release.namespace.clone(), config.admit.cluster_router.clone()),
                ovn.clone(),
                host,
            );
            host.serve(agent_metrics::routes(runtime.clone(), release.namespace.clone()));
        }
        let named_inputs =
            config.hold_webhooks.clone().map(hold_input).into_iter().chain([key_secret::input(&release)]).collect();
        host.control(
            mode,
            EgressBackend { ovn: OvnBackend { ovn, runtime }, config, release, named_inputs, stalled, held },
        );
    }
}
