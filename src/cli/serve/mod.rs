//! `postern serve`: puts the parts together, and takes them apart in order.

mod args;
mod cloud_routes;
mod egress;
mod exports;
mod gateway_node;
mod networks;

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow};
use prometheus_client::registry::Registry;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;

pub use self::args::Args;
use crate::{
    egress::webhook::Converter,
    runtime::{
        Elector, Host, Runtime, Store, Watches,
        events::Events,
        metrics::{self, Controllers},
        operations,
    },
    webhook::{self, Routes},
};

/// How long webhooks are still served after a signal, while API servers learn that this replica is going.
const DRAIN: Duration = Duration::from_secs(3);

pub async fn run(Args { process, tls, modules, kube }: Args) -> anyhow::Result<()> {
    process.start_logging()?;
    let modules = modules.checked(&process)?;
    let client = kube.client().await?;
    let webhook_listener = listen(process.bind_address, process.webhook_port, "--webhook-port").await?;
    let operations_listener = listen(process.bind_address, process.metrics_port, "--metrics-port").await?;
    let identity = process.pod_name.clone().unwrap_or_else(|| format!("postern-{:016x}", fastrand::u64(..)));
    tracing::info!(version = env!("CARGO_PKG_VERSION"), identity, "starting");

    let mut registry = Registry::default();
    let certificates = Arc::new(tls.certificates(client.clone(), &process));
    let elector = Elector::new(client.clone(), &process.namespace, &process.name, &identity);
    let runtime = Runtime {
        store: Store::default(),
        leadership: elector.leadership(),
        events: Events::new(client.clone(), &identity),
        metrics: Controllers::new(&mut registry),
        client,
    };
    let watches = Watches::new(runtime.client.clone(), runtime.store.clone());
    // Conversion is served in every mode, because stored gateways must stay readable.
    let routes = Routes::new(&mut registry).conversion(Arc::new(Converter));
    let (routes, controllers) = Host::new(&runtime, &watches, &mut registry).start(modules, routes);
    metrics::register(&mut registry, watches, elector.leadership(), {
        let certificates = certificates.clone();
        move || [("serving", certificates.not_after()), ("ca", certificates.ca_not_after())]
    });

    let [stopping, drained, idle] = std::array::from_fn(|_| CancellationToken::new());
    let operations = operations::router(registry, {
        let (certificates, stopping) = (certificates.clone(), stopping.clone());
        move || match (stopping.is_cancelled(), certificates.ready()) {
            (true, _) => Some("shutting down"),
            (_, false) => Some("waiting for the webhook certificate"),
            _ => None,
        }
    });
    let mut webhooks =
        tokio::spawn(webhook::serve(webhook_listener, certificates.resolver(), routes.into_router(), drained.clone()));
    // None of these ends of its own accord.
    let mut tasks = JoinSet::new();
    tasks.spawn(async { drop(axum::serve(operations_listener, operations).await) });
    tasks.spawn(certificates.run());
    let election = (!controllers.is_empty()).then(|| tokio::spawn(elector.run(idle.clone())));
    for controller in controllers {
        tasks.spawn(controller);
    }

    let result = tokio::select! {
        signal = signal() => {
            tracing::info!("shutting down");
            stopping.cancel();
            tokio::time::sleep(DRAIN).await;
            drained.cancel();
            signal.and(webhooks.await?).context("cannot shut down in order")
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

/// Without an address, listens on both families, or on IPv4 where the kernel has no IPv6.
async fn listen(address: Option<IpAddr>, port: u16, flag: &str) -> anyhow::Result<TcpListener> {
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
async fn signal() -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        result = tokio::signal::ctrl_c() => result,
    }
}

#[cfg(not(unix))]
async fn signal() -> io::Result<()> {
    tokio::signal::ctrl_c().await
}
