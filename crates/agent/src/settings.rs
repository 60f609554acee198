//! What the controller tells the agent, as JSON in a pod annotation that is mounted as a file.
//!
//! Unknown fields are ignored, because an old agent keeps running under a newer controller.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::{Family, NamePattern, Ports};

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
/// The TCP port on which replicas tell each other the addresses of listed names.
pub const NAMES_PORT: u16 = 9448;
pub const DNS_PORT: u16 = 53;
/// Agents ask a resolver in the cluster from ports below this one, and OVN sends them only queries from the others.
pub const FIRST_CLIENT_PORT: u16 = 1024;
pub const MOST_RESOLVERS: usize = 4;
/// Where the agent reads the files that [`Password::File`] names.
pub const PASSWORDS_DIR: &str = "/etc/postern-bgp";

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<Filter>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dns: Option<Dns>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bgp: Option<Bgp>,
}

/// What the agent forwards of all that OVN sends it. It drops the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    pub include: Vec<IpNet>,
    /// These are dropped even if a name leads there.
    pub exclude: Vec<IpNet>,
    pub names: Vec<NamePattern>,
    pub ports: Ports,
}

impl Filter {
    /// Whether it lets an address through that no name has led to.
    pub fn includes(&self, address: IpAddr) -> bool {
        let has = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
        has(&self.include) && !has(&self.exclude)
    }

    /// Tells one filter from another in a report.
    pub fn digest(&self) -> u32 {
        let digest = ring::digest::digest(&ring::digest::SHA256, serde_json::json!(self).to_string().as_bytes());
        digest.as_ref().first_chunk().copied().map_or(0, u32::from_be_bytes)
    }
}

/// How the agent learns the addresses of the filter's names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dns {
    /// The gateway's UID, which keeps its replicas' messages apart from those of other gateways.
    pub gateway: String,
    pub resolvers: Vec<Resolver>,
    /// The other replicas' internal addresses.
    pub peers: Vec<IpAddr>,
}

/// A name server whose answers are believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resolver {
    pub address: IpAddr,
    /// Whether it is reached through the external network.
    pub is_outside: bool,
}

/// Times are in seconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bgp {
    pub local_asn: u32,
    pub router_id: Option<std::net::Ipv4Addr>,
    pub peers: Vec<BgpPeer>,
    pub hold_time: u16,
    pub keepalive_time: u16,
    pub connect_retry_time: u16,
    /// What every replica that can forward announces. The holder adds the egress addresses.
    pub prefixes: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BgpPeer {
    pub address: IpAddr,
    pub asn: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<Password>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Password {
    /// The name of a file, which holds a key of a Secret.
    File(String),
    /// As kube-ovn's `BgpConf` has it.
    Text(String),
}

impl std::fmt::Debug for Password {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Password")
    }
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
        self.egress.is_some() || self.flow_logs || self.probe.is_some() || self.filter.is_some() || self.bgp.is_some()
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
    /// Those that kube-ovn has reserved, and those outside the external subnet.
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
