//! The objects that make up a gateway's workload. Only those with the gateway label are watched.

use std::collections::BTreeMap;

use k8s_openapi::api::{apps::v1::DeploymentSpec, core::v1::PodTemplateSpec};
use serde::{Deserialize, Serialize};

use super::{Condition, condition};
use crate::api::{
    Meta,
    gateway::{AGENT_CONFIG, AGENT_CONTAINER, AGENT_IMAGE, LABEL, NAMESPACE_LABEL},
};

/// What all gateway pods have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentConfig {
    pub image: String,
    pub pull_secrets: Vec<String>,
    pub priority_class: Option<String>,
    pub labels: BTreeMap<String, String>,
}

impl From<PodTemplateSpec> for AgentConfig {
    fn from(template: PodTemplateSpec) -> Self {
        let (mut labels, pod) =
            (template.metadata.and_then(|it| it.labels).unwrap_or_default(), template.spec.unwrap_or_default());
        labels.retain(|name, _| ![LABEL, NAMESPACE_LABEL].contains(&name.as_str()));
        let agent = pod.containers.into_iter().find(|container| container.name == AGENT_CONTAINER);
        Self {
            image: agent.and_then(|container| container.image).unwrap_or_default(),
            pull_secrets: pod.image_pull_secrets.into_iter().flatten().map(|secret| secret.name).collect(),
            priority_class: pod.priority_class_name,
            labels,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "RawDeployment")]
pub struct Deployment {
    pub metadata: Meta,
    /// As it was applied, before any mutating webhook changed the template.
    pub agent: AgentConfig,
    /// As its spec asks.
    pub replicas: i32,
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
        // A Deployment of format 1 has only the image in an annotation, and may lack even that.
        let replicas = spec.replicas.unwrap_or(1);
        let noted = metadata.annotations.get(AGENT_CONFIG).and_then(|text| serde_json::from_str(text).ok());
        let mut agent: AgentConfig = noted.unwrap_or_else(|| spec.template.into());
        agent.image = metadata.annotations.remove(AGENT_IMAGE).unwrap_or(agent.image);
        Self { agent, replicas, metadata: metadata.rest, status }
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

    /// Whether Kubernetes has looked at it, and so adopted the ReplicaSets that it selects.
    pub fn is_observed(&self) -> bool {
        self.status.observed_generation > 0
    }

    /// Whether it asks for `count` pods, and has them all available.
    pub fn is_complete_with(&self, count: i32) -> bool {
        self.replicas == count && self.rolled_out() && self.status.available_replicas >= count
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
