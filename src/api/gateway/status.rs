//! A gateway's status, as v2 has it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The generation that this status describes.
    pub observed_generation: i64,
    pub phase: Phase,
    /// True when the rows are committed in OVN and every replica carries traffic.
    pub ready: bool,
    /// The number of gateway pods, for the scale subresource.
    pub replicas: i32,
    /// Selects the gateway pods, for the scale subresource.
    pub label_selector: String,
    /// The internal addresses of each pod that carries traffic, joined by a comma.
    #[serde(rename = "internalIPs")]
    pub internal_ips: Vec<String>,
    /// The external addresses of each pod that carries traffic, joined by a comma.
    #[serde(rename = "externalIPs")]
    pub external_ips: Vec<String>,
    /// The number of pods that `pods` sources select.
    pub selected_pods: i64,
    /// True once a replica has carried traffic. From then on `whenUnavailable: Drop` drops.
    pub served: bool,
    /// One entry for each gateway pod.
    pub members: Vec<Member>,
    pub workload: Workload,
    pub conditions: Vec<Condition>,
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
    pub pod: String,
    pub node: String,
    #[serde(rename = "internalIPs")]
    pub internal_ips: Vec<String>,
    #[serde(rename = "externalIPs")]
    pub external_ips: Vec<String>,
    /// `Starting` is a replica that carried traffic before BFD was turned on, and whose session has not yet come up.
    pub bfd: BfdState,
    /// Whether OVN sends it traffic.
    pub serving: bool,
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
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub last_update_time: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub last_transition_time: String,
}
