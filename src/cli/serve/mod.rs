//! `postern serve`: puts the parts together, and takes them apart in order.

mod args;
mod cloud_routes;
mod egress;
mod exports;
mod gateway_node;
mod kube_ovn;
mod networks;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow};
use axum::{
    extract::State,
    http::{HeaderValue, header::CONNECTION},
    middleware::map_response_with_state,
    response::Response,
};
use futures::FutureExt;
use prometheus_client::registry::Registry;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

pub use self::args::Args;
use self::{args::Process, kube_ovn::KubeOvn};
use crate::{
    egress::Converter,
    runtime::{
        Elector, Host, Module, Recorder, Releases, Replicas, Runtime, Store, Watches, key_secret,
        metrics::{self, Controllers},
        operations,
        published::{Published, PublishedModule},
        step::Mode,
    },
    webhook::{self, Routes},
};

/// How long webhooks are still served after a signal, while API servers learn that this replica is going.
const DRAIN: Duration = Duration::from_secs(3);

/// An API server keeps using its open connections to a replica that has left the Service.
async fn close_if_cut_off(State(replicas): State<Replicas>, mut response: Response) -> Response {
    if replicas.is_cut_off_alone() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

pub async fn run(Args { process, tls, modules, kube }: Args) -> anyhow::Result<()> {
    process.start_logging()?;
    let client = kube.client().await?;
    let webhook_listener = listen(process.bind_address, process.webhook_port, "--webhook-port").await?;
    let operations_listener = listen(process.bind_address, process.metrics_port, "--metrics-port").await?;
    let discovery = modules.discovery();
    let kube_ovn_namespace = discovery.namespace.clone();
    let kube_ovn = KubeOvn::new(client.clone(), discovery);
    let mut signal = Box::pin(signal());
    let find = async { if modules.need_kube_ovn() { Some(kube_ovn.find().await) } else { None } };
    let (operations_listener, found) = tokio::select! {
        biased;
        signal = &mut signal => return Ok(signal?),
        started = operations::serve_while(operations_listener, find) => started?,
    };
    let fit = modules.fit(&kube_ovn.controller().borrow());
    let mut modules = modules.checked(&process, &kube_ovn)?;
    modules.retain(|module| module.mode() > Mode::Off);
    let identity = process.pod_name.clone().unwrap_or_else(|| format!("postern-{:016x}", fastrand::u64(..)));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), identity, "starting");

    let mut registry = Registry::default();
    let token = watch::Sender::new(None);
    let required_token = tls.writes_webhooks().then(|| token.subscribe());
    let certificates = Arc::new(tls.certificates(client.clone(), &process, token.subscribe()));
    let (store, replicas) = (Store::default(), Replicas::default());
    let watches = Watches::new(client.clone(), store.clone(), None);
    let elector = Elector::new(client.clone(), &process.namespace, &process.name, &identity, watches.clone());
    let runtime = Runtime {
        store,
        watches,
        leadership: elector.leadership(),
        releases: Releases::default(),
        recorder: Recorder::new(client.clone(), &identity),
        metrics: Controllers::new(&mut registry),
        client: client.clone(),
    };
    let published = published(&process, kube_ovn_namespace, &modules);
    tokio::spawn(published.publish(client.clone(), process.namespace.clone(), process.name.clone()));
    // Conversion is served in every mode, because stored gateways must stay readable.
    let routes = Routes::new(&mut registry).conversion(Arc::new(Converter)).with_token(required_token.clone());
    let mut host = Host::new(&runtime, &mut registry, required_token.is_some());
    for module in modules {
        module.start(&mut host);
    }
    let routes = host.routes(routes);
    host.spawn(key_secret::keep(runtime.clone(), process.release(), token));
    host.spawn(replicas.clone().follow(client.clone(), process.namespace.clone(), process.name.clone()));
    if host.controls {
        host.spawn(runtime.releases.clone().follow(client, process.name.clone()));
    }
    let Host { health, tasks: module_tasks, controls, stopping, operations: module_routes, .. } = host;
    metrics::register(&mut registry, runtime.watches.clone(), elector.leadership(), {
        let certificates = certificates.clone();
        move || [("serving", certificates.not_after()), ("ca", certificates.ca_not_after())]
    });

    let [drained, idle] = std::array::from_fn(|_| CancellationToken::new());
    let obstacle = {
        let (certificates, stopping, replicas) = (certificates.clone(), stopping.clone(), replicas.clone());
        move || match (stopping.is_cancelled(), certificates.ready(), replicas.is_cut_off_alone()) {
            (true, ..) => Some("shutting down"),
            (_, false, _) => Some("waiting for the webhook certificate"),
            (.., true) => Some("cannot reach the API server, while another replica can"),
            _ => None,
        }
    };
    let webhook_router = routes.into_router().layer(map_response_with_state(replicas.clone(), close_if_cut_off));
    let health = Arc::new(health);
    let operations =
        operations::router(registry, obstacle, move || health.status(replicas.reaches_api_server(), &runtime));
    let mut webhooks =
        tokio::spawn(webhook::serve(webhook_listener, certificates.resolver(), webhook_router, drained.clone()));
    // None of these ends of its own accord.
    let mut tasks = JoinSet::new();
    tasks.spawn(async { drop(axum::serve(operations_listener, operations.merge(module_routes)).await) });
    tasks.spawn(certificates.run());
    let leadership = elector.leadership();
    let outdated = kube_ovn.until_outdated(found, fit, move || leadership.leads()).map(Ok);
    let ended = futures::future::select(signal, Box::pin(outdated));
    let election = controls.then(|| tokio::spawn(elector.run(idle.clone())));
    for task in module_tasks {
        tasks.spawn(task);
    }

    let result = tokio::select! {
        ended = ended => {
            tracing::info!("shutting down");
            stopping.cancel();
            tokio::time::sleep(DRAIN).await;
            drained.cancel();
            ended.factor_first().0.and(webhooks.await?).context("cannot shut down in order")
        }
        end = &mut webhooks => Err(anyhow!("the webhook server stopped: {end:?}")),
        end = tasks.join_next() => Err(anyhow!("a task stopped: {end:?}")),
    };
    // The controllers have stopped writing before the Lease is free.
    tasks.shutdown().await;
    idle.cancel();
    if let Some(election) = election {
        election.await?;
    }
    result
}

