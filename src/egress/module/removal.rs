//! Refuses the object that Helm creates before it uninstalls Postern, or takes it out of mode `manage`, while there are
//! gateways. They would go on saying Ready, and their new pods would leave by their nodes.

use std::time::Duration;

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;

use super::{backend::EgressBackend, request::with_timeout};
use crate::{
    api::{Findings, Key, View, gateway::v2::Gateway},
    egress::names,
    runtime::{self, Backend, MANAGER, Runtime},
    webhook::{Admission, Request},
};

const RETRY: Duration = Duration::from_secs(5);

/// Makes the object that Helm deletes before it creates its own. A refusal of that leaves the release as it was, where a
/// later one leaves it marked as being uninstalled.
pub async fn create_marker(client: Client, release: Key) {
    let (api, name) = (Api::<ConfigMap>::namespaced(client, &release.namespace), names::removal(&release.name));
    let metadata = json!({"name": name, "labels": {"postern.dev/managing": "true"}});
    let marker = Patch::Apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}));
    while let Err(error) = api.patch(&name, &PatchParams::apply(MANAGER), &marker).await {
        // There is no chart, and so no Helm.
        if matches!(&error, kube::Error::Api(status) if matches!(status.code, 403 | 404)) {
            return;
        }
        tokio::time::sleep(RETRY).await;
    }
}

pub struct RemovalGuard {
    pub runtime: Runtime,
    /// The release's namespace and name.
    pub release: Key,
}

impl RemovalGuard {
    pub const ROUTE: &str = "egress_removal";

    /// The cache may not be filled yet, or may still hold a gateway that has just gone.
    async fn obstacle(&self, request: &Request) -> Option<String> {
        // A release that stands by for another abandons nothing.
        let is_ours = request.namespace == self.release.namespace && request.name == names::removal(&self.release.name);
        if !is_ours || self.runtime.releases.older_manager(EgressBackend::MODULE).is_some() {
            return None;
        }
        let api = runtime::api(&self.runtime.client, Gateway::KIND, None);
        match with_timeout(api.list_metadata(&ListParams::default().limit(1))).await {
            Ok(gateways) if gateways.items.is_empty() => None,
            Ok(_) => Some(
                "gateways exist, and their new pods would leave by their nodes; delete those that \
                 `kubectl get pveg -A` lists"
                    .into(),
            ),
            Err(cause) => Some(format!("cannot tell whether there are gateways ({cause}); try again")),
        }
    }
}

impl Admission for RemovalGuard {
    fn validate<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        async move {
            let mut findings = Findings::default();
            if let Some(obstacle) = self.obstacle(request).await {
                findings.error("modules.egress", format!("{obstacle}, or insist with Helm's --no-hooks"));
            }
            findings
        }
        .boxed()
    }

    fn screen<'a>(&'a self, request: &'a Request) -> BoxFuture<'a, Findings> {
        self.validate(request)
    }
}
