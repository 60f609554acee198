//! Drives the router directly. `connections` covers what needs a socket.

mod connections;

use std::sync::Arc;

use axum::{
    Router,
    body::{Body, Bytes},
    http::StatusCode,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use futures::{StreamExt, future::BoxFuture, stream};
use prometheus_client::registry::Registry;
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};
use tower::ServiceExt;

use super::{Admission, Conversion, Request, Routes, budget::Budget, limits, refusal::Refusal};
use crate::api::{Finding, Findings, Severity};

/// Reports the `errors` and `warnings` that the object lists, and defaults `replicas`.
struct Rules;

impl Admission for Rules {
    fn validate<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        let listed = move |key: &'static str, severity| {
            let messages = request.object[key].as_array().into_iter().flatten().filter_map(Value::as_str);
            messages.enumerate().map(move |(index, message)| Finding {
                severity,
                field: format!("{key}[{index}]"),
                message: message.to_owned(),
            })
        };
        Box::pin(
            async move { listed("errors", Severity::Error).chain(listed("warnings", Severity::Warning)).collect() },
        )
    }

    fn mutate(&self, _: &Request, object: &mut Value) {
        object.as_object_mut().unwrap().entry("replicas").or_insert(json!(1));
    }
}

impl Conversion for Rules {
    fn convert(&self, mut object: Value, api_version: &str) -> Result<Value, String> {
        if object["broken"] == true {
            return Err("it is broken".to_owned());
        }
        object["apiVersion"] = api_version.into();
        Ok(object)
    }
}

fn router_with(registry: &mut Registry) -> Router {
    Routes::new(registry).admission("test", Arc::new(Rules)).conversion(Arc::new(Rules)).into_router()
}

fn router() -> Router {
    router_with(&mut Registry::default())
}

fn admission(object: &Value) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "u1", "operation": "CREATE", "namespace": "shop", "name": "a", "userInfo": {"username": "kim"},
        "resource": {"group": "example.com", "version": "v1", "resource": "things"}, "object": object,
    }})
}

fn conversion(objects: &Value) -> Value {
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": {
        "uid": "u\"2", "desiredAPIVersion": "example.com/v2", "objects": objects,
    }})
}

async fn post(router: &Router, path: &str, body: impl Into<Body>) -> (StatusCode, String) {
    let request = axum::http::Request::post(path).header("content-type", "application/json").body(body.into()).unwrap();
    let response = router.clone().oneshot(request).await.unwrap();
    let status = response.status();
    let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
    (status, String::from_utf8(body.into()).unwrap())
}

async fn review(path: &str, review: &Value) -> Value {
    let (status, body) = post(&router(), path, review.to_string()).await;
    assert_eq!(status, StatusCode::OK, "{body}");
    let mut answer: Value = serde_json::from_str(&body).unwrap();
    assert_eq!((&answer["apiVersion"], &answer["kind"]), (&review["apiVersion"], &review["kind"]));
    assert_eq!(answer["response"]["uid"], review["request"]["uid"]);
    answer["response"].take()
}

async fn assert_refused(path: &str, body: impl Into<Body>, code: u16, reason: &str) {
    let (status, text) = post(&router(), path, body).await;
    assert!(status == code && text.contains(reason), "wanted {code} with {reason:?}, got {status}: {text}");
}

#[tokio::test]
async fn with_a_token_only_a_caller_who_has_it_is_answered() {
    let (token, receiver) = tokio::sync::watch::channel(None);
    let guarded = Routes::new(&mut Registry::default()).with_token(Some(receiver));
    let router = guarded.admission("test", Arc::new(Rules)).conversion(Arc::new(Rules)).into_router();
    let ask = async |path: &str| post(&router, path, admission(&json!({})).to_string()).await;
    assert_eq!(ask("/validate/test/s3cret").await.0, StatusCode::FORBIDDEN, "the token is not known yet");
    token.send_replace(Some("s3cret".into()));
    for path in ["/validate/test", "/mutate/test", "/validate/test/s3cre", "/mutate/test/S3CRET"] {
        let (status, text) = ask(path).await;
        assert!(status == StatusCode::FORBIDDEN && text.contains("only the API server"), "{path}: {status} {text}");
    }
    assert_eq!(ask("/validate/test/s3cret").await.0, StatusCode::OK);
    assert_eq!(ask("/mutate/test/s3cret").await.0, StatusCode::OK);
    assert_eq!(post(&router, "/convert", conversion(&json!([{}])).to_string()).await.0, StatusCode::OK);
}

