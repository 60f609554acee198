//! Slim, read-only views of other projects' kinds. Each keeps only what Postern decides by, so that a change to
//! anything else compares equal and wakes nobody.

mod core;
mod kube_ovn;
mod network_policy;
mod pod;
mod workload;

pub use core::{Namespace, Node, ServiceCidr};

pub use kube_ovn::{Attachment, BfdPort, Block, KubeOvnGateway, Pool, Provider, Subnet, Vpc};
pub use network_policy::{NetworkPolicy, Passage};
pub use pod::{GatewayPod, Pod, SERVING};
use serde::{Deserialize, Deserializer};
pub use workload::{Budget, Deployment, ReplicaSet};

/// A status condition of any kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    message: String,
}

fn condition<'a>(conditions: &'a [Condition], kind: &str, status: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind && condition.status == status)
}

/// Reads `null` as the default, because Go writes empty lists that way.
fn nullable<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// The entries of a comma list that parse.
fn comma_list<T: std::str::FromStr>(list: &str) -> Vec<T> {
    list.split(',').filter_map(|entry| entry.trim().parse().ok()).collect()
}
