//! Prometheus metrics. The kernel keeps the numbers, so each scrape reads them afresh.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use prometheus_client::metrics::{counter::Counter, family::Family as Labelled, gauge::Gauge};
use prometheus_client::registry::{Metric, Registry};
use tokio::sync::{Mutex, watch};

use super::conntrack;
use super::counters::{Counters, TrackingFailures};
use super::names::Admitter;
use super::readiness::Readiness;
use super::sockets;
use super::speaker::SessionReport;
use crate::Family;
use crate::dataplane::{filter, firewall, source_limits};
use crate::flows::Backlog;
use crate::protocol::election::{Fault, Outcome};
use crate::protocol::probe::{self, Verdict};
use crate::report::BgpSession;
use crate::settings::METRICS_PORT;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Series<M> = Labelled<Vec<(&'static str, &'static str)>, M>;

pub struct Sources {
    pub readiness: watch::Receiver<Readiness>,
    pub sessions: Vec<(Family, watch::Receiver<SessionReport>)>,
    /// Of the election, if the gateway has egress addresses.
    pub outcome: Option<watch::Receiver<Outcome>>,
    pub backlog: watch::Receiver<Backlog>,
    pub verdict: watch::Receiver<Option<Verdict>>,
    pub admitter: Arc<Admitter>,
    pub bgp: watch::Receiver<Vec<BgpSession>>,
}

pub async fn serve(sources: Sources) -> anyhow::Result<()> {
    let listener = sockets::listen(METRICS_PORT).await?;
    let state = Arc::new((sources, Mutex::default()));
    let routes = axum::Router::new().route("/metrics", axum::routing::get(scrape)).with_state(state);
    axum::serve(listener, routes).await.context("cannot serve metrics")
}

/// The ports in use towards the busiest destination, and until when that figure serves.
type PortUse = Mutex<Option<(usize, Instant)>>;

/// It takes a reading of the whole table, which scrapes must not keep the agent busy with.
async fn ports_used(last: &PortUse) -> Option<usize> {
    let mut last = last.lock().await;
    if last.is_none_or(|(_, until)| Instant::now() >= until) {
        let began = Instant::now();
        let connections = tokio::task::spawn_blocking(conntrack::list).await.ok()?.ok()?;
        *last = Some((source_limits::most_ports_used(&connections), Instant::now() + began.elapsed() * 20));
    }
    last.map(|(used, _)| used)
}

async fn scrape(State(state): State<Arc<(Sources, PortUse)>>) -> Response {
    let (sources, port_use) = &*state;
    match render(sources, ports_used(port_use).await) {
        Ok(text) => ([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")).into_response(),
    }
}

fn render(sources: &Sources, ports_used: Option<usize>) -> anyhow::Result<String> {
    let mut registry = Registry::with_prefix("postern_agent");
    add::<Gauge>(&mut registry, "ready", "1 while the pod can forward").set(sources.readiness.borrow().is_ok().into());
    traffic(&mut registry)?;
    connections(&mut registry, ports_used);
    add::<Counter>(&mut registry, "flow_records_lost", "Flow records that no controller read in time")
        .inc_by(sources.backlog.borrow().lost());
    if let Some(verdict) = &*sources.verdict.borrow() {
        add::<Gauge>(&mut registry, "probe_failing", "1 while the pod fails spec.probe")
            .set((verdict.state == probe::State::Failed).into());
    }
    if let Some(outcome) = sources.outcome.as_ref().map(|outcome| outcome.borrow()) {
        add::<Gauge>(&mut registry, "holder", "1 while the pod holds the egress addresses").set(outcome.holds.into());
        add::<Gauge>(&mut registry, "standby_behind", "1 while the pod lacks some of the holder's connections")
            .set(matches!(outcome.fault, Some(Fault::Behind(_))).into());
        add::<Counter>(&mut registry, "takeovers", "Times that the pod took the egress addresses")
            .inc_by(outcome.takeovers);
    }

    add::<Gauge>(&mut registry, "learnt_addresses", "Addresses that listed names have led to, and that are admitted")
        .set(sources.admitter.count().try_into()?);
    let up: Labelled<Vec<(&str, String)>, Gauge> =
        add(&mut registry, "bgp_session_up", "1 while the session is established");
    for BgpSession { peer, fault } in &*sources.bgp.borrow() {
        up.get_or_create(&vec![("peer", peer.to_string())]).set(fault.is_none().into());
    }
    let state: Series<Gauge> = add(&mut registry, "bfd_state", "The session's state: 1 down, 2 init, 3 up");
    let flaps: Series<Counter> = add(&mut registry, "bfd_flaps", "Times that the session left the state up");
    for (family, report) in &sources.sessions {
        let (report, labels) = (*report.borrow(), vec![("family", family.label())]);
        if let Some(current) = report.state {
            state.get_or_create(&labels).set(current as i64);
            flaps.get_or_create(&labels).inc_by(report.flaps);
        }
    }

    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}

fn traffic(registry: &mut Registry) -> anyhow::Result<()> {
    let counters = Counters::read().context("cannot read the firewall's counters")?;
    let packets: Series<Counter> = add(registry, "forwarded_packets", "Packets forwarded");
    let bytes: Series<Counter> = add(registry, "forwarded_bytes", "Bytes forwarded, IP headers included");
    for family in Family::ALL {
        for (direction, name) in [("outbound", firewall::outbound(family)), ("inbound", firewall::inbound(family))] {
            let (count, labels) = (counters.get(&name), vec![("direction", direction), ("family", family.label())]);
            packets.get_or_create(&labels).inc_by(count.packets);
            bytes.get_or_create(&labels).inc_by(count.bytes);
        }
    }
    add::<Counter>(registry, "refused_packets", "Packets dropped as unsolicited, or of a family that is not carried")
        .inc_by(counters.get(firewall::REFUSED).packets);
    add::<Counter>(registry, "denied_packets", "Packets dropped because their destination is not listed")
        .inc_by(counters.get(filter::DENIED).packets);
    add::<Counter>(registry, "relayed_packets", "Packets passed on to the holder of the egress addresses")
        .inc_by(counters.get(firewall::RELAYED).packets);

    let failed: Series<Counter> = add(registry, "failed_translations", "Packets dropped for want of a translation");
    let count = |reason, packets| failed.get_or_create(&vec![("reason", reason)]).inc_by(packets);
    count("invalid", counters.get(firewall::UNTRANSLATABLE).packets);
    count("source_limit", counters.get(firewall::LIMITED).packets);
    // A kernel without nf_conntrack_netlink still has the other metrics to give.
    if let Ok(failures) = TrackingFailures::read() {
        count("no_free_port", failures.no_free_port);
        count("table_full", failures.table_full);
    }
    Ok(())
}

fn connections(registry: &mut Registry, ports_used: Option<usize>) {
    for (name, help, value) in [
        ("connections", "Entries in the pod's connection table", conntrack::count()),
        ("connections_limit", "The size of the connection table, which the node sets", conntrack::capacity()),
        ("ports_used", "The most ports that one address has in use towards one destination and port", ports_used),
        ("ports_limit", "The ports that one address has for each destination and port", Some(source_limits::PORTS)),
    ] {
        if let Some(value) = value.and_then(|value| i64::try_from(value).ok()) {
            add::<Gauge>(registry, name, help).set(value);
        }
    }
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}
