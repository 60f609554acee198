//! Manifests for unit tests.

use serde_json::{Value, json};

use crate::api::Cluster;

pub fn with(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

pub fn export(namespace: &str, name: &str, spec: &Value) -> Value {
    let base = json!({"slice": "red", "selector": {"matchLabels": {"app": "api"}}, "ports": [{"name": "http", "containerPort": 80}]});
    json!({
        "apiVersion": "networking.kubeslice.io/v1beta1", "kind": "ServiceExport",
        "metadata": {"namespace": namespace, "name": name},
        "spec": with(base, spec),
    })
}

/// The slice `red`, in which the pods of `shop` have addresses from 10.1.0.0 up.
pub fn slice(pods: &[&str], ingress: bool) -> Value {
    let pod = |(at, name)| json!({"podName": name, "podNamespace": "shop", "nsmIp": format!("10.1.0.{at}")});
    let gateway =
        json!({"podName": "red-istio-ingressgateway-0", "podNamespace": "kubeslice-system", "nsmIp": "10.1.1.1"});
    json!({
        "apiVersion": "networking.kubeslice.io/v1beta1", "kind": "Slice",
        "metadata": {"namespace": "kubeslice-system", "name": "red"},
        "status": {
            "applicationNamespaces": ["shop", "eu-shop"],
            "appPods": pods.iter().enumerate().map(pod).chain([gateway]).collect::<Vec<_>>(),
            "sliceConfig": {"externalGatewayConfig": {"ingress": {"enabled": ingress}}},
        },
    })
}

pub fn pod(name: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"namespace": "shop", "name": name, "labels": {"app": "api"}},
        "status": {"phase": "Running", "podIP": "10.16.0.1", "conditions": [{"type": "Ready", "status": "True"}]},
    })
}

pub fn cluster<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Cluster {
    let mut cluster = Cluster::default();
    for object in objects {
        assert!(cluster.insert_manifest(object).unwrap());
    }
    cluster.slices.synced = true;
    cluster
}
