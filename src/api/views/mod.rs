//! Slim, read-only views of other projects' kinds. Each keeps only what Postern decides by, so that a change to
//! anything else compares equal and wakes nobody.

mod antrea;
mod core;
mod istio;
mod kube_ovn;
mod kubeslice;
mod network_policy;
pub mod ovn4nfv;
mod pod;
mod service;
mod workload;

pub use core::{Namespace, Node, ServiceCidr};

pub use antrea::{AntreaGateway, Candidacy};
pub use istio::{ServiceEntry, VirtualService};
pub use kube_ovn::{Attachment, BfdPort, Block, KubeOvnGateway, Pool, Provider, Subnet, Vpc};
pub use kubeslice::{
    DiscoveryEndpoint, DiscoveryPort, ExportConfig, ExportConfigSpec, ExportPort, ExportSpec, ExportStatus,
    ExportedPod, IngressPod, ServiceExport, Slice,
};
pub use network_policy::{NetworkPolicy, Passage};
pub use ovn4nfv::Network;
pub use pod::{GatewayPod, Pod, SERVING};
use serde::{Deserialize, Deserializer};
pub use service::{EndpointSlice, Protocol, Service, ServicePort};
pub use workload::{Budget, Deployment, ReplicaSet};

/// A status condition of any kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

fn condition<'a>(conditions: &'a [Condition], kind: &str, status: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind && condition.status == status)
}

/// Reads `null` as the default, because Go writes empty lists that way.
fn nullable<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// The entries of a comma list that parse.
pub(crate) fn comma_list<T: std::str::FromStr>(list: &str) -> Vec<T> {
    list.split(',').filter_map(|entry| entry.trim().parse().ok()).collect()
}
