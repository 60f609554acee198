//! The objects that make up a gateway's workload. Only those with the gateway label are watched.

use serde::Deserialize;

use super::{Condition, condition};
use crate::api::Meta;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Deployment {
    pub metadata: Meta,
    pub spec: Spec,
    status: DeploymentStatus,
}

/// An object's spec as compact JSON, a fraction of the size of its tree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "serde_json::Value")]
pub struct Spec(Box<str>);

impl From<serde_json::Value> for Spec {
    fn from(spec: serde_json::Value) -> Self {
        Self(spec.to_string().into())
    }
}

impl Spec {
    pub fn to_value(&self) -> serde_json::Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeploymentStatus {
    observed_generation: i64,
    replicas: i32,
    updated_replicas: i32,
    available_replicas: i32,
    unavailable_replicas: i32,
    conditions: Vec<Condition>,
}

impl Deployment {
    /// Why pods cannot be created, such as a quota or a Pod Security level.
    pub fn failure(&self) -> Option<&str> {
        condition(&self.status.conditions, "ReplicaFailure", "True").map(|condition| condition.message.as_str())
    }

    /// Whether every pod is of the current template.
    pub fn updated(&self) -> bool {
        self.status.observed_generation >= self.metadata.generation
            && self.status.updated_replicas == self.status.replicas
    }

    /// Whether any pod is available.
    pub fn available(&self) -> bool {
        self.status.available_replicas > 0
    }

    /// Whether every pod is of the current template and available.
    pub fn rolled_out(&self) -> bool {
        self.updated() && self.status.unavailable_replicas == 0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ReplicaSet {
    pub metadata: Meta,
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Budget {
    pub metadata: Meta,
    pub spec: Spec,
}
