//! Services and their endpoints, as far as a gateway must leave traffic to them alone.

use std::net::IpAddr;

use agent::{Protocol, settings::DNS_PORT};
use serde::Deserialize;

use super::nullable;
use crate::api::{Labels, Meta};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "RawService")]
pub struct Service {
    pub cluster_ips: Vec<IpAddr>,
    /// Where a node's proxy takes traffic for it, besides its cluster addresses.
    pub external: Vec<ServicePort>,
    /// The labels that it selects by, if it serves DNS.
    pub dns_pods: Option<Box<Labels>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServicePort {
    pub protocol: Protocol,
    pub port: u16,
    pub address: IpAddr,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawService {
    spec: RawSpec,
    status: RawStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSpec {
    #[serde(rename = "clusterIPs")]
    cluster_ips: Vec<String>,
    #[serde(rename = "externalIPs")]
    external_ips: Vec<String>,
    ports: Vec<RawPort>,
    selector: Option<Labels>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawPort {
    protocol: Protocol,
    port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawStatus {
    load_balancer: RawBalancer,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawBalancer {
    ingress: Vec<RawIngress>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawIngress {
    ip: String,
    ip_mode: String,
}

fn addresses<'a>(texts: impl IntoIterator<Item = &'a String>) -> Vec<IpAddr> {
    texts.into_iter().filter_map(|text| text.parse().ok()).collect()
}

impl From<RawService> for Service {
    fn from(RawService { spec, status }: RawService) -> Self {
        let cluster_ips = addresses(&spec.cluster_ips);
        let balanced = status.load_balancer.ingress.iter().filter(|entry| entry.ip_mode != "Proxy");
        let mut outward = addresses(balanced.map(|entry| &entry.ip).chain(&spec.external_ips));
        // What a node does not deliver to a pod would leave with the node's address. It proxies only the Service's own
        // families, and without a selector the endpoints can be anywhere.
        let has_family = |address: &IpAddr| cluster_ips.iter().any(|own| own.is_ipv4() == address.is_ipv4());
        outward.retain(|address| has_family(address) && spec.selector.is_some());
        let at =
            |&RawPort { protocol, port }| outward.iter().map(move |&address| ServicePort { protocol, port, address });
        let dns_pods = spec.selector.clone().filter(|_| spec.ports.iter().any(|it| it.port == DNS_PORT)).map(Box::new);
        Self { external: spec.ports.iter().flat_map(at).collect(), cluster_ips, dns_pods }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "RawSlice")]
pub struct EndpointSlice {
    labels: Labels,
    pub addresses: Vec<IpAddr>,
}

impl EndpointSlice {
    /// The namespace and name of the API server's own.
    pub const API_SERVER: (&str, &str) = ("default", "kubernetes");

    pub fn service(&self) -> Option<&str> {
        self.labels.get("kubernetes.io/service-name")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSlice {
    metadata: Meta,
    #[serde(deserialize_with = "nullable")]
    endpoints: Vec<RawEndpoint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawEndpoint {
    addresses: Vec<String>,
}

impl From<RawSlice> for EndpointSlice {
    fn from(RawSlice { metadata, endpoints }: RawSlice) -> Self {
        Self { labels: metadata.labels, addresses: addresses(endpoints.iter().flat_map(|it| &it.addresses)) }
    }
}
