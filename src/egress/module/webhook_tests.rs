//! Drives the real routes, with a function in place of the API server.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::{Body, to_bytes},
    http::{Request, Response, StatusCode},
};
use parking_lot::RwLock;
use prometheus_client::registry::Registry;
use proptest::prelude::*;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::{Admitter, Converter, Tenancy};
use crate::{
    api::{
        Cluster,
        gateway::{CONVERSION, KUBE_OVN, V1, V2},
    },
    egress::admit::{
        Config,
        fixtures::{self, cases, lab, seeded},
    },
    webhook::Routes,
};

/// `admin` may do anything, `autoscaler` may scale anywhere, and `tenant` may use two subnets from its namespace.
fn allows(review: &Value) -> Option<bool> {
    let asked = &review["resourceAttributes"];
    match review["user"].as_str()? {
        "admin" => Some(true),
        "autoscaler" => Some(asked["verb"] == "update" && asked["subresource"] == "scale"),
        "tenant" | "system:serviceaccount:admission:default" => Some(
            asked["verb"] == "use"
                && asked["namespace"] == "admission"
                && (asked["name"] == "external" || asked["name"] == "ovn-default"),
        ),
        _ => None,
    }
}

/// Serves `stored` for every GET.
fn router(cluster: Cluster, tenancy: Tenancy, stored: Value) -> Router {
    let api_server = tower::service_fn(move |request: Request<kube::client::Body>| {
        let stored = stored.clone();
        async move {
            let body = request.into_body().collect_bytes().await.unwrap();
            let answer = match serde_json::from_slice::<Value>(&body) {
                Ok(review) => {
                    allows(&review["spec"]).map(|allowed| json!({"spec": {}, "status": {"allowed": allowed}}))
                }
                Err(_) => Some(stored).filter(Value::is_object),
            };
            let response = Response::builder().status(if answer.is_some() { 200 } else { 500 });
            Ok::<_, Infallible>(response.body(Body::from(answer.unwrap_or_default().to_string())).unwrap())
        }
    });
    let client = kube::Client::new(api_server, "default");
    let admitter = Admitter::new(Arc::new(RwLock::new(cluster)), client, Config::default(), tenancy);
    Routes::new(&mut Registry::default())
        .admission("egress", Arc::new(admitter))
        .conversion(Arc::new(Converter))
        .into_router()
}

fn plain() -> Router {
    router(lab(), Tenancy::default(), Value::Null)
}

async fn post(router: &Router, path: &str, review: &Value) -> (StatusCode, Value) {
    let request = Request::post(path).header("content-type", "application/json").body(Body::from(review.to_string()));
    let response = router.clone().oneshot(request.unwrap()).await.unwrap();
    let status = response.status();
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    (status, serde_json::from_slice::<Value>(&body).unwrap_or_default()["response"].take())
}

fn request(user: &str, version: &str, object: &Value, old: &Value) -> Value {
    let (group, version) = version.split_once('/').unwrap();
    json!({"apiVersion": "admission.k8s.io/v1", "request": {
        "uid": "1", "operation": if old.is_null() { "CREATE" } else { "UPDATE" }, "namespace": "admission", "name": "a",
        "userInfo": {"username": user}, "resource": {"group": group, "version": version, "resource": "gateways"},
        "subResource": (object["kind"] == "Scale").then_some("scale"), "object": object, "oldObject": old,
    }})
}

fn creation(user: &str, version: &str, patch: &Value) -> Value {
    request(user, version, &cases::gateway(version, "a", patch), &Value::Null)
}

fn scaling(user: &str, version: &str, replicas: u8) -> Value {
    let spec = if replicas == 0 { json!({}) } else { json!({"replicas": replicas}) };
    request(user, version, &json!({"kind": "Scale", "spec": spec}), &json!({"kind": "Scale"}))
}

/// Asserts the exact causes of a refusal or, with none, that the request is allowed. Returns the response.
async fn expect(router: &Router, path: &str, review: &Value, expected: &[(&str, &str)]) -> Value {
    let response = post(router, path, review).await.1;
    let causes = response["status"]["details"]["causes"].as_array().into_iter().flatten();
    let said: Vec<_> =
        causes.map(|it| format!("{}: {}", it["field"].as_str().unwrap(), it["message"].as_str().unwrap())).collect();
    let expected: Vec<_> = expected.iter().map(|(field, reason)| ((*field).into(), (*reason).into())).collect();
    assert!(said.len() == expected.len() && cases::missing(&expected, &said).is_empty(), "{said:#?}");
    assert_eq!(response["allowed"], expected.is_empty());
    response
}

const VALIDATE: &str = "/validate/egress";
const MUTATE: &str = "/mutate/egress";
const ONLY_ADMINS: &str = "only someone who may create gateways in every namespace";

fn confined(mut patch: Value) -> Value {
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": "admission"}});
    patch["sources"] = json!([{"pods": {"namespaceSelector": selector}}]);
    patch
}