#[tokio::test]
async fn a_denial_lists_every_error_with_its_field() {
    let object = json!({"kind": "Thing", "errors": ["too big", "too red"], "warnings": ["odd"]});
    let response = review("/validate/test", &admission(&object)).await;
    let status = &response["status"];
    assert_eq!((&response["allowed"], &status["code"]), (&json!(false), &json!(422)));
    assert_eq!(status["message"], "2 problems:\n* errors[0]: too big\n* errors[1]: too red");
    assert_eq!(status["details"]["kind"], "Thing");
    let second = json!({"field": "errors[1]", "message": "too red", "reason": "FieldValueInvalid"});
    assert_eq!(status["details"]["causes"][1], second);
    assert_eq!(response["warnings"], json!(["warnings[0]: odd"]));
}

#[tokio::test]
async fn warnings_allow_the_request_and_fit_a_header() {
    let response = review("/validate/test", &admission(&json!({"warnings": ["two\nlines"]}))).await;
    assert_eq!(response, json!({"uid": "u1", "allowed": true, "warnings": ["warnings[0]: two lines"]}));
}

#[tokio::test]
async fn findings_past_the_limit_are_counted() {
    let many = vec!["bad"; limits::FINDINGS + 7];
    let response = review("/validate/test", &admission(&json!({"errors": many, "warnings": many}))).await;
    let last = &response["status"]["details"]["causes"][limits::FINDINGS];
    assert_eq!(last["message"], "7 more problems, from this field on, are not listed");
    assert!(response["warnings"][limits::FINDINGS].as_str().unwrap().starts_with("7 more warnings are not listed"));
}

#[tokio::test]
async fn the_count_of_warnings_is_within_what_the_api_server_passes_on() {
    let response = review("/validate/test", &admission(&json!({"warnings": vec!["x".repeat(200); 100]}))).await;
    let lines: Vec<_> = response["warnings"].as_array().unwrap().iter().map(|line| line.as_str().unwrap()).collect();
    assert!(lines.concat().len() < 4096);
    assert!(lines.last().unwrap().starts_with(&format!("{} more warnings", 101 - lines.len())), "{lines:?}");
}

#[tokio::test]
async fn mutation_patches_only_what_changed() {
    let response = review("/mutate/test", &admission(&json!({"unknown": [1]}))).await;
    let patch: Value = serde_json::from_slice(&STANDARD.decode(response["patch"].as_str().unwrap()).unwrap()).unwrap();
    assert_eq!(patch, json!([{"op": "add", "path": "/replicas", "value": 1}]));
    assert_eq!(response["patchType"], "JSONPatch");
    for object in [json!({"replicas": 0}), Value::Null] {
        assert_eq!(review("/mutate/test", &admission(&object)).await, json!({"uid": "u1", "allowed": true}));
    }
}

#[tokio::test]
async fn ten_thousand_objects_are_converted_in_order() {
    let list = |version: &str| (0..10_000).map(|n| json!({"apiVersion": version, "n": n})).collect::<Value>();
    let response = review("/convert", &conversion(&list("example.com/v1"))).await;
    assert_eq!(response["result"]["status"], "Success");
    assert_eq!(response["convertedObjects"], list("example.com/v2"));
}

#[tokio::test]
async fn a_failed_conversion_names_the_object() {
    let objects = json!([{}, {"broken": true, "metadata": {"namespace": "shop", "name": "b"}}]);
    let response = review("/convert", &conversion(&objects)).await;
    let message = "cannot convert shop/b to example.com/v2: it is broken";
    assert_eq!(response["result"], json!({"status": "Failure", "message": message}));
}

