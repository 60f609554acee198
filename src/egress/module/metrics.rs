//! The figures of OVN's connection, and of each gateway's status.

use prometheus_client::registry::Registry;

use crate::{
    api::gateway::{status::Status, v2::Gateway},
    egress::render::{has_blocked_sources, has_outage, serving_replicas},
    ovn::{Link, Ovn},
    runtime::{Runtime, metrics},
};

type Figure = fn(&Gateway, &Status) -> u64;

const OF_GATEWAYS: [(&str, &str, Figure); 6] = [
    ("ready", "Whether a gateway that should have replicas is Ready.", |_, status| status.ready.into()),
    ("served", "Whether it has ever carried traffic.", |_, status| status.served.into()),
    ("wanted_replicas", "Its spec.replicas.", |gateway, _| gateway.spec.replicas.unwrap_or(1).unsigned_abs().into()),
    ("serving_replicas", "Its replicas that carry traffic.", |_, status| serving_replicas(status) as u64),
    ("outage", "Whether it has served, and now no traffic gets through.", |gateway, status| {
        (gateway.metadata.deletion_timestamp.is_none() && has_outage(status)).into()
    }),
    ("sources_blocked", "Whether a NetworkPolicy or an ACL cuts off any source.", |_, it| {
        has_blocked_sources(it).into()
    }),
];

pub fn register(registry: &mut Registry, runtime: Runtime, ovn: Ovn) {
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
        OF_GATEWAYS.into_iter().try_for_each(|(name, help, figure)| {
            let gateways = cluster.gateways.iter().filter(|(_, gateway)| leads && gateway.spec.replicas != Some(0));
            let values = gateways.filter_map(|(key, gateway)| {
                Some(([key.namespace.clone(), key.name.clone()], figure(gateway, gateway.status.as_ref()?)))
            });
            scrape.gauges(&format!("postern_gateway_{name}"), help, ["namespace", "name"], values)
        })
    });
}
