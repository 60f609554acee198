//! Accepts TLS connections and serves HTTP/1.1 on them until shutdown.

use std::{io, pin::pin, sync::Arc, time::Duration};

use axum::Router;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use rustls::{ServerConfig, server::ResolvesServerCert};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{
    connections::{Connection, Connections},
    limits,
};

/// Serves `router` until `shutdown` is cancelled, then waits for the requests in flight.
///
/// `resolver` is asked at every handshake, so certificates can change at any time.
pub async fn serve(
    listener: TcpListener,
    resolver: Arc<dyn ResolvesServerCert>,
    router: Router,
    shutdown: CancellationToken,
) -> io::Result<()> {
    let mut config = ServerConfig::builder_with_provider(Arc::new(webhook_certs::crypto_provider()))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_no_client_auth()
        .with_cert_resolver(resolver);
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));

    let mut connections = Connections::default();
    let mut tasks = JoinSet::new();
    while let Some(accepted) = shutdown.run_until_cancelled(listener.accept()).await {
        while tasks.try_join_next().is_some() {}
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                // Running out of file descriptors passes, and retrying at once would spin.
                tracing::warn!(%error, "cannot accept a webhook connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let connection = connections.admit(peer.ip());
        let served = converse(stream, acceptor.clone(), router.clone(), Arc::clone(&connection), shutdown.clone());
        tasks.spawn(async move {
            tokio::select! {
                () = connection.expired() => {}
                result = served => if let Err(error) = result {
                    tracing::debug!(peer = %connection.peer, %error, "a webhook connection failed");
                }
            }
        });
    }

    drop(listener);
    let drained = async { while tasks.join_next().await.is_some() {} };
    if tokio::time::timeout(limits::DRAIN_TIMEOUT, drained).await.is_err() {
        tracing::warn!(connections = tasks.len(), "closing webhook connections that did not finish in time");
    }
    Ok(())
}

async fn converse(
    stream: TcpStream,
    acceptor: TlsAcceptor,
    router: Router,
    connection: Arc<Connection>,
    shutdown: CancellationToken,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let stream = acceptor.accept(stream).await?;
    let service = service_fn(move |request| {
        connection.request_began();
        router.clone().oneshot(request)
    });
    // hyper's header timeout also runs between requests; `Connection` tells the two waits apart.
    let mut http = pin!(
        http1::Builder::new()
            .header_read_timeout(None)
            .max_header_size(limits::HEADER_BYTES)
            .max_buf_size(4 * limits::HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service)
    );
    if let Some(result) = shutdown.run_until_cancelled(http.as_mut()).await {
        return result.map_err(io::Error::other);
    }
    http.as_mut().graceful_shutdown();
    http.await.map_err(io::Error::other)
}
