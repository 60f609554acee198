//! Pods. Little is kept of most, and more of those that may be a gateway's.

use std::net::IpAddr;

use agent::{report::Report, settings::Settings};
use k8s_openapi::{
    api::core::v1::PodSchedulingGate,
    jiff::{SignedDuration, Timestamp},
};
use serde::Deserialize;

use super::{
    Condition, comma_list, condition,
    pod_annotations::{Annotations, attachments},
};
use crate::api::{
    Key, Labels, OwnerRef,
    gateway::{self, AGENT_CONTAINER, ROUTED},
};

/// The type of a gateway pod's readiness gate.
pub const SERVING: &str = "postern.dev/serving";

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "RawPod")]
pub struct Pod {
    pub labels: Labels,
    /// Whether the pod is on the pod network and can still send. A terminating pod can.
    pub live: bool,
    /// Until it has finished or is terminating.
    pub address: Option<IpAddr>,
    /// Whether it is running and Ready.
    pub ready: bool,
    /// In seconds since the Unix epoch.
    pub created: u32,
    rare: Option<Box<Rare>>,
    /// Present when the pod wears the gateway label. Only its owner proves that it is a gateway's.
    pub gateway: Option<Box<GatewayPod>>,
}

/// What few pods have, kept apart so that the others stay small.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Rare {
    machine: Option<Box<str>>,
    held: Option<HeldPod>,
    deleted: Option<Timestamp>,
    own_route: Option<&'static str>,
    attached: Option<AttachedPod>,
}

/// A pod with a network of Multus's, which may be one that gateways have addresses in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AttachedPod {
    pub uid: String,
    pub created: Option<Timestamp>,
    /// Those that decide its addresses there, as a JSON object.
    pub annotations: Box<str>,
}

/// A pod that has Postern's scheduling gate.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HeldPod {
    pub uid: String,
    /// Whether kube-ovn has made its ports.
    pub allocated: bool,
    /// False if an attachment takes the place of the pod network.
    pub on_pod_network: bool,
    pub attachments: Vec<Key>,
}

impl Pod {
    /// The address that a Service would send to.
    pub fn endpoint(&self) -> Option<IpAddr> {
        self.address.filter(|_| self.ready)
    }

    /// The KubeVirt machine after which the pod's port is named.
    pub fn machine(&self) -> Option<&str> {
        self.rare.as_ref()?.machine.as_deref()
    }

    pub fn held(&self) -> Option<&HeldPod> {
        self.rare.as_ref()?.held.as_ref()
    }

    pub fn attached(&self) -> Option<&AttachedPod> {
        self.rare.as_ref()?.attached.as_ref()
    }

    /// When its deletion was asked for.
    pub fn deleted(&self) -> Option<Timestamp> {
        self.rare.as_ref()?.deleted
    }

    /// The one of [`OWN_ROUTES`](super::OWN_ROUTES) that it has.
    pub fn own_route(&self) -> Option<&'static str> {
        self.rare.as_ref()?.own_route
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "they are the pod's conditions, each independent of the others")]
pub struct GatewayPod {
    pub uid: String,
    /// The UID of its ReplicaSet.
    pub owner: String,
    pub node: String,
    /// Whether the agent says that it can forward.
    pub ready: bool,
    /// The state of the readiness gate, which the controller opens once OVN sends the pod traffic.
    pub serving: bool,
    /// Whether the agent's container runs.
    pub running: bool,
    /// Being deleted, or finished.
    pub terminating: bool,
    /// Marked for an eviction, which may never come.
    pub disrupted: bool,
    /// What kube-ovn allocated on the pod network.
    pub internal: Vec<IpAddr>,
    /// The attachments that Multus reports, by `namespace/name`.
    pub attached: Vec<(String, Vec<IpAddr>)>,
    /// The agent's settings as last written.
    pub settings: String,
    /// Whether it was made for egress addresses, and so takes part in their election.
    pub elects: bool,
    pub report: Option<Report>,
    /// What the scheduler or the kubelet says is wrong.
    pub trouble: Option<String>,
}

impl GatewayPod {
    /// The settings that its agent has been given.
    pub fn told(&self) -> Option<Settings> {
        serde_json::from_str(&self.settings).ok()
    }

    pub fn reported_fault(&self) -> Option<&str> {
        self.report.as_ref()?.fault.as_deref()
    }

    /// Whether its agent has been given a task that it reports on.
    pub fn has_reports(&self) -> bool {
        self.elects || self.told().is_some_and(|told| told.has_reports())
    }

