//! A request's body, for each of the gateways' three webhook routes.

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock},
};

use axum::{
    Router,
    body::{Body, to_bytes},
    http::{Request, Response, StatusCode},
};
use parking_lot::RwLock;
use postern::{
    api::Cluster,
    egress::{Admitter, Converter, Tenancy, admit::Config},
    input,
    webhook::Routes,
};
use prometheus_client::registry::Registry;
use serde_json::Value;
use tower::ServiceExt;

use crate::RUNTIME;

const CLUSTER: [&str; 2] =
    [include_str!("../../e2e/admission/lab.yaml"), include_str!("../../e2e/admission/world.yaml")];

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    let mut cluster = Cluster::default();
    for document in CLUSTER.into_iter().flat_map(|text| input::parse(String::new(), text).ok().unwrap()) {
        cluster.insert_manifest(&document.value).unwrap();
    }
    // It grants nothing, so that the rules of tenancy run too.
    let api_server = tower::service_fn(|_| async {
        Ok::<_, Infallible>(Response::new(Body::from(r#"{"spec": {}, "status": {"allowed": false}}"#)))
    });
    let client = kube::Client::new(api_server, "default");
    let admitter = Admitter::new(Arc::new(RwLock::new(cluster)), client, Config::default(), Tenancy::default());
    let routes = Routes::new(&mut Registry::default()).admission("egress", Arc::new(admitter));
    routes.conversion(Arc::new(Converter)).into_router()
});

/// Accepts a body that some route answers with a review.
pub fn run(bytes: &[u8]) -> bool {
    ["/validate/egress", "/mutate/egress", "/convert"].map(|path| RUNTIME.block_on(ask(path, bytes))).contains(&true)
}

async fn ask(path: &str, bytes: &[u8]) -> bool {
    let request = Request::post(path).header("content-type", "application/json").body(Body::from(bytes.to_vec()));
    let response = ROUTER.clone().oneshot(request.unwrap()).await.unwrap();
    let status = response.status();
    let answer = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    if status != StatusCode::OK {
        assert!(status.is_client_error() && !answer.is_empty(), "{path}: {status}");
        return false;
    }
    let response = &serde_json::from_slice::<Value>(&answer).unwrap()["response"];
    assert!(response["uid"].is_string(), "{response}");
    if response["allowed"] == false {
        assert!(response["status"]["details"]["causes"][0]["message"].is_string(), "no reason: {response}");
    }
    true
}
