//! The controller's settings as JSON in a `ConfigMap`, for the commands that must reach its conclusions.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{MANAGER, describe_error, step::Mode};

/// The key in the `ConfigMap`, which the chart makes empty.
pub const KEY: &str = "settings.json";
const RETRY: Duration = Duration::from_secs(5);

/// The name of the `ConfigMap`.
pub fn name(release: &str) -> String {
    format!("{release}-settings")
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Published {
    pub webhook_port: u16,
    pub metrics_port: u16,
    pub kube_ovn_namespace: String,
    /// Those that are on, by their names as in `--NAME-mode`.
    pub modules: BTreeMap<String, PublishedModule>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PublishedModule {
    pub mode: Mode,
    /// In a form that the module defines.
    pub settings: Value,
}

impl Published {
    /// Tries until the API server has answered.
    pub async fn publish(self, client: Client, namespace: String, release: String) {
        let api = Api::<ConfigMap>::namespaced(client, &namespace);
        let patch = Patch::Merge(json!({"data": {KEY: json!(self).to_string()}}));
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() };
        loop {
            match api.patch(&name(&release), &params, &patch).await {
                Ok(_) => return,
                // There is no chart, and so no command will look.
                Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => return,
                Err(error) => tracing::warn!(error = describe_error(error), "cannot publish the settings"),
            }
            tokio::time::sleep(RETRY).await;
        }
    }
}
