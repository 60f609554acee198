//! What the `gateway_node` and `exports` modules need in the lab. Its own API server doubles as the hub.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::addresses::{API_SERVER, RELEASE_NAMESPACE};
use crate::api::Kind;
use crate::handle::Lab;
use crate::sandbox::definitions;
use crate::wait::eventually;

/// Makes the project `kubeslice-lab` on a hub, and the service account `hub` that may write to it.
pub const HUB_PROJECT: &str = include_str!("../assets/hub.yaml");

const CRDS: [&str; 6] = [
    "gateways.multicluster.crd.antrea.io",
    "serviceexports.networking.kubeslice.io",
    "slices.networking.kubeslice.io",
    "serviceexportconfigs.controller.kubeslice.io",
    "serviceentries.networking.istio.io",
    "virtualservices.networking.istio.io",
];

/// Returns the chart's values that go with it.
pub fn prepare(lab: &Lab) -> Result<Value> {
    for name in CRDS {
        if lab.api().find(Kind("apiextensions.k8s.io/v1", "customresourcedefinitions"), "", name)?.is_none() {
            lab.kubectl_with(&["create", "-f", "-"], &definitions(&[name])?)?;
        }
    }
    for name in [RELEASE_NAMESPACE, "kubeslice-system"] {
        lab.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}).to_string())?;
    }
    lab.apply(HUB_PROJECT)?;
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token",
        "metadata": {"namespace": RELEASE_NAMESPACE, "name": "hub", "annotations": {"kubernetes.io/service-account.name": "hub"}},
    });
    lab.apply(&secret.to_string())?;
    eventually("the hub's Secret has a token", || {
        lab.api().get(Kind::SECRET, RELEASE_NAMESPACE, "hub")?["data"].get("token").map(drop).context("it has none")
    })?;
    Ok(json!({"clusterName": "lab", "hubEndpoint": API_SERVER, "hubNamespace": "kubeslice-lab", "secretName": "hub"}))
}