    /// The egress addresses in those.
    pub fn told_addresses(&self) -> Vec<IpAddr> {
        self.told().and_then(|told| told.egress).map(|egress| egress.addresses).unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawPod {
    metadata: RawMeta,
    spec: RawSpec,
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawMeta {
    namespace: String,
    uid: String,
    labels: Labels,
    annotations: Annotations,
    owner_references: Vec<OwnerRef>,
    creation_timestamp: Option<Timestamp>,
    /// The end of the grace period.
    deletion_timestamp: Option<Timestamp>,
    deletion_grace_period_seconds: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawSpec {
    host_network: bool,
    node_name: String,
    scheduling_gates: Vec<PodSchedulingGate>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    ready: bool,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<StateDetail>,
    running: Option<StateDetail>,
    terminated: Option<StateDetail>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StateDetail {
    reason: String,
    message: String,
    exit_code: i32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NetworkStatus {
    name: String,
    ips: Vec<String>,
}

impl ContainerStatus {
    fn trouble(&self) -> Option<String> {
        let mut ends = [&self.state.terminated, &self.last_state.terminated].into_iter().flatten();
        if let Some(end) = ends.next().filter(|end| end.exit_code != 0 && !self.ready) {
            let cause = end.message.lines().rfind(|line| !line.trim().is_empty()).unwrap_or(&end.reason);
            return Some(format!("container {} exited with code {}: {cause}", self.name, end.exit_code));
        }
        let waiting = self.state.waiting.as_ref().filter(|waiting| !waiting.message.is_empty())?;
        Some(format!("container {} is waiting: {}: {}", self.name, waiting.reason, waiting.message))
    }
}

impl RawStatus {
    fn trouble(&self) -> Option<String> {
        if let Some(unscheduled) = condition(&self.conditions, "PodScheduled", "False") {
            return Some(format!("cannot be scheduled: {}", unscheduled.message));
        }
        self.init_container_statuses.iter().chain(&self.container_statuses).find_map(ContainerStatus::trouble)
    }
}

impl From<RawPod> for Pod {
    fn from(RawPod { metadata, spec, status }: RawPod) -> Self {
        let RawMeta { namespace, uid, labels, annotations, owner_references, deletion_timestamp, .. } = metadata;
        let is_held = deletion_timestamp.is_none() && spec.scheduling_gates.iter().any(|gate| gate.name == ROUTED);
        let networks = [&annotations.default_network, &annotations.networks];
        let grace = SignedDuration::from_secs(metadata.deletion_grace_period_seconds);
        let created = metadata.creation_timestamp;
        let rare = Rare {
            attached: annotations.of_attachments().map(|annotations| AttachedPod {
                uid: uid.clone(),
                created,
                annotations,
            }),
            machine: annotations.machine,
            held: is_held.then(|| HeldPod {
                uid: uid.clone(),
                allocated: annotations.allocated,
                on_pod_network: annotations.default_network.is_empty(),
                attachments: networks.into_iter().flat_map(|text| attachments(text, &namespace)).collect(),
            }),
            deleted: deletion_timestamp.map(|end| end.checked_sub(grace).unwrap_or(end)),
            own_route: annotations.own_route,
        };
        let finished = matches!(status.phase.as_str(), "Succeeded" | "Failed");
        let gateway = labels.get(gateway::LABEL).map(|_| {
            let networks: Vec<NetworkStatus> = serde_json::from_str(&annotations.network_status).unwrap_or_default();
            Box::new(GatewayPod {
                uid,
                owner: owner_references.into_iter().find(|owner| owner.controller).unwrap_or_default().uid,
                node: spec.node_name,
                ready: condition(&status.conditions, "ContainersReady", "True").is_some(),
                serving: condition(&status.conditions, SERVING, "True").is_some(),
                running: status
                    .container_statuses
                    .iter()
                    .any(|it| it.name == AGENT_CONTAINER && it.state.running.is_some()),
                terminating: deletion_timestamp.is_some() || finished,
                disrupted: condition(&status.conditions, "DisruptionTarget", "True").is_some(),
                internal: comma_list(&annotations.addresses),
                attached: networks.into_iter().map(|net| (net.name, comma_list(&net.ips.join(",")))).collect(),
                settings: annotations.settings,
                elects: labels.get(gateway::ELECTS_LABEL).is_some(),
                report: serde_json::from_str(&annotations.report).ok(),
                trouble: status.trouble(),
            })
        });
        let ready = status.phase == "Running" && condition(&status.conditions, "Ready", "True").is_some();
        let address = status.pod_ip.parse().ok().filter(|_| !finished && deletion_timestamp.is_none());
        let rare = (rare != Rare::default()).then(|| Box::new(rare));
        let created = created.and_then(|time| time.as_second().try_into().ok()).unwrap_or_default();
        Self { labels, live: !spec.host_network && !finished, address, ready, created, rare, gateway }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ordinary_pod_takes_64_bytes_and_its_labels() {
        let text = r#"{"metadata": {"uid": "u", "annotations": {"a": "b"}}, "spec": {"nodeName": "n"},
            "status": {"phase": "Running", "podIP": "10.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}}"#;
        let wanted = Pod { live: true, ready: true, address: Some([10, 0, 0, 1].into()), ..Pod::default() };
        assert_eq!(serde_json::from_str::<Pod>(text).unwrap(), wanted);
        assert!(size_of::<Pod>() <= 64);
    }
}
