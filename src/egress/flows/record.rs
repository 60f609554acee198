//! A connection's record, and the line of JSON that users get of it.

use std::{net::IpAddr, sync::Arc};

use agent::flows::{Counts, Flow};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::{Key, hash};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub gateway: Arc<Key>,
    pub flow: Flow,
    pub pod: Option<Arc<Key>>,
    /// Times are in nanoseconds since the Unix epoch.
    pub start: u64,
    pub end: Option<u64>,
    pub outbound: Counts,
    pub inbound: Counts,
    pub is_incomplete: bool,
    pub is_denied: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    /// The same from every replica of the controller.
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    pub protocol: String,
    pub source: Source,
    /// Absent if it was denied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub egress: Option<Endpoint>,
    pub destination: Endpoint,
    pub start: Timestamp,
    /// Absent while it is open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end: Option<Timestamp>,
    pub outbound: Volume,
    pub inbound: Volume,
    /// Its end or a replica's counts are missing, so the connection may have been longer and larger.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub incomplete: bool,
    /// Its destination is not listed, so the gateway dropped it. The counts are those of its first packet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub denied: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    pub ip: IpAddr,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    pub ip: IpAddr,
    pub port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub bytes: u64,
    pub packets: u64,
}

impl Record {
    pub fn line(&self) -> Line {
        let Flow { protocol, source, egress, destination } = self.flow;
        let time = |time: u64| Timestamp::from_microsecond((time / 1000).cast_signed()).unwrap_or_default();
        let [outbound, inbound] =
            [self.outbound, self.inbound].map(|Counts { packets, bytes }| Volume { bytes, packets });
        let (namespace, pod) = self.pod.as_deref().map(|pod| (pod.namespace.clone(), pod.name.clone())).unzip();
        Line {
            id: hash(&format!("{protocol} {egress} {destination} {}", self.start), 8),
            gateway: Some(self.gateway.to_string()),
            protocol: match protocol {
                1 => "ICMP".into(),
                6 => "TCP".into(),
                17 => "UDP".into(),
                58 => "ICMPv6".into(),
                132 => "SCTP".into(),
                number => number.to_string(),
            },
            source: Source { namespace, pod, ip: source.ip(), port: source.port() },
            egress: (!self.is_denied).then(|| Endpoint { ip: egress.ip(), port: egress.port() }),
            destination: Endpoint { ip: destination.ip(), port: destination.port() },
            start: time(self.start),
            end: self.end.map(time),
            outbound,
            inbound,
            incomplete: self.is_incomplete,
            denied: self.is_denied,
        }
    }
}

impl Line {
    /// With its newline.
    pub fn json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default() + "\n"
    }
}
