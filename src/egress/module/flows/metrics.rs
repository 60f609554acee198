//! The figures of flow logs. Only the leader gives them, so that sums count each connection once.

use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::registry::Registry;

use crate::{
    egress::flows::{Loss, Store},
    runtime::{Runtime, metrics},
};

pub fn register(registry: &mut Registry, runtime: Runtime, store: Arc<Mutex<Store>>) {
    metrics::on_scrape(registry, move |scrape| {
        let (store, leads) = (store.lock(), runtime.leadership.leads());
        let has_logs = |key| runtime.store.cluster.read().gateways.get(key).is_some_and(|it| it.spec.has_flow_logs());
        let gateways: Vec<_> = store.gateways().filter(|(key, _)| leads && has_logs(key)).collect();
        let gateways = || gateways.iter().map(|(key, flows)| (&key.namespace, &key.name, *flows));
        let totals =
            || gateways().flat_map(|(of, name, flows)| flows.by_namespace.iter().map(move |it| (of, name, it)));

        scrape.counters(
            ("postern_flow_connections", "Connections that a namespace's pods opened through a gateway."),
            ["namespace", "name", "source_namespace"],
            totals().map(|(of, name, (source, it))| ([of, name, source].map(Clone::clone), it.connections)),
        )?;
        scrape.counters(
            ("postern_flow_bytes", "Bytes of those connections, IP headers included."),
            ["namespace", "name", "source_namespace", "direction"],
            totals().flat_map(|(of, name, (source, it))| {
                let directions = ["outbound", "inbound"].into_iter().zip(it.bytes);
                directions.map(move |(direction, bytes)| ([of, name, source, direction].map(Into::into), bytes))
            }),
        )?;
        scrape.counters(
            ("postern_flow_records", "Records of connections that have ended."),
            ["namespace", "name"],
            gateways().map(|(of, name, flows)| ([of, name].map(Clone::clone), flows.recorded)),
        )?;
        scrape.counters(
            ("postern_flow_records_lost", "Records that an agent or an output had no room for."),
            ["namespace", "name", "reason"],
            gateways().flat_map(|(of, name, flows)| {
                Loss::ALL.map(|(loss, reason)| ([of, name, reason].map(Into::into), flows.lost[loss as usize]))
            }),
        )?;
        scrape.gauges(
            "postern_flow_unread_agents",
            "Running replicas whose records cannot be read.",
            ["namespace", "name"],
            gateways().map(|(of, name, flows)| ([of, name].map(Clone::clone), flows.unread.len() as u64)),
        )
    });
}
