//! The plain HTTP port: liveness, readiness, status and metrics.

use std::sync::Arc;

use axum::{
    Json, Router,
    http::{
        StatusCode,
        header::{CONNECTION, CONTENT_TYPE},
    },
    middleware::map_response,
    response::Response,
    routing::get,
};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::net::TcpListener;

use super::ReplicaStatus;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `obstacle` says why the process should get no requests, if it should not.
pub fn router(
    registry: Registry,
    obstacle: impl Fn() -> Option<&'static str> + Clone + Send + Sync + 'static,
    status: impl Fn() -> ReplicaStatus + Clone + Send + Sync + 'static,
) -> Router {
    let ready = move || {
        std::future::ready(obstacle().map_or((StatusCode::OK, "ok"), |why| (StatusCode::SERVICE_UNAVAILABLE, why)))
    };
    metrics(registry)
        .route("/healthz", get(async || "ok"))
        .route("/readyz", get(ready))
        .route("/status", get(move || std::future::ready(Json(status()))))
}

/// Says that the process lives and is not ready, until `start` is done.
pub async fn serve_while<T>(
    listener: TcpListener,
    start: impl Future<Output = T>,
) -> std::io::Result<(TcpListener, T)> {
    let listener = listener.into_std()?;
    let starting = get(async || (StatusCode::SERVICE_UNAVAILABLE, "waiting for the API server"));
    // A connection that stayed open would get these answers for ever.
    let close = map_response(async |response: Response| ([(CONNECTION, "close")], response));
    let routes = Router::new().route("/healthz", get(async || "ok")).fallback_service(starting).layer(close);
    let served = axum::serve(TcpListener::from_std(listener.try_clone()?)?, routes);
    let started = tokio::select! {
        started = start => started,
        _ = served.into_future() => return Err(std::io::Error::other("the port of the probes has closed")),
    };
    Ok((TcpListener::from_std(listener)?, started))
}

pub fn metrics(registry: Registry) -> Router {
    let registry = Arc::new(registry);
    let metrics = move || {
        let mut text = String::new();
        let encoded = encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        std::future::ready(encoded.map(|()| ([(CONTENT_TYPE, OPEN_METRICS)], text)))
    };
    Router::new().route("/metrics", get(metrics))
}
