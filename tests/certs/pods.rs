//! The chart's webhook for pods, between a real API server and `postern serve`.

use anyhow::{Result, bail, ensure};
use lab::{Kind, Sandbox, eventually, free_ports};
use serde_json::{Value, json};

const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";
const ADDRESS: &str = "external.kube-system.kubernetes.io/ip_address";
const ALLOCATED: &str = "external.kube-system.kubernetes.io/allocated";
const LISTED: &str = "198.51.100.10";
const REVIEWS: &str = r#"postern_admission_requests_total{route="/validate/egress-pods""#;

const GATEWAY: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
apiVersion: postern.dev/v2
kind: VpcEgressGateway
metadata: {name: exit, namespace: shop}
spec: {external: {subnet: external, ips: [198.51.100.10]}, sources: [{cidrs: [10.16.8.0/24]}]}
";

fn pod(annotations: &Value) -> Value {
    json!({
        "metadata": {"generateName": "pod-", "annotations": annotations},
        "spec": {"containers": [{"name": "main", "image": "localhost/none"}]},
    })
}

fn refused(answer: Result<Value>, annotation: &str) -> Result<()> {
    let Err(error) = answer else { bail!("it was allowed") };
    let reason = format!("metadata.annotations[{annotation}]: {LISTED} of subnet external is reserved for an egress");
    ensure!(error.to_string().contains(&reason), "{error}");
    Ok(())
}

#[test]
fn only_a_gateways_pods_get_its_address_and_other_pods_never_wait_for_postern() -> Result<()> {
    let sandbox = Sandbox::start()?;
    sandbox.server.apply(&lab::kube_ovn_definitions())?;
    eventually("the network is stored", || sandbox.server.apply(include_str!("../../examples/network.yaml")))?;
    let [closed] = free_ports()?;
    let northbound = format!("ovn.northbound=tcp:127.0.0.1:{closed}");
    let mut postern = sandbox.serve(&["modules.egress.mode=manage", "agent.image=localhost/none", &northbound])?;
    eventually("the gateway is stored", || sandbox.server.apply(GATEWAY))?;
    let create = |annotations: &Value| sandbox.api.create(Kind::POD, "default", &pod(annotations));
    let patch = |pod: &Value, metadata: Value| {
        sandbox.api.patch(Kind::POD, "default", lab::Json::name(pod), &json!({"metadata": metadata}))
    };

    let asks = json!({NETWORKS: "kube-system/external", ADDRESS: LISTED});
    eventually("a stranger is refused", || refused(create(&asks), ADDRESS))?;
    refused(create(&json!({"v1.multus-cni.io/default-network": "kube-system/external", ADDRESS: LISTED})), ADDRESS)?;
    for annotation in ["ovn.kubernetes.io/ip_address", "ovn.kubernetes.io/ip_pool"] {
        refused(create(&json!({"ovn.kubernetes.io/logical_switch": "external", annotation: LISTED})), annotation)?;
    }
    let attached = create(&json!({NETWORKS: "kube-system/external"}))?;
    refused(patch(&attached, json!({"annotations": {ADDRESS: LISTED, ALLOCATED: "true"}})), ADDRESS)?;
    let mut own = pod(&asks);
    own["metadata"]["labels"] = json!({"postern.dev/gateway": "exit", "postern.dev/gateway-namespace": "shop"});
    sandbox.api.create(Kind::POD, lab::RELEASE_NAMESPACE, &own)?;
    ensure!(
        sandbox
            .api
            .create(Kind::POD, "shop", &own)
            .is_err_and(|it| it.to_string().contains("is reserved for gateway shop/exit"))
    );

    let reviews = postern.metric(REVIEWS)?;
    let plain = create(&Value::Null)?;
    patch(&plain, json!({"annotations": {"ovn.kubernetes.io/ip_address": "10.16.0.9"}}))?;
    patch(&attached, json!({"labels": {"a": "b"}}))?;
    assert!(reviews > 0 && postern.metric(REVIEWS)? == reviews, "a request that cannot matter was sent");
    refused(patch(&create(&Value::Null)?, json!({"annotations": asks})), ADDRESS)?;

    postern.kill()?;
    let slipped_in = create(&asks)?;
    postern.resume()?;
    eventually("a stranger is refused again", || refused(create(&asks), ADDRESS))?;
    refused(patch(&slipped_in, json!({"annotations": {ALLOCATED: "true"}})), ADDRESS)?;
    patch(&slipped_in, json!({"annotations": {"note": "a"}})).map(drop)
}
