//! `VpcEgressGateway`, in the group `postern.dev`.

pub mod status;
pub mod v2;

/// Holds a gateway until its rows have left OVN.
pub const FINALIZER: &str = "postern.dev/ovn-rows";
/// On a gateway's Deployment, budget and pods. The value is the gateway's name, shortened where needed.
pub const LABEL: &str = "postern.dev/gateway";
/// Stops all writes for a gateway, unless its value is `false`.
pub const PAUSED: &str = "postern.dev/paused";
/// On a gateway pod: the agent's settings, which the kubelet mounts as a file.
pub const SETTINGS: &str = "postern.dev/settings";
