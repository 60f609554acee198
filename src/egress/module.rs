//! Starts the module: its watches, its webhooks and its controller.

use std::sync::Arc;

use futures::future::BoxFuture;
use prometheus_client::registry::Registry;

use super::{
    MODULE, controller, plan,
    webhook::{Admitter, Tenancy},
};
use crate::{
    api::{
        gateway::{LABEL, v2::Gateway},
        views,
    },
    ovn::{self, Link, Ovn},
    runtime::{Mode, Runtime, Watches, metrics},
    webhook::Routes,
};

pub struct Module {
    pub mode: Mode,
    pub plan: plan::Config,
    pub tenancy: Tenancy,
    /// Needed from `observe` up.
    pub ovn: Option<ovn::Config>,
}

impl Module {
    /// Returns the routes with the module's added, and its controller if the mode has one.
    pub fn start(
        self,
        runtime: &Runtime,
        watches: &Watches,
        routes: Routes,
        registry: &mut Registry,
    ) -> (Routes, Option<BoxFuture<'static, ()>>) {
        if self.mode == Mode::Off {
            return (routes, None);
        }
        watches.require::<Gateway>().require::<views::Namespace>().require::<views::Node>();
        watches.allow::<views::Vpc>().allow::<views::Subnet>().allow::<views::Pool>().allow::<views::Attachment>();
        watches.allow::<views::KubeOvnGateway>().allow::<views::NetworkPolicy>().allow::<views::ServiceCidr>();
        let cluster = runtime.store.cluster.clone();
        let admitter = Admitter::new(cluster, runtime.client.clone(), self.plan.admit.clone(), self.tenancy);
        let routes = routes.admission(MODULE, Arc::new(admitter));

        let Some(ovn) = self.ovn.filter(|_| self.mode >= Mode::Observe).map(Ovn::connect) else {
            return (routes, None);
        };
        watches.require::<views::Pod>().labelled::<views::Deployment>(LABEL);
        watches.labelled::<views::ReplicaSet>(LABEL).labelled::<views::Budget>(LABEL);
        register(registry, runtime.clone(), ovn.clone());
        (routes, Some(Box::pin(controller::run(runtime.clone(), ovn, self.plan, self.mode))))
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