#[tokio::test]
async fn malformed_reviews_are_told_why() {
    assert_refused("/validate/test", "{", 400, "not a valid AdmissionReview: EOF").await;
    assert_refused("/mutate/test", r#"{"apiVersion":"admission.k8s.io/v1"}"#, 400, "missing field `request`").await;
    let beta = admission(&json!({})).to_string().replace("k8s.io/v1", "k8s.io/v1beta1");
    assert_refused("/validate/test", beta, 400, "apiVersion must be admission.k8s.io/v1").await;
    assert_refused("/convert", conversion(&json!([{}, 3])).to_string(), 400, "objects[1] is not an object").await;
    assert_refused("/validate/other", "{}", 404, "check that its module is on").await;
    let untyped = axum::http::Request::post("/convert").body(Body::from("{}")).unwrap();
    assert_eq!(router().oneshot(untyped).await.unwrap().status(), StatusCode::UNSUPPORTED_MEDIA_TYPE);
}

#[tokio::test]
async fn deep_nesting_is_refused() {
    let deep = format!("{}{}", "[".repeat(50_000), "]".repeat(50_000));
    let object = json!({"a": "DEEP"});
    for (path, review) in [("/validate/test", admission(&object)), ("/convert", conversion(&json!([object])))] {
        assert_refused(path, review.to_string().replace("\"DEEP\"", &deep), 400, "recursion limit").await;
    }
}

#[tokio::test]
async fn oversized_bodies_are_refused_whether_announced_or_streamed() {
    assert_refused("/validate/test", vec![b' '; limits::ADMISSION_BODY + 1], 413, "limit of 7 MiB").await;
    let endless = stream::repeat(Bytes::from(vec![b' '; 1 << 16])).map(Ok::<_, std::io::Error>);
    assert_refused("/mutate/test", Body::from_stream(endless), 413, "limit of 7 MiB").await;
    let many = conversion(&json!(vec![0; limits::CONVERSION_OBJECTS + 1]));
    assert_refused("/convert", many.to_string(), 400, "more than 100000 objects").await;
}

#[tokio::test]
async fn a_short_body_that_would_parse_into_too_much_memory_is_refused() {
    let list = format!("[{}0]", r#"{"a":0},"#.repeat(400_000));
    let body = admission(&json!("LIST")).to_string().replace("\"LIST\"", &list);
    assert_refused("/validate/test", body, 413, "too many JSON values").await;
}

#[tokio::test]
async fn a_body_that_stalls_times_out() {
    let stalled = Body::from_stream(stream::pending::<std::io::Result<Bytes>>());
    assert_refused("/validate/test", stalled, 408, "within 10 s").await;
}

#[test]
fn large_requests_share_a_budget_and_small_ones_need_none() {
    let budget = Budget::default();
    let (mut first, mut second) = (budget.open(), budget.open());
    first.set(limits::OWN_MEMORY + limits::SHARED_MEMORY).unwrap();
    assert!(matches!(second.set(limits::OWN_MEMORY + 1), Err(Refusal::Busy)));
    second.set(limits::OWN_MEMORY).unwrap();
    drop(first);
    second.set(limits::OWN_MEMORY + limits::SHARED_MEMORY).unwrap();
}

#[tokio::test]
async fn requests_are_counted_by_route_and_result() {
    let mut registry = Registry::default();
    let router = router_with(&mut registry);
    post(&router, "/validate/test", admission(&json!({"errors": ["no"]})).to_string()).await;
    post(&router, "/convert", "[").await;
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
    for line in [
        r#"postern_admission_requests_total{route="/validate/test",result="denied"} 1"#,
        r#"postern_admission_requests_total{route="/convert",result="malformed"} 1"#,
        r#"postern_admission_duration_seconds_count{route="/convert"} 1"#,
    ] {
        assert!(text.contains(line), "{line} is not in {text}");
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let key = prop_oneof![Just("errors".to_owned()), Just("kind".to_owned()), Just("metadata".to_owned()), ".{0,4}"];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        "(?s).{0,8}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key.clone(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn arbitrary_json_anywhere_in_a_review_gets_an_answer_or_a_400(value in any_json()) {
        let places = [
            "", "/request", "/request/uid", "/request/operation", "/request/resource", "/request/userInfo",
            "/request/object", "/request/objects", "/request/objects/0", "/request/desiredAPIVersion",
        ];
        let reviews = [
            ("/validate/test", admission(&json!({}))),
            ("/mutate/test", admission(&json!({}))),
            ("/convert", conversion(&json!([{}]))),
        ];
        let (runtime, router) = (tokio::runtime::Builder::new_current_thread().enable_time().build()?, router());
        for ((path, review), place) in reviews.iter().flat_map(|review| places.map(|place| (review, place))) {
            let mut review = review.clone();
            let Some(slot) = review.pointer_mut(place) else { continue };
            *slot = value.clone();
            let (status, body) = runtime.block_on(post(&router, path, review.to_string()));
            prop_assert!(status == 400 || (status == 200 && serde_json::from_str::<Value>(&body).is_ok()), "{}", body);
        }
    }
}
