//! A `MutatingWebhookConfiguration`.

use serde::Deserialize;
use serde_json::Value;

use super::nullable;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct MutatingWebhooks {
    pub metadata: WebhooksMeta,
    /// Whole, so that a copy of one keeps fields that Postern does not know.
    #[serde(deserialize_with = "nullable")]
    pub webhooks: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WebhooksMeta {
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
}
