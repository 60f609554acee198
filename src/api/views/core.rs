//! Namespaces, nodes and Service ranges.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::{api::core::v1::Taint, jiff::Timestamp};
use serde::Deserialize;

use super::{Candidacy, Condition, condition, nullable};
use crate::api::{Labels, Meta, NAMESPACE_NAME, gateway::INCARNATION_LABEL, hash};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "RawNamespace")]
pub struct Namespace {
    pub uid: String,
    pub labels: Labels,
    pub created: Option<Timestamp>,
    /// When its deletion was asked for.
    pub deleted: Option<Timestamp>,
}

impl Namespace {
    /// What [`INCARNATION_LABEL`] is to hold.
    pub fn incarnation(&self) -> String {
        hash(&self.uid, 5)
    }

    /// Whether it has been restored from a backup, and Postern still waits for its gateways.
    pub fn is_restored(&self) -> bool {
        self.labels.get(INCARNATION_LABEL).is_some_and(|label| label != self.incarnation())
    }
}

#[derive(Deserialize)]
struct RawNamespace {
    metadata: Meta,
}

impl From<RawNamespace> for Namespace {
    fn from(RawNamespace { metadata }: RawNamespace) -> Self {
        // The API server adds this label, so a namespace read from a file lacks it.
        let others = metadata.labels.iter().filter(|(key, _)| *key != NAMESPACE_NAME);
        let deleted = metadata.deletion_timestamp.as_ref().and_then(|text| text.parse().ok());
        let labels = others.chain([(NAMESPACE_NAME, metadata.name.as_str())]).collect();
        Self { uid: metadata.uid, labels, created: metadata.creation_timestamp, deleted }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "RawNode")]
pub struct Node {
    pub uid: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub ready: bool,
    /// The OVN port group in which kube-ovn keeps the node's pods.
    pub port_group: Option<String>,
    /// The name of its OVN chassis.
    pub chassis: Option<String>,
    /// The switch that joins it to the default VPC.
    pub switch: Option<String>,
    /// In the order of its status.
    pub internal_ips: Vec<IpAddr>,
    pub external_ips: Vec<IpAddr>,
    pub candidacy: Candidacy,
    pub pod_cidrs: Vec<IpNet>,
    pub network_unavailable: Option<Condition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawNode {
    metadata: NodeMeta,
    spec: NodeSpec,
    status: NodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeMeta {
    uid: String,
    labels: Labels,
    annotations: NodeAnnotations,
}

#[derive(Default, Deserialize)]
struct NodeAnnotations {
    #[serde(rename = "ovn.kubernetes.io/port_name")]
    port_name: Option<String>,
    #[serde(rename = "ovn.kubernetes.io/chassis")]
    chassis: Option<String>,
    #[serde(rename = "ovn.kubernetes.io/logical_switch")]
    switch: Option<String>,
    #[serde(rename = "multicluster.antrea.io/gateway")]
    gateway: Option<String>,
    #[serde(rename = "multicluster.antrea.io/gateway-ip")]
    gateway_ip: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    #[serde(rename = "podCIDRs", deserialize_with = "nullable")]
    pod_cidrs: Vec<String>,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    conditions: Vec<Condition>,
    #[serde(deserialize_with = "nullable")]
    addresses: Vec<NodeAddress>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeAddress {
    #[serde(rename = "type")]
    kind: String,
    address: String,
}

impl NodeStatus {
    fn addresses(&self, kind: &str) -> Vec<IpAddr> {
        self.addresses.iter().filter(|it| it.kind == kind).filter_map(|it| it.address.parse().ok()).collect()
    }
}

impl From<RawNode> for Node {
    fn from(RawNode { metadata, spec, status }: RawNode) -> Self {
        // The name goes into an OVN match, and a kubelet can write its node's annotations.
        let is_identifier = |name: &String| {
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '.' || c == '_')
        };
        Self {
            uid: metadata.uid,
            pod_cidrs: spec.pod_cidrs.iter().filter_map(|cidr| Some(cidr.parse::<IpNet>().ok()?.trunc())).collect(),
            network_unavailable: status.conditions.iter().find(|entry| entry.kind == "NetworkUnavailable").cloned(),
            labels: metadata.labels,
            taints: spec.taints,
            ready: condition(&status.conditions, "Ready", "True").is_some(),
            port_group: metadata.annotations.port_name.map(|name| name.replace('-', ".")).filter(is_identifier),
            chassis: metadata.annotations.chassis,
            switch: metadata.annotations.switch,
            internal_ips: status.addresses("InternalIP"),
            external_ips: status.addresses("ExternalIP"),
            candidacy: Candidacy {
                annotation: metadata.annotations.gateway,
                gateway_ip: metadata.annotations.gateway_ip,
            },
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ServiceCidr {
    spec: ServiceCidrSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct ServiceCidrSpec {
    cidrs: Vec<IpNet>,
}

impl ServiceCidr {
    pub fn cidrs(&self) -> &[IpNet] {
        &self.spec.cidrs
    }
}
