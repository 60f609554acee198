//! `EgressPool`, in the group `postern.dev`: which namespaces' gateways may use which addresses.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Labels, Selector, net::NetSet, syntax};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "RawPool")]
pub struct EgressPool {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
    /// The entries of the spec that parse.
    pub addresses: NetSet,
    /// `None` admits no namespace.
    namespaces: Option<Selector>,
}

impl EgressPool {
    pub fn admits(&self, namespace: &Labels) -> bool {
        self.namespaces.as_ref().is_some_and(|selector| selector.matches(namespace))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawPool {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

impl From<RawPool> for EgressPool {
    fn from(RawPool { metadata, spec, status }: RawPool) -> Self {
        let is_valid = |selector: &&LabelSelector| {
            let mut is_valid = true;
            syntax::check_label_selector(selector, "", &mut |_, _| is_valid = false);
            is_valid
        };
        let namespaces = spec.namespace_selector.as_ref().filter(is_valid).map(Selector::from);
        Self { addresses: syntax::networks(&spec.addresses).collect(), namespaces, metadata, spec, status }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub resource_version: String,
    pub generation: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub subnet: String,
    pub addresses: Vec<String>,
    pub namespace_selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// When Postern first saw that generation. It deletes a later pod that takes one of the addresses.
    pub observed_time: String,
    /// The first entries of `spec.addresses`, joined by commas for `kubectl get`.
    pub addresses: String,
    /// The number of addresses that are in use.
    pub used: i64,
    /// One entry for each address and each gateway that lists it or has it, up to 1,000.
    pub uses: Vec<Use>,
    /// What is wrong with the pool.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Use {
    /// The address.
    pub address: String,
    /// The gateway, as `namespace/name`.
    pub gateway: String,
    /// `Waiting` is a gateway that does not have it yet. `Refused` is one of a namespace that is not admitted.
    pub state: UseState,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum UseState {
    #[default]
    InUse,
    Waiting,
    Refused,
}
