//! What the controller tells the agent, as JSON in a pod annotation that is mounted as a file.
//!
//! Unknown fields are ignored, because an old agent keeps running under a newer controller.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::Family;

/// Where the agent reads its settings.
pub const FILE: &str = "/etc/postern/settings.json";
/// A writable directory, through which the agent answers its readiness probe.
pub const RUN_DIR: &str = "/run/postern";
/// The TCP port of the agent's Prometheus metrics.
pub const METRICS_PORT: u16 = 9445;
/// The UDP port of the election, and the TCP port of the replication.
pub const PEER_PORT: u16 = 9446;
/// The TCP port on loopback from which the controller reads [flows](crate::flows).
pub const FLOWS_PORT: u16 = 9447;

/// Everything that one gateway pod needs to know.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// One path for each address family that is carried.
    pub families: Vec<Path>,
    /// Sources that keep their own address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub untranslated: Vec<IpNet>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bfd: Option<Bfd>,
    /// Addresses that have recently stopped being a source's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub departed: Vec<Departure>,
    /// Whether the gateway has no other replica to take this one's traffic, so that a drain would only delay its successor.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub alone: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub egress: Option<Egress>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flow_logs: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probe: Option<Probe>,
}

/// A TCP connection that tests the way out and back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    pub target: SocketAddr,
    pub period_seconds: u32,
    /// Whether any source is translated, and so leaves with the gateway's address.
    pub translates: bool,
    /// If any source is not: every replica's internal address. The route back to those sources may lead to any of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replicas: Vec<IpAddr>,
}

impl Settings {
    /// Whether the agent writes [reports](crate::report).
    pub fn has_reports(&self) -> bool {
        self.egress.is_some() || self.flow_logs || self.probe.is_some()
    }

    pub fn egress_addresses(&self, family: Family) -> impl Iterator<Item = IpAddr> {
        self.egress.iter().flat_map(|egress| &egress.addresses).copied().filter(move |it| Family::of(*it) == family)
    }
}

/// Addresses that belong to the gateway. Sources are translated to these, by the one replica that holds them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Egress {
    /// The gateway's UID, which keeps its replicas' messages apart from those of other gateways.
    pub gateway: String,
    /// This pod's name.
    pub pod: String,
    /// Those that kube-ovn has reserved.
    pub addresses: Vec<IpAddr>,
    /// The other replicas.
    pub peers: Vec<Peer>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    pub pod: String,
    pub internal: Vec<IpAddr>,
    pub external: Vec<IpAddr>,
}

/// Connections from `source` that began before `at` are to be forgotten, or the next pod at that address would get
/// their packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Departure {
    /// Milliseconds since the Unix epoch.
    pub at: u64,
    pub source: IpNet,
}

/// The way through the pod for one address family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Path {
    pub internal: Side,
    pub external: Side,
}

/// A network that the pod has an address in, and that network's router.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Side {
    pub network: IpNet,
    pub gateway: IpAddr,
}

impl Default for Side {
    fn default() -> Self {
        let network = IpNet::default();
        Self { network, gateway: network.addr() }
    }
}

/// BFD as the agent sees it. Intervals are in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bfd {
    /// At most one for each family, on the internal network or behind its gateway.
    pub peers: Vec<IpAddr>,
    pub min_rx: u32,
    pub min_tx: u32,
    pub multiplier: u8,
}
