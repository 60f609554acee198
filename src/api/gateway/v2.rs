//! `postern.dev/v2`, the stored version. [`schema`](super::schema) describes each field.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{NodeSelectorRequirement, ResourceRequirements, Toleration},
    apimachinery::pkg::{
        apis::meta::v1::{LabelSelector, ObjectMeta},
        util::intstr::IntOrString,
    },
};
use serde::{Deserialize, Deserializer, Serialize};

use super::{PAUSED, status::Status};
use crate::api::Key;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Gateway {
    #[serde(deserialize_with = "slim")]
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Option<Status>,
}

impl Gateway {
    pub fn key(&self) -> Key {
        Key::new(self.metadata.namespace.clone().unwrap_or_default(), self.metadata.name.clone().unwrap_or_default())
    }

    /// The Deployment that the status names. Format 1 names no namespace, and has it in the gateway's.
    pub fn reported_workload(&self) -> Option<Key> {
        let workload = self.status.as_ref().map(|status| &status.workload).filter(|it| !it.name.is_empty())?;
        let namespace = Some(&workload.namespace).filter(|it| !it.is_empty()).or(self.metadata.namespace.as_ref())?;
        Some(Key::new(namespace, &workload.name))
    }
}

/// Any value but `false` pauses, so that a typing mistake does not leave Postern writing.
pub fn is_paused(metadata: &ObjectMeta) -> bool {
    metadata.annotations.as_ref().and_then(|all| all.get(PAUSED)).is_some_and(|value| value != "false")
}

/// Whether its deletion goes ahead, which that of a paused gateway does not.
pub fn is_being_deleted(metadata: &ObjectMeta) -> bool {
    metadata.deletion_timestamp.is_some() && !is_paused(metadata)
}

/// Drops the two parts of metadata that are large and that nothing here reads.
fn slim<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    let mut metadata = ObjectMeta::deserialize(deserializer)?;
    metadata.managed_fields = None;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    }
    Ok(metadata)
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub vpc: Option<String>,
    pub replicas: Option<i32>,
    pub internal: Side,
    pub external: Side,
    // Left out when empty, so that the hash of a stored spec stays as it is.
    #[serde(rename = "egressIPs", skip_serializing_if = "Vec::is_empty")]
    pub egress_ips: Vec<String>,
    pub sources: Vec<Source>,
    pub destinations: Destinations,
    pub precedence: i32,
    pub balancing: Balancing,
    pub traffic_policy: TrafficPolicy,
    pub when_unavailable: WhenUnavailable,
    pub bfd: Bfd,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flow_logs: Option<FlowLogs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<Probe>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bgp: Option<Bgp>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub bgp_conf: String,
    pub workload: Workload,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct FlowLogs {
    pub enabled: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Probe {
    pub tcp: String,
    pub period_seconds: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bgp {
    #[serde(rename = "localASN")]
    pub local_asn: i64,
    pub peers: Vec<BgpPeer>,
    pub hold_time_seconds: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BgpPeer {
    pub address: String,
    pub asn: i64,
    pub password_secret_ref: Option<SecretKey>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct SecretKey {
    pub name: String,
    pub key: String,
}

impl Spec {
    pub fn has_bgp(&self) -> bool {
        self.bgp.is_some() || !self.bgp_conf.is_empty()
    }

    pub fn has_flow_logs(&self) -> bool {
        self.flow_logs.is_some_and(|logs| logs.enabled)
    }

    /// Whether a `pods` source has no `namespaceSelector`, as only one that passed no defaulting can.
    pub fn lacks_namespace_selector(&self) -> bool {
        self.sources.iter().flat_map(|source| &source.pods).any(|pods| pods.namespace_selector.is_none())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Side {
    pub subnet: String,
    pub ips: Vec<String>,
    pub ip_pool: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Source {
    pub pods: Option<Pods>,
    pub subnets: Vec<String>,
    pub cidrs: Vec<String>,
    pub snat: Option<bool>,
    // Left out when empty, so that the hash of a stored spec stays as it is.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<Pods>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pods {
    /// Every namespace, if it is absent. Defaulting puts the gateway's own into a new source.
    pub namespace_selector: Option<LabelSelector>,
    pub pod_selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Destinations {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    // These are left out when empty, so that the hash of a stored spec stays as it is.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resolvers: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub otherwise: Option<Otherwise>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Port {
    pub protocol: agent::Protocol,
    pub port: i32,
    pub end_port: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Otherwise {
    Bypass,
    Drop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum Balancing {
    #[default]
    PerSource,
    #[serde(rename = "ECMP")]
    Ecmp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum TrafficPolicy {
    #[default]
    Cluster,
    Local,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum WhenUnavailable {
    #[default]
    DropFromCreation,
    Drop,
    Bypass,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum AntiAffinity {
    #[default]
    Required,
    Preferred,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Bfd {
    /// `None` leaves it to whether the VPC has a BFD port.
    pub enabled: Option<bool>,
    #[serde(rename = "minRX")]
    pub min_rx: Option<i32>,
    #[serde(rename = "minTX")]
    pub min_tx: Option<i32>,
    pub multiplier: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Workload {
    pub prefix: String,
    pub image: String,
    pub node_selector: Vec<NodeSelector>,
    pub tolerations: Vec<Toleration>,
    pub resources: ResourceRequirements,
    pub pod_anti_affinity: AntiAffinity,
    pub bandwidth: Bandwidth,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    pub match_labels: BTreeMap<String, String>,
    pub match_expressions: Vec<NodeSelectorRequirement>,
    pub match_fields: Vec<NodeSelectorRequirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Bandwidth {
    pub ingress: Option<IntOrString>,
    pub egress: Option<IntOrString>,
}
