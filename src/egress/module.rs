//! Starts the module: its watches, its webhooks and its controller.

use prometheus_client::registry::Registry;

use super::{
    MODULE, controller, plan,
    webhook::{Admitter, PodAdmitter, Tenancy},
};
use crate::{
    api::{
        gateway::{LABEL, v2::Gateway},
        views,
    },
    ovn::{self, Link, Ovn},
    runtime::{self, Host, Mode, Runtime, metrics},
};

pub struct Module {
    pub mode: Mode,
    pub plan: plan::Config,
    pub tenancy: Tenancy,
    /// Needed from `observe` up.
    pub ovn: Option<ovn::Config>,
}

impl runtime::Module for Module {
    fn mode(&self) -> Mode {
        self.mode
    }

    fn start(self: Box<Self>, host: &mut Host) {
        let Host { runtime, watches, .. } = *host;
        watches.require::<Gateway>().require::<views::Namespace>().require::<views::Node>();
        watches.allow::<views::Vpc>().allow::<views::Subnet>().allow::<views::Pool>().allow::<views::Attachment>();
        watches.allow::<views::KubeOvnGateway>().allow::<views::NetworkPolicy>().allow::<views::ServiceCidr>();
        let cluster = runtime.store.cluster.clone();
        let admitter = Admitter::new(cluster, runtime.client.clone(), self.plan.admit.clone(), self.tenancy);
        host.admit(MODULE, admitter);
        host.admit(PodAdmitter::ROUTE, PodAdmitter::new(runtime.store.cluster.clone(), self.plan.admit.clone()));

        let Some(ovn) = self.ovn.filter(|_| self.mode >= Mode::Observe).map(Ovn::connect) else {
            return;
        };
        watches.require::<views::Pod>().labelled::<views::Deployment>(LABEL);
        watches.labelled::<views::ReplicaSet>(LABEL).labelled::<views::Budget>(LABEL);
        watches.require::<views::Service>().one::<views::EndpointSlice>(views::EndpointSlice::API_SERVER);
        register(host.registry, runtime.clone(), ovn.clone());
        host.spawn(controller::run(runtime.clone(), ovn, self.plan, self.mode));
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