#[tokio::test]
async fn a_tenant_may_select_only_its_own_pods() {
    let router = plain();
    expect(&router, VALIDATE, &creation("tenant", V2, &confined(json!({}))), &[]).await;
    let by_name = |operator, names| json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": operator, "values": names}]});
    for selector in [
        Value::Null,
        json!({}),
        json!({"matchLabels": {"team": "mine"}}),
        by_name("In", json!(["admission", "other"])),
        by_name("NotIn", json!(["admission"])),
    ] {
        let patch = json!({"sources": [{"pods": {"namespaceSelector": selector}}]});
        expect(
            &router,
            VALIDATE,
            &creation("tenant", V1, &patch),
            &[("spec.selectors[0].namespaceSelector", ONLY_ADMINS)],
        )
        .await;
        expect(&router, VALIDATE, &creation("admin", V1, &patch), &[]).await;
    }
}

#[tokio::test]
async fn a_tenant_is_refused_each_power_and_each_subnet_at_once() {
    let patch = json!({
        "internal": {"subnet": "theirs"},
        "sources": [{"subnets": ["ovn-default"], "cidrs": ["10.16.8.0/24"]}],
        "precedence": 1,
        "workload": {"image": "example.com/mine"},
    });
    let annotation = format!("metadata.annotations[{CONVERSION}]");
    let expected = [
        ("spec.policies[0].subnets", ONLY_ADMINS),
        ("spec.policies[0].ipBlocks", ONLY_ADMINS),
        (&annotation, "spec.precedence of v2: can take traffic from other gateways"),
        ("spec.image", ONLY_ADMINS),
        ("spec.internalSubnet", "you may not use this subnet"),
    ];
    expect(&plain(), VALIDATE, &creation("tenant", V1, &patch), &expected).await;
}

#[tokio::test]
async fn a_tenant_cannot_leave_its_subnet_to_a_vpc_that_comes_later() {
    let review = creation("tenant", V2, &confined(json!({"vpc": "later"})));
    expect(&plain(), VALIDATE, &review, &[("spec.internal.subnet", "you may not use this subnet")]).await;
}

