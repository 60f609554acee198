//! `GET /agents/<pod>/metrics`: a gateway pod's metrics, for a Prometheus that has no path into its VPC.

use std::{sync::Arc, time::Duration};

use agent::settings::METRICS_PORT;
use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Path,
    http::{Request, StatusCode, header::HOST},
    response::{IntoResponse, Response},
    routing::get,
};
use hyper_util::rt::TokioIo;
use tokio::sync::Semaphore;

use super::agent_port;
use crate::{api::Key, runtime::Runtime};

/// Anyone can ask, and each request costs the API server a connection.
const MOST_AT_ONCE: usize = 16;
const MOST_BYTES: usize = 1 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);

pub fn routes(runtime: Runtime, namespace: String) -> Router {
    let turns = Arc::new(Semaphore::new(MOST_AT_ONCE));
    let scrape = async move |Path(name): Path<String>| {
        let pod = Key::new(namespace, name);
        if runtime.store.cluster.read().pods.get(&pod).is_none_or(|pod| pod.gateway.is_none()) {
            return (StatusCode::NOT_FOUND, "there is no gateway pod of that name\n").into_response();
        }
        let in_turn = async {
            let _turn = turns.acquire().await?;
            fetch(&runtime, &pod).await
        };
        let fetched = tokio::time::timeout(TIMEOUT, in_turn).await.map_err(Into::into).flatten();
        fetched.unwrap_or_else(|error| {
            (StatusCode::BAD_GATEWAY, format!("cannot read the pod: {error:#}\n")).into_response()
        })
    };
    Router::new().route("/agents/{pod}/metrics", get(scrape))
}

async fn fetch(runtime: &Runtime, pod: &Key) -> anyhow::Result<Response> {
    let (stream, _forward) = agent_port::connect(&runtime.client, pod, METRICS_PORT).await?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let exchange = async move {
        let request = Request::get("/metrics").header(HOST, "localhost").body(Body::empty())?;
        let (parts, body) = sender.send_request(request).await?.into_parts();
        Ok(Response::from_parts(parts, to_bytes(Body::new(body), MOST_BYTES).await?.into()))
    };
    tokio::join!(exchange, connection).0
}
