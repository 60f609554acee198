//! A gateway's status, as v2 has it.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// How far reconciliation has come.
    pub phase: Phase,
    /// True when the rows are committed in OVN and every replica carries traffic.
    pub ready: bool,
    /// The number of gateway pods, for the scale subresource.
    pub replicas: i32,
    /// Selects the gateway pods in `workload.namespace`, for the scale subresource.
    pub label_selector: String,
    /// The internal addresses of each pod that carries traffic, joined by a comma.
    #[serde(rename = "internalIPs")]
    pub internal_ips: Vec<String>,
    /// The external addresses of each pod that carries traffic, joined by a comma.
    #[serde(rename = "externalIPs")]
    pub external_ips: Vec<String>,
    /// Those of `spec.egressIPs` that a replica holds.
    #[serde(rename = "egressIPs")]
    pub egress_ips: Vec<String>,
    /// The number of pods that `pods` sources select.
    pub selected_pods: i64,
    /// True once a replica has carried traffic. From then on the gateway's drop outranks the gateways that lose to it.
    pub served: bool,
    /// One entry for each gateway pod.
    pub members: Vec<Member>,
    pub workload: Workload,
    /// Why the gateway is, or is not, validated and ready.
    pub conditions: Vec<Condition>,
    pub columns: Columns,
    pub last_applied: LastApplied,
}

/// Lists of the status, joined by commas for `kubectl get`, which would print them as JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Columns {
    /// From `egressIPs`.
    pub egress: String,
    /// From `externalIPs`.
    pub external: String,
    /// From `internalIPs`.
    pub internal: String,
    /// From `workload.nodes`.
    pub nodes: String,
}

impl Columns {
    pub fn of(status: &Status) -> Self {
        let lists = [&status.egress_ips, &status.external_ips, &status.internal_ips, &status.workload.nodes];
        let [egress, external, internal, nodes] = lists.map(|list| list.join(","));
        Self { egress, external, internal, nodes }
    }
}

/// What Postern last wrote for the gateway, kept so that a restart loses nothing. Its form may change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LastApplied {
    /// The last valid spec as JSON, which is followed while the gateway is invalid. Empty if it is very large.
    pub spec: Arc<str>,
    /// The hash of that spec.
    pub spec_hash: String,
    /// The band of OVN priorities that the gateway's policies are in. 0 is the highest.
    pub band: i32,
    /// The generation that the last apply left the Deployment at. Any other means that someone has edited it.
    pub deployment_generation: i64,
    /// The same for the PodDisruptionBudget.
    pub budget_generation: i64,
    /// The rights with which the last valid spec was written.
    pub approval: Approval,
    /// A hash of the latest spec, valid or not.
    pub latest_hash: String,
    /// The rights with which that one was written.
    pub latest_approval: Approval,
    /// When Postern first saw that one. It deletes a later pod that takes one of its addresses.
    pub latest_time: String,
}

/// `Subnets` is a tenant who may `use` the gateway's subnets. `Inherited` was accepted by a release that kept no record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
pub enum Approval {
    Tenant,
    Subnets,
    #[default]
    Inherited,
    Administrator,
}

impl Approval {
    /// Whether the rules for tenants apply.
    pub fn is_restricted(self) -> bool {
        self < Self::Inherited
    }
}

impl Status {
    /// A status of format 1 does not.
    pub fn records_approval(&self) -> bool {
        !self.last_applied.latest_hash.is_empty()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Processing,
    Completed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Member {
    /// The pod's name.
    pub pod: String,
    /// Its namespace.
    pub namespace: String,
    /// The node that it runs on.
    pub node: String,
    /// Its addresses in the internal subnet.
    #[serde(rename = "internalIPs")]
    pub internal_ips: Vec<String>,
    /// Its addresses in the external subnet.
    #[serde(rename = "externalIPs")]
    pub external_ips: Vec<String>,
    /// The gateway's egress addresses, if it is the one that holds them.
    #[serde(rename = "egressIPs", skip_serializing_if = "Vec::is_empty")]
    pub egress_ips: Vec<String>,
    /// `Starting` carries traffic though its session has yet to come up: it did before BFD was turned on, or is the only replica.
    pub bfd: BfdState,
    /// Whether OVN sends it traffic.
    pub serving: bool,
    /// Its session with each BGP peer.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bgp: Vec<BgpSession>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct BgpSession {
    /// The peer's address.
    pub peer: String,
    /// `Established` or `Down`.
    pub state: String,
    /// Why it is down.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum BfdState {
    #[default]
    Disabled,
    Starting,
    Up,
    Down,
}

/// The Deployment that runs the gateway.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Workload {
    /// Its API version.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its namespace, which is Postern's once the gateway's pods have moved there.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The nodes that run its pods.
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about, such as `Validated` or `Ready`.
    #[serde(rename = "type")]
    pub kind: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// The cause, in one word for programs.
    pub reason: String,
    /// The cause and the fix, for people.
    pub message: String,
    /// The generation that the condition describes.
    pub observed_generation: i64,
    /// When any part of it last changed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub last_update_time: String,
    /// When its status last changed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub last_transition_time: String,
}
