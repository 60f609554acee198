//! kube-ovn's and Multus's kinds.

use std::{fmt, net::IpAddr};

use ipnet::{IpNet, Ipv4Subnets, Ipv6Subnets};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use serde::Deserialize;

use super::{Condition, comma_list, condition, nullable};
use crate::api::{
    Key, Selector,
    gateway::{v1, v2},
    net::{Family, NetSet},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "RawVpc")]
pub struct Vpc {
    /// Empty until kube-ovn has made the router.
    pub router: String,
    pub default_subnet: Option<String>,
    pub bfd_port: Option<BfdPort>,
    /// Whether the spec asks for a BFD port, which kube-ovn may not have made yet.
    pub wants_bfd_port: bool,
    /// The namespaces whose pods go into its default subnet.
    pub namespaces: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BfdPort {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    /// The nodes that may host it, the preferred one first.
    pub nodes: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawVpc {
    spec: VpcPart,
    status: VpcPart,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VpcPart {
    router: String,
    #[serde(alias = "defaultSubnet")]
    default_logical_switch: String,
    #[serde(deserialize_with = "nullable")]
    bfd_port: RawBfdPort,
    #[serde(deserialize_with = "nullable")]
    namespaces: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawBfdPort {
    enabled: bool,
    name: String,
    ip: String,
    #[serde(deserialize_with = "nullable")]
    nodes: Vec<String>,
}

/// An address, with or without a prefix length.
fn network(text: &str) -> Option<IpNet> {
    let text = text.trim();
    text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()
}

/// A list whose entries are addresses, CIDRs or ranges `first..last`, without those that do not parse.
fn address_set(entries: &[String]) -> NetSet {
    let networks = |entry: &String| -> Vec<IpNet> {
        let Some((first, last)) = entry.split_once("..") else { return network(entry).into_iter().collect() };
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(IpAddr::V4(first)), Ok(IpAddr::V4(last))) => Ipv4Subnets::new(first, last, 0).map(Into::into).collect(),
            (Ok(IpAddr::V6(first)), Ok(IpAddr::V6(last))) => Ipv6Subnets::new(first, last, 0).map(Into::into).collect(),
            _ => Vec::new(),
        }
    };
    entries.iter().flat_map(networks).collect()
}

impl From<RawVpc> for Vpc {
    fn from(RawVpc { spec, status }: RawVpc) -> Self {
        let RawBfdPort { name, ip, nodes, .. } = status.bfd_port;
        let addresses: Vec<IpAddr> = ip.split(',').filter_map(network).map(|entry| entry.addr()).collect();
        let has_port = !addresses.is_empty() && !name.is_empty();
        Self {
            router: status.router,
            default_subnet: [status.default_logical_switch, spec.default_logical_switch]
                .into_iter()
                .find(|name| !name.is_empty()),
            bfd_port: has_port.then_some(BfdPort { name, addresses, nodes }),
            wants_bfd_port: spec.bfd_port.enabled,
            namespaces: spec.namespaces,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "RawSubnet")]
#[expect(clippy::struct_excessive_bools, reason = "these facts are independent")]
pub struct Subnet {
    /// Empty for the default VPC.
    pub vpc: String,
    /// Whether this is its VPC's default subnet.
    pub default: bool,
    /// One for each address family.
    pub blocks: Vec<Block>,
    pub provider: String,
    pub validated: bool,
    /// Whether its pods' traffic passes the VPC's router, where gateways take it.
    pub routed: bool,
    /// The router's addresses on a VLAN subnet with `u2oInterconnection`, whose own gateway is a physical router.
    pub interconnection: Vec<IpAddr>,
    /// For a private subnet, the only other networks that it may exchange traffic with.
    pub private: Option<NetSet>,
    /// Whether OVN rewrites Service addresses on its switch, which also makes OVN track connections there.
    pub load_balanced: bool,
    /// Its `excludeIps`, which kube-ovn gives only to a pod that asks for one by address.
    pub excluded: NetSet,
    /// The namespaces whose pods go here unless they ask for another subnet. Any one selector is enough.
    pub namespaces: Vec<Selector>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub network: IpNet,
    pub gateway: IpAddr,
}

impl Subnet {
    pub fn has(&self, address: IpAddr) -> bool {
        self.blocks.iter().any(|block| block.network.contains(&address))
    }

    /// Whether it is known to be elsewhere, so that only BGP can lead to it.
    pub fn lacks(&self, address: IpAddr) -> bool {
        !self.blocks.is_empty() && !self.has(address)
    }

    pub fn block(&self, family: Family) -> Option<Block> {
        self.blocks.iter().copied().find(|block| Family::of(block.gateway) == family)
    }

    /// Whether it has a switch in OVN. One that only hands out addresses, as for macvlan, has none.
    pub fn is_ovn(&self) -> bool {
        is_ovn(&self.provider)
    }

    /// Whether the ACLs of a private subnet drop some traffic to `destinations`.
    pub fn blocks_any(&self, destinations: &NetSet) -> bool {
        self.private.as_ref().is_some_and(|allowed| {
            let closed = destinations.without(allowed);
            self.blocks.iter().any(|block| !closed.of_family(Family::of(block.gateway)).is_empty())
        })
    }

    pub fn vpc_or<'a>(&'a self, default: &'a str) -> &'a str {
        if self.vpc.is_empty() { default } else { &self.vpc }
    }
}

fn is_ovn(provider: &str) -> bool {
    matches!(provider.rsplit('.').next(), Some("" | "ovn"))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSubnet {
    spec: SubnetSpec,
    status: SubnetStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "these are kube-ovn's fields")]
struct SubnetSpec {
    vpc: String,
    default: bool,
    cidr_block: String,
    gateway: String,
    provider: String,
    vlan: String,
    logical_gateway: bool,
    u2o_interconnection: bool,
    private: bool,
    #[serde(deserialize_with = "nullable")]
    allow_subnets: Vec<String>,
    enable_lb: Option<bool>,
    #[serde(deserialize_with = "nullable")]
    exclude_ips: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    namespaces: Vec<String>,
    #[serde(deserialize_with = "nullable")]
    namespace_selectors: Vec<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SubnetStatus {
    #[serde(rename = "u2oInterconnectionIP")]
    interconnection: String,
    #[serde(deserialize_with = "nullable")]
    conditions: Vec<Condition>,
}

impl From<RawSubnet> for Subnet {
    fn from(RawSubnet { spec, status }: RawSubnet) -> Self {
        let gateways: Vec<IpAddr> = comma_list(&spec.gateway);
        let block = |network: IpNet| {
            let stated = gateways.iter().copied().find(|gateway| gateway.is_ipv4() == network.addr().is_ipv4());
            let first = network.hosts().find(|host| *host != network.network()).unwrap_or(network.network());
            Block { network: network.trunc(), gateway: stated.unwrap_or(first) }
        };
        let allowed = || spec.allow_subnets.iter().filter_map(|entry| network(entry)).collect();
        let named =
            (!spec.namespaces.is_empty()).then(|| Selector::of_namespaces(spec.namespaces.into_iter().collect()));
        Self {
            namespaces: named.into_iter().chain(spec.namespace_selectors.iter().map(Selector::from)).collect(),
            routed: is_ovn(&spec.provider)
                && (spec.vlan.is_empty() || spec.logical_gateway || spec.u2o_interconnection),
            interconnection: if spec.u2o_interconnection { comma_list(&status.interconnection) } else { Vec::new() },
            private: spec.private.then(allowed),
            load_balanced: spec.enable_lb != Some(false),
            excluded: address_set(&spec.exclude_ips),
            blocks: comma_list(&spec.cidr_block).into_iter().map(block).collect(),
            vpc: spec.vpc,
            default: spec.default,
            provider: spec.provider,
            validated: condition(&status.conditions, "Validated", "True").is_some(),
        }
    }
}

/// The provider of a subnet that belongs to a network attachment: `<nad>.<namespace>`, with an optional `.ovn`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Provider {
    pub attachment: Key,
    ovn: bool,
}

impl Provider {
    pub fn parse(text: &str) -> Option<Self> {
        let label = |part: &str| {
            (1..=63).contains(&part.len())
                && part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
                && !part.starts_with('-')
                && !part.ends_with('-')
        };
        let parts: Vec<&str> = text.split('.').collect();
        let (&[name, namespace] | &[name, namespace, "ovn"]) = parts.as_slice() else { return None };
        (label(name) && label(namespace)).then(|| Self { attachment: Key::new(namespace, name), ovn: parts.len() == 3 })
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}{}", self.attachment.name, self.attachment.namespace, if self.ovn { ".ovn" } else { "" })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Pool {
    spec: PoolSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct PoolSpec {
    subnet: String,
    ips: Option<Vec<String>>,
}

impl Pool {
    pub fn subnet(&self) -> &str {
        &self.spec.subnet
    }

    /// None if the pool has no `ips`.
    pub fn addresses(&self) -> Option<NetSet> {
        self.spec.ips.as_deref().map(address_set)
    }
}

/// A NetworkAttachmentDefinition. Only its existence matters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Attachment {}

/// One of kube-ovn's own gateways, with its spec as v2 would say it and no status.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "RawGateway")]
pub struct KubeOvnGateway {
    pub spec: v2::Spec,
    pub created: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawGateway {
    metadata: GatewayMetadata,
    spec: v1::Object,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct GatewayMetadata {
    creation_timestamp: Option<Time>,
}

impl TryFrom<RawGateway> for KubeOvnGateway {
    type Error = serde_json::Error;

    fn try_from(raw: RawGateway) -> Result<Self, Self::Error> {
        let spec = serde_json::from_value(v1::up(raw.spec, v1::Object::new()).0.into())?;
        Ok(Self { spec, created: raw.metadata.creation_timestamp })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bfd_ports_address_may_have_a_prefix_length() {
        let status = json!({"bfdPort": {"name": "bfd", "ip": "10.255.255.255/32, fd00:ff::1/64"}});
        let vpc: Vpc = serde_json::from_value(json!({"status": status})).unwrap();
        assert_eq!(vpc.bfd_port.unwrap().addresses, comma_list::<IpAddr>("10.255.255.255,fd00:ff::1"));
    }

    #[test]
    fn a_list_of_addresses_holds_addresses_cidrs_and_ranges() {
        for (entry, expected) in [
            ("10.0.0.1", "10.0.0.1/32"),
            ("10.0.0.9/30", "10.0.0.8/30"),
            ("10.0.0.1..10.0.0.4", "10.0.0.1/32,10.0.0.2/31,10.0.0.4/32"),
            ("FD00::2..fd00::3", "fd00::2/127"),
            ("0.0.0.0..255.255.255.255", "0.0.0.0/0"),
            ("::..ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff", "::/0"),
            ("10.0.0.4..10.0.0.1", ""),
            ("10.0.0.1..fd00::1", ""),
            ("none", ""),
        ] {
            assert_eq!(address_set(&[entry.into()]).networks(), comma_list::<IpNet>(expected), "{entry}");
        }
    }
}
