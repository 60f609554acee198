//! The plain HTTP port: liveness, readiness, status and metrics.

use std::sync::Arc;

use axum::{
    Json, Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus_client::{encoding::text::encode, registry::Registry};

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

pub fn metrics(registry: Registry) -> Router {
    let registry = Arc::new(registry);
    let metrics = move || {
        let mut text = String::new();
        let encoded = encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        std::future::ready(encoded.map(|()| ([(CONTENT_TYPE, OPEN_METRICS)], text)))
    };
    Router::new().route("/metrics", get(metrics))
}
