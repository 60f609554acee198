//! KubeSlice's exports, slices and hub objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Serialize};

use super::nullable;
use crate::api::{Key, Record};

/// Go leaves zero values out.
fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "RawExport")]
pub struct ServiceExport {
    pub metadata: Record,
    /// The value of [`PUBLISH_NOT_READY`](Self::PUBLISH_NOT_READY).
    pub publish_not_ready: Option<String>,
    pub spec: ExportSpec,
    pub status: ExportStatus,
}

impl ServiceExport {
    /// With the value `true`, pods are exported before they are Ready, as a Service's `publishNotReadyAddresses` does.
    pub const PUBLISH_NOT_READY: &str = "postern.dev/publish-not-ready-addresses";
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawExport {
    metadata: ExportMeta,
    spec: ExportSpec,
    status: ExportStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ExportMeta {
    #[serde(flatten)]
    record: Record,
    #[serde(deserialize_with = "nullable")]
    annotations: BTreeMap<String, String>,
}

impl From<RawExport> for ServiceExport {
    fn from(RawExport { mut metadata, spec, status }: RawExport) -> Self {
        let publish_not_ready = metadata.annotations.remove(Self::PUBLISH_NOT_READY);
        Self { metadata: metadata.record, publish_not_ready, spec, status }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ExportSpec {
    pub slice: String,
    pub selector: Option<LabelSelector>,
    #[serde(deserialize_with = "nullable")]
    pub ports: Vec<ExportPort>,
    #[serde(deserialize_with = "nullable")]
    pub aliases: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExportPort {
    pub name: String,
    pub container_port: i64,
    pub protocol: String,
    pub service_port: i64,
    pub service_protocol: String,
}

impl ExportPort {
    pub fn protocol_or_tcp(&self) -> &str {
        if self.protocol.is_empty() { "TCP" } else { &self.protocol }
    }
}

impl ExportStatus {
    pub const READY: &str = "READY";
}

/// Lists whose order means nothing are sets, so that another order compares equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExportStatus {
    #[serde(skip_serializing_if = "is_zero")]
    pub dns_name: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub export_status: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub pods: BTreeSet<ExportedPod>,
    /// When the hub was last found up to date after a change, in Unix seconds. Zero while a write to it is due.
    #[serde(skip_serializing_if = "is_zero")]
    pub last_sync: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub exposed_ports: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub available_endpoints: usize,
    #[serde(skip_serializing_if = "is_zero")]
    pub ingress_gw_enabled: bool,
    #[serde(skip_serializing_if = "is_zero")]
    pub ingress_gw_pod: IngressPod,
    #[serde(skip_serializing_if = "is_zero")]
    pub aliases: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExportedPod {
    pub name: String,
    pub pod_ip: String,
    pub nsm_ip: String,
    pub dns_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IngressPod {
    pub name: String,
    pub nsm_ip: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "RawSlice")]
pub struct Slice {
    /// Whether the hub has sent the slice's settings.
    pub configured: bool,
    pub ingress: bool,
    pub ingress_pod: Option<IngressPod>,
    pub namespaces: BTreeSet<String>,
    /// The NSM address of each pod that has one.
    pub pods: BTreeMap<Key, IpAddr>,
}

impl Slice {
    /// Where slices, their ingress pods and their Istio objects live.
    pub const NAMESPACE: &str = "kubeslice-system";
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSlice {
    status: SliceStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceStatus {
    #[serde(deserialize_with = "nullable")]
    application_namespaces: BTreeSet<String>,
    #[serde(deserialize_with = "nullable")]
    app_pods: Vec<AppPod>,
    slice_config: Option<serde_json::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AppPod {
    pod_name: String,
    pod_namespace: String,
    nsm_ip: String,
}

impl From<RawSlice> for Slice {
    fn from(RawSlice { status }: RawSlice) -> Self {
        let addressed = |pod: AppPod| Some((Key::new(pod.pod_namespace, pod.pod_name), pod.nsm_ip.parse().ok()?));
        let pods: Vec<(Key, IpAddr)> = status.app_pods.into_iter().filter_map(addressed).collect();
        let ingress =
            pods.iter().find(|(key, _)| key.namespace == Self::NAMESPACE && key.name.contains("ingressgateway"));
        Self {
            configured: status.slice_config.is_some(),
            ingress: status
                .slice_config
                .is_some_and(|config| config["externalGatewayConfig"]["ingress"]["enabled"] == true),
            ingress_pod: ingress.map(|(key, ip)| IngressPod { name: key.name.clone(), nsm_ip: ip.to_string() }),
            namespaces: status.application_namespaces,
            pods: pods.into_iter().collect(),
        }
    }
}

/// An export as the hub cluster holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ExportConfig {
    pub metadata: Record,
    pub spec: ExportConfigSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExportConfigSpec {
    pub service_name: String,
    pub service_namespace: String,
    pub slice_name: String,
    pub source_cluster: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub aliases: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_zero")]
    pub service_discovery_ports: Vec<DiscoveryPort>,
    #[serde(skip_serializing_if = "is_zero")]
    pub service_discovery_endpoints: BTreeSet<DiscoveryEndpoint>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DiscoveryPort {
    #[serde(skip_serializing_if = "is_zero")]
    pub name: String,
    pub port: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub protocol: String,
    #[serde(skip_serializing_if = "is_zero")]
    pub service_port: i64,
    #[serde(skip_serializing_if = "is_zero")]
    pub service_protocol: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DiscoveryEndpoint {
    pub pod_name: String,
    pub cluster: String,
    pub nsm_ip: String,
    pub dns_name: String,
    pub port: i64,
}
