//! What all gateways need to know of the cluster's network, worked out once for each change of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::Config;
use crate::api::{
    Changes, Cluster,
    net::NetSet,
    views::{EndpointSlice, Node, Provider, Service, ServiceCidr, ServicePort, Subnet, Vpc},
};

/// These have no meaning beyond a node, where node-local DNS and metadata services use them.
const LINK_LOCAL: [IpNet; 2] = [
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16)),
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0), 10)),
];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// By the name of their router.
    pub vpcs: BTreeMap<String, VpcNetwork>,
    /// The destinations that no gateway of the default VPC captures.
    pub reserved: NetSet,
    /// The same for custom VPCs, to which a gateway must not be a way into the cluster.
    pub closed: NetSet,
    /// The nodes' own addresses.
    pub hosts: NetSet,
    pub service_ports: BTreeSet<ServicePort>,
    /// The switches that join nodes to the default VPC.
    pub node_switches: BTreeSet<String>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct VpcNetwork {
    pub is_default: bool,
    /// The subnets that have a port on its router.
    pub subnets: BTreeMap<String, Arc<Subnet>>,
    /// Their ranges.
    pub ranges: NetSet,
    /// The `namespace/name` of each network attachment that leads to one of them.
    pub attachments: BTreeSet<String>,
}

fn ranges(subnet: &Subnet) -> impl Iterator<Item = IpNet> {
    subnet.blocks.iter().map(|block| block.network)
}

impl Topology {
    pub fn is_affected_by(changes: &Changes) -> bool {
        changes.any::<Vpc>()
            || changes.any::<Subnet>()
            || changes.any::<Node>()
            || changes.any::<Service>()
            || changes.any::<ServiceCidr>()
            || changes.any::<EndpointSlice>()
    }

    pub fn new(cluster: &Cluster, config: &Config) -> Self {
        let default = config.admit.cluster_router.as_str();
        let mut vpcs: BTreeMap<String, VpcNetwork> = BTreeMap::new();
        for (key, subnet) in cluster.subnets.iter().filter(|(_, subnet)| subnet.routed) {
            let name = subnet.vpc_or(default);
            let Some(vpc) = cluster.vpcs.named(name) else { continue };
            let network = vpcs.entry(vpc.router.clone()).or_default();
            network.is_default = name == default;
            network.subnets.insert(key.name.clone(), subnet.clone());
            network.attachments.extend(Provider::parse(&subnet.provider).map(|it| it.attachment.to_string()));
        }
        for network in vpcs.values_mut() {
            network.ranges = network.subnets.values().flat_map(|subnet| ranges(subnet)).collect();
        }

        let services = cluster.service_cidrs.iter().flat_map(|(_, range)| range.cidrs());
        let fixed: Vec<IpNet> = services.chain(config.cluster_cidrs.networks()).copied().chain(LINK_LOCAL).collect();
        let api_servers = EndpointSlice::api_servers(cluster).iter().copied().map(IpNet::from);
        let nodes = || cluster.nodes.iter().map(|(_, node)| node);
        let hosts: NetSet = nodes()
            .flat_map(|node| node.internal_ips.iter().chain(&node.external_ips))
            .copied()
            .map(IpNet::from)
            .collect();
        let pods = vpcs.values().filter(|vpc| vpc.is_default).flat_map(|vpc| vpc.ranges.networks()).copied();
        let own: NetSet = hosts.networks().iter().copied().chain(pods).chain(api_servers.clone()).collect();
        Self {
            closed: own.without(&config.open_to_custom_vpcs).networks().iter().chain(&fixed).copied().collect(),
            reserved: api_servers.chain(fixed).collect(),
            service_ports: cluster.services.iter().flat_map(|(_, service)| &service.external).copied().collect(),
            node_switches: nodes().filter_map(|node| node.switch.clone()).collect(),
            hosts,
            vpcs,
        }
    }

    /// The destinations that no gateway of a VPC captures.
    pub fn uncaptured(&self, in_default_vpc: bool) -> &NetSet {
        if in_default_vpc { &self.reserved } else { &self.closed }
    }

    pub fn vpc(&self, router: &str) -> &VpcNetwork {
        static NONE: VpcNetwork = VpcNetwork {
            is_default: false,
            subnets: BTreeMap::new(),
            ranges: NetSet::EMPTY,
            attachments: BTreeSet::new(),
        };
        self.vpcs.get(router).unwrap_or(&NONE)
    }
}