fn published(process: &Process, kube_ovn_namespace: String, modules: &[Box<dyn Module>]) -> Published {
    let describe =
        |it: &dyn Module| (it.name().replace('_', "-"), PublishedModule { mode: it.mode(), settings: it.settings() });
    Published {
        webhook_port: process.webhook_port,
        metrics_port: process.metrics_port,
        kube_ovn_namespace,
        modules: modules.iter().map(|module| describe(&**module)).collect(),
    }
}

/// Without an address, listens on both families, or on IPv4 where the kernel has no IPv6.
pub(super) async fn listen(address: Option<IpAddr>, port: u16, flag: &str) -> anyhow::Result<TcpListener> {
    let bind = |address: IpAddr| TcpListener::bind((address, port));
    let listener = match bind(address.unwrap_or(Ipv6Addr::UNSPECIFIED.into())).await {
        Err(error) if address.is_none() && error.kind() != io::ErrorKind::AddrInUse => {
            bind(Ipv4Addr::UNSPECIFIED.into()).await
        }
        result => result,
    };
    listener.with_context(|| format!("cannot listen on port {port}; choose another with {flag}"))
}

#[cfg(unix)]
pub(super) async fn signal() -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        result = tokio::signal::ctrl_c() => result,
    }
}

#[cfg(not(unix))]
pub(super) async fn signal() -> io::Result<()> {
    tokio::signal::ctrl_c().await
}
