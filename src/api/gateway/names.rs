//! The API versions, and the names on a gateway's objects.

pub const V1: &str = "postern.dev/v1";
pub const V2: &str = "postern.dev/v2";
/// The version of kube-ovn's own gateways, whose layout is that of [`V1`].
pub const KUBE_OVN: &str = "kubeovn.io/v1";

/// Holds, as JSON, the parts of the spec that the version in which a gateway is shown has no field for.
pub const CONVERSION: &str = "postern.dev/conversion";
/// Holds a gateway until its rows have left OVN.
pub const FINALIZER: &str = "postern.dev/ovn-rows";
/// On a gateway's Deployment, budget and pods. The value is the gateway's name, shortened where needed.
pub const LABEL: &str = "postern.dev/gateway";
/// Beside [`LABEL`]: the gateway's namespace, as they are in Postern's.
pub const NAMESPACE_LABEL: &str = "postern.dev/gateway-namespace";
/// On a gateway's Deployment and budget: its UID. An owner reference cannot cross namespaces.
pub const UID_LABEL: &str = "postern.dev/gateway-uid";
/// The webhook's signed word of the rights with which the spec was written.
pub const APPROVAL: &str = "postern.dev/approval";
/// Stops all writes for a gateway, unless its value is `false`.
pub const PAUSED: &str = "postern.dev/paused";
/// On a gateway pod: the agent's settings, which the kubelet mounts as a file.
pub const SETTINGS: &str = "postern.dev/settings";
/// On a gateway pod that was made for `egressIPs`, and so has the key for the election.
pub const ELECTS_LABEL: &str = "postern.dev/egress-ips";
/// On such a pod: the last report in its agent's log.
pub const REPORT: &str = "postern.dev/report";
/// On a Vip: the gateway whose egress addresses it reserves, as `namespace/name`.
pub const RESERVED_FOR: &str = "postern.dev/reserved-for";
/// The name of a gateway pod's main container.
pub const AGENT_CONTAINER: &str = "agent";
/// On a gateway's Deployment: the image that was applied.
pub const AGENT_IMAGE: &str = "postern.dev/agent-image";
/// On a gateway's Deployment: the installation's settings for gateway pods that were applied, as JSON.
pub const AGENT_CONFIG: &str = "postern.dev/agent-config";
/// When Postern asked its webhook to write `namespaceSelector: {}` into a gateway that was stored without one.
pub const SELECTORS_MIGRATED: &str = "postern.dev/selectors-migrated";
/// The scheduling gate that holds a selected pod until its traffic is routed.
pub const ROUTED: &str = "postern.dev/routed";
/// On a namespace with gateways: a hash of its UID. In one that was restored from a backup, it is of another UID.
pub const INCARNATION_LABEL: &str = "postern.dev/incarnation";
/// Beside that: how many gateways the namespace has.
pub const COUNT_LABEL: &str = "postern.dev/gateways";
