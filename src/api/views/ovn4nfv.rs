//! ovn4nfv's `Network`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::nullable;
use crate::api::{Key, net::Family};

pub const FINALIZER: &str = "nfnCleanUpNetwork";
/// With the value `true`, a deletion waits neither for attached ports nor for OVN.
pub const FORCE_DELETE: &str = "postern.dev/force-delete";

/// The values of `status.state`.
pub const CREATED: &str = "Created";
pub const CREATE_FAILED: &str = "CreateInternalError";
pub const DELETE_FAILED: &str = "DeleteInternalError";

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Network {
    pub metadata: Metadata,
    #[serde(deserialize_with = "nullable")]
    pub spec: Spec,
    #[serde(deserialize_with = "nullable")]
    pub status: Status,
}

impl Network {
    pub fn key(&self) -> Key {
        Key::new(&self.metadata.namespace, &self.metadata.name)
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn is_forced(&self) -> bool {
        self.metadata.annotations.get(FORCE_DELETE).is_some_and(|value| value == "true")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: Option<String>,
    pub deletion_timestamp: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub finalizers: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub cni_type: String,
    #[serde(deserialize_with = "nullable")]
    pub ipv4_subnets: Vec<Subnet>,
    #[serde(deserialize_with = "nullable")]
    pub ipv6_subnets: Vec<Subnet>,
    #[serde(deserialize_with = "nullable")]
    pub dns: BTreeMap<String, Value>,
    #[serde(deserialize_with = "nullable")]
    pub routes: Vec<Value>,
}

impl Spec {
    pub fn subnets(&self, family: Family) -> &[Subnet] {
        if family == Family::V4 { &self.ipv4_subnets } else { &self.ipv6_subnets }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Subnet {
    #[serde(rename = "subnet")]
    pub cidr: String,
    #[serde(deserialize_with = "nullable")]
    pub gateway: String,
    #[serde(deserialize_with = "nullable")]
    pub exclude_ips: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: String,
}
