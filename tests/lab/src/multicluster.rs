//! What the `gateway_node` and `exports` modules need in the lab. Its own API server doubles as the hub.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::addresses::{CONTROL, RELEASE_NAMESPACE};
use crate::api::Kind;
use crate::faults::Undo;
use crate::handle::Lab;
use crate::wait::eventually;

/// Makes the project `kubeslice-lab` on a hub, and the service account `hub` that may write to it.
pub const HUB_PROJECT: &str = include_str!("../assets/hub.yaml");

const PROJECT: &str = "kubeslice-lab";
const SYSTEM: &str = "kubeslice-system";

pub const CRDS: [&str; 6] = [
    "gateways.multicluster.crd.antrea.io",
    "serviceexports.networking.kubeslice.io",
    "slices.networking.kubeslice.io",
    "serviceexportconfigs.controller.kubeslice.io",
    "serviceentries.networking.istio.io",
    "virtualservices.networking.istio.io",
];

/// Returns the chart's values that go with it.
pub fn prepare(lab: &Lab) -> Result<Value> {
    lab.define_missing(&CRDS)?;
    for name in [RELEASE_NAMESPACE, SYSTEM] {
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
    // Nothing else reaches the API server by IPv6, so the hub can be cut off alone.
    let endpoint = format!("https://[{}]:6443", CONTROL.v6());
    Ok(json!({"clusterName": "lab", "hubEndpoint": endpoint, "hubNamespace": PROJECT, "secretName": "hub"}))
}

impl Lab {
    /// Keeps the nodes from the hub until the result is dropped.
    pub fn without_hub(&self) -> Result<Undo> {
        self.refuse("hub", "meta nfproto ipv6 tcp dport 6443")
    }

    /// Dropping the result removes the hub, unless the lab has it now.
    pub(crate) fn hub_remover(&self) -> Result<Option<Undo>> {
        let lab = self.clone();
        let remove = move || {
            lab.api().delete(Kind::SECRET, RELEASE_NAMESPACE, "hub")?;
            lab.api().delete(Kind::SERVICE_ACCOUNT, RELEASE_NAMESPACE, "hub")?;
            [PROJECT, SYSTEM].into_iter().try_for_each(|name| lab.api().delete(Kind::NAMESPACE, "", name))
        };
        let present = [self.has_namespace(PROJECT)?, self.has_namespace(SYSTEM)?];
        Ok((present == [false; 2]).then(|| Undo::new(remove)))
    }
}
