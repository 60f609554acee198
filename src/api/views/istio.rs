//! The Istio objects that lead a slice's ingress gateway to exported pods.

use serde::Deserialize;
use serde_json::Value;

use crate::api::Record;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ServiceEntry {
    pub metadata: Record,
    pub spec: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct VirtualService {
    pub metadata: Record,
    pub spec: Value,
}