#[tokio::test]
async fn a_tenant_may_label_an_admins_gateway_but_not_edit_it() {
    let (router, old) = (plain(), cases::gateway(V1, "a", &json!({})));
    for (patch, expected) in [
        (json!({"metadata": {"labels": {"a": "b"}}}), &[][..]),
        (json!({"spec": {"replicas": 2}}), &[("spec.policies[0].ipBlocks", ONLY_ADMINS)]),
        (
            json!({"metadata": {"annotations": {CONVERSION: r#"{"whenUnavailable":"Bypass"}"#}}}),
            &[("spec.policies[0].ipBlocks", ONLY_ADMINS)],
        ),
    ] {
        let mut new = old.clone();
        json_patch::merge(&mut new, &patch);
        expect(&router, VALIDATE, &request("tenant", V1, &new, &old), expected).await;
    }
}

#[tokio::test]
async fn listed_namespaces_bind_an_admin_too() {
    let listing = |name: &str| {
        router(lab(), Tenancy { privileged_namespaces: vec![name.into()], ..Tenancy::default() }, Value::Null)
    };
    let field = "spec.sources[0].cidrs";
    expect(
        &listing("infra"),
        VALIDATE,
        &creation("admin", V2, &json!({})),
        &[(field, "in these namespaces may do that: infra")],
    )
    .await;
    expect(&listing("infra"), VALIDATE, &creation("admin", V2, &confined(json!({}))), &[]).await;
    let elsewhere = creation("admin", V2, &confined(json!({"internal": {"subnet": "theirs"}})));
    expect(&listing("infra"), VALIDATE, &elsewhere, &[("spec.internal.subnet", "ServiceAccount default")]).await;
    expect(&listing("admission"), VALIDATE, &creation("admin", V2, &json!({})), &[]).await;
    expect(&listing("admission"), VALIDATE, &creation("tenant", V2, &json!({})), &[(field, ONLY_ADMINS)]).await;
}

#[tokio::test]
async fn tenancy_only_warns_on_kube_ovns_gateways_unless_enforced() {
    let review = creation("tenant", KUBE_OVN, &json!({}));
    let response = expect(&plain(), VALIDATE, &review, &[]).await;
    assert!(response["warnings"][0].as_str().unwrap().contains(ONLY_ADMINS), "{response}");
    let enforcing = router(lab(), Tenancy { enforce_on_kube_ovn: true, ..Tenancy::default() }, Value::Null);
    expect(&enforcing, VALIDATE, &review, &[("spec.policies[0].ipBlocks", ONLY_ADMINS)]).await;
}

#[tokio::test]
async fn kube_ovns_controller_passes_untouched_but_only_in_its_own_group() {
    let tenancy = Tenancy { kube_ovn_users: vec!["admin".into()], ..Tenancy::default() };
    let (router, patch) = (router(lab(), tenancy, Value::Null), json!({"replicas": 11}));
    for path in [MUTATE, VALIDATE] {
        assert_eq!(expect(&router, path, &creation("admin", KUBE_OVN, &patch), &[]).await["patch"], Value::Null);
    }
    expect(&router, VALIDATE, &creation("admin", V1, &patch), &[("spec.replicas", "from 0 to 10")]).await;
}

#[tokio::test]
async fn an_unanswered_question_refuses_only_our_own_gateways() {
    expect(&plain(), VALIDATE, &creation("unknown", V2, &json!({})), &[("spec", "cannot check your rights")]).await;
    expect(&plain(), VALIDATE, &creation("unknown", KUBE_OVN, &json!({})), &[]).await;
    expect(&plain(), VALIDATE, &scaling("admin", V2, 2), &[("spec.replicas", "cannot read the gateway")]).await;
    expect(&plain(), VALIDATE, &scaling("admin", KUBE_OVN, 2), &[]).await;
}

#[tokio::test]
async fn scaling_goes_through_the_count_rules_and_tenancy() {
    let patch = json!({"replicas": 1, "external": {"ips": ["198.51.100.9", "198.51.100.10"]}});
    for (version, stored, field) in
        [(V2, V2, "spec.external.ips"), (V1, V2, "spec.externalIPs"), (KUBE_OVN, KUBE_OVN, "spec.externalIPs")]
    {
        let router = router(lab(), Tenancy::default(), cases::gateway(stored, "a", &patch));
        expect(&router, VALIDATE, &scaling("autoscaler", version, 2), &[]).await;
        expect(&router, VALIDATE, &scaling("admin", version, 3), &[(field, "3 replicas need 3 addresses")]).await;
    }
    let router = router(lab(), Tenancy::default(), cases::gateway(V2, "a", &patch));
    let expected = [
        ("spec.sources[0].cidrs", ONLY_ADMINS),
        ("spec.external.ips[0]", "198.51.100.9 is not yours"),
        ("spec.external.ips[1]", "198.51.100.10 is not yours"),
    ];
    expect(&router, VALIDATE, &scaling("tenant", V2, 0), &expected).await;
}

#[tokio::test]
async fn mutation_refuses_nothing_and_warns_only_of_what_the_schema_would_hide() {
    let response = expect(&plain(), MUTATE, &creation("tenant", V2, &json!({"replicas": 11})), &[]).await;
    let warnings = response["warnings"].to_string();
    assert!(["from 0 to 10", ONLY_ADMINS, "more than the 3"].iter().all(|it| warnings.contains(it)), "{warnings}");
    for user in ["tenant", "admin"] {
        let response = expect(&plain(), MUTATE, &creation(user, V2, &json!({"replicas": 4})), &[]).await;
        assert!(response["patch"].is_string() && response["warnings"].is_null(), "{response}");
    }
}

#[tokio::test]
async fn a_huge_list_is_refused_without_a_look_at_its_entries() {
    let malformed = vec!["x"; 150_000];
    for (patch, field) in [
        (json!({"sources": [{"cidrs": malformed}]}), "spec.sources"),
        (json!({"destinations": {"exclude": malformed}}), "spec.destinations.exclude"),
    ] {
        expect(&plain(), VALIDATE, &creation("admin", V2, &patch), &[(field, "150000 ")]).await;
    }
}

fn conversion(version: &str, objects: &[Value]) -> Value {
    let request = json!({"uid": "1", "desiredAPIVersion": version, "objects": objects});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "request": request})
}

#[tokio::test]
async fn with_empty_caches_mixed_batches_convert_and_admission_says_what_it_skipped() {
    let router = router(Cluster::default(), Tenancy::default(), Value::Null);
    let [v1, v2] = [V1, V2].map(|version| cases::gateway(version, "a", &json!({})));
    let response = post(&router, "/convert", &conversion(V1, &[v2, v1.clone()])).await.1;
    assert_eq!(response["convertedObjects"], json!([v1, v1]));
    let response = expect(&router, VALIDATE, &creation("admin", V2, &json!({})), &[]).await;
    assert!(response["warnings"][0].as_str().unwrap().contains("did not check against them"), "{response}");
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn arbitrary_json_never_panics_a_route(
        object in prop_oneof![4 => fixtures::damaged(), 1 => fixtures::noise()],
        old in prop_oneof![Just(Value::Null), fixtures::damaged()],
        version in prop::sample::select(&cases::VERSIONS[..]),
    ) {
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
            let router = router(lab(), Tenancy::default(), old.clone());
            for path in [MUTATE, VALIDATE] {
                assert_eq!(post(&router, path, &request("tenant", version, &object, &old)).await.0, StatusCode::OK);
            }
            let scale = request("tenant", version, &json!({"kind": "Scale", "spec": object}), &old);
            assert_eq!(post(&router, VALIDATE, &scale).await.0, StatusCode::OK);
            let status = post(&router, "/convert", &conversion(version, std::slice::from_ref(&object))).await.0;
            assert_eq!(status, if object.is_object() { StatusCode::OK } else { StatusCode::BAD_REQUEST });
        });
    }
}
