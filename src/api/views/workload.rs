//! The objects that make up a gateway's workload. Only those with the gateway label are watched.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::DeploymentSpec;
use serde::Deserialize;

use super::{Condition, condition};
use crate::api::{
    Meta,
    gateway::{AGENT_CONTAINER, AGENT_IMAGE},
};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "RawDeployment")]
pub struct Deployment {
    pub metadata: Meta,
    /// The image as it was applied, before any mutating webhook changed it.
    pub agent_image: Option<String>,
    status: DeploymentStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawDeployment {
    metadata: RawMeta,
    spec: DeploymentSpec,
    status: DeploymentStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawMeta {
    #[serde(flatten)]
    rest: Meta,
    annotations: BTreeMap<String, String>,
}

impl From<RawDeployment> for Deployment {
    fn from(RawDeployment { mut metadata, spec, status }: RawDeployment) -> Self {
        let containers = spec.template.spec.unwrap_or_default().containers;
        let running = || containers.into_iter().find(|container| container.name == AGENT_CONTAINER)?.image;
        Self { agent_image: metadata.annotations.remove(AGENT_IMAGE).or_else(running), metadata: metadata.rest, status }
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
}
