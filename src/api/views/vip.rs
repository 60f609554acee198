//! kube-ovn's Vip, which keeps its IPAM from giving an address to a pod.

use std::{collections::BTreeMap, net::IpAddr};

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;

use crate::api::{Key, gateway::RESERVED_FOR};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "RawVip")]
pub struct Vip {
    /// `None` unless Postern made it.
    pub gateway: Option<Key>,
    pub version: String,
    pub is_deleted: bool,
    pub subnet: String,
    /// Those that Postern asked for.
    pub asked: Vec<IpAddr>,
    /// Empty until kube-ovn has reserved them. In a dual-stack subnet it draws one of a family that was not asked for.
    pub reserved: Vec<IpAddr>,
}

impl Vip {
    /// Lists the addresses that were asked for, as kube-ovn writes a drawn one into the spec too.
    pub const ASKED: &str = "postern.dev/egress-ips";
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawVip {
    metadata: RawMeta,
    spec: RawSpec,
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawMeta {
    annotations: BTreeMap<String, String>,
    resource_version: String,
    deletion_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSpec {
    subnet: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawStatus {
    v4ip: String,
    v6ip: String,
}

impl From<RawVip> for Vip {
    fn from(RawVip { metadata, spec, status }: RawVip) -> Self {
        let annotation = |name| metadata.annotations.get(name).map_or("", String::as_str);
        Self {
            gateway: annotation(RESERVED_FOR).split_once('/').map(|(namespace, name)| Key::new(namespace, name)),
            asked: super::comma_list(annotation(Self::ASKED)),
            reserved: [status.v4ip, status.v6ip].iter().filter_map(|text| text.parse().ok()).collect(),
            subnet: spec.subnet,
            is_deleted: metadata.deletion_timestamp.is_some(),
            version: metadata.resource_version,
        }
    }
}
