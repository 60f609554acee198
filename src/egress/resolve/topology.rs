//! What all gateways need to know of the cluster's network, worked out once for each change of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::Config;
use crate::api::{
    Changes, Cluster, Key,
    net::NetSet,
    views::{EndpointSlice, GatewayPod, Node, Provider, Service, ServiceCidr, ServicePort, Subnet, Vpc},
};

/// These have no meaning beyond a node, where node-local DNS and metadata services use them.
const LINK_LOCAL: [IpNet; 2] = [
    IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16)),
    IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0), 10)),
];

#[derive(Debug, Default)]
pub struct Topology {
    /// By the name of their router.
    pub vpcs: BTreeMap<String, VpcNetwork>,
    /// Each subnet's router.
    pub routers: BTreeMap<String, String>,
    /// The destinations that no gateway of the default VPC captures.
    pub reserved: NetSet,
    /// The same for custom VPCs, to which a gateway must not be a way into the cluster.
    pub closed: NetSet,
    /// The nodes' own addresses.
    pub hosts: NetSet,
    pub service_ports: BTreeSet<ServicePort>,
    /// The switches that join nodes to the default VPC.
    pub node_switches: BTreeSet<String>,
    pub unready_nodes: BTreeSet<String>,
    /// What was last read of each node, and of each Service with outward addresses. Most of their changes leave it so.
    nodes: BTreeMap<Key, (Vec<IpAddr>, Option<String>)>,
    services: BTreeMap<Key, Vec<ServicePort>>,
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

/// Sets or removes an entry, and returns whether that changed it.
fn update<T: PartialEq>(map: &mut BTreeMap<Key, T>, key: &Key, value: Option<T>) -> bool {
    let differs = map.get(key) != value.as_ref();
    match value {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    };
    differs
}

impl Topology {
    /// A pod on a dead node never finishes terminating.
    pub fn has_lost(&self, pod: &GatewayPod) -> bool {
        pod.terminating && self.unready_nodes.contains(&pod.node)
    }

    /// With no `changes`, reads everything. Returns the routers whose gateways are affected.
    pub fn apply_changes(&mut self, changes: Option<&Changes>, cluster: &Cluster, config: &Config) -> BTreeSet<String> {
        let (nodes, services): (Vec<Key>, Vec<Key>) = match changes {
            Some(changes) => (changes.of::<Node>().cloned().collect(), changes.of::<Service>().cloned().collect()),
            None => (
                cluster.nodes.keys().chain(self.nodes.keys()).cloned().collect(),
                cluster.services.keys().chain(self.services.keys()).cloned().collect(),
            ),
        };
        let mut differs = changes.is_none_or(|it| {
            it.any::<Vpc>() || it.any::<Subnet>() || it.any::<ServiceCidr>() || it.any::<EndpointSlice>()
        });
        for key in nodes {
            let node = cluster.nodes.get(&key);
            let read = node.map(|node| ([&node.internal_ips[..], &node.external_ips].concat(), node.switch.clone()));
            differs |= update(&mut self.nodes, &key, read);
            if node.is_some_and(|node| !node.ready) {
                self.unready_nodes.insert(key.name)
            } else {
                self.unready_nodes.remove(&key.name)
            };
        }
        for key in services {
            let ports = cluster.services.get(&key).map(|service| service.external.clone());
            differs |= update(&mut self.services, &key, ports.filter(|ports| !ports.is_empty()));
        }
        if !differs {
            return BTreeSet::new();
        }
        let old = std::mem::take(self);
        let (nodes, services, unready_nodes) = (old.nodes, old.services, old.unready_nodes);
        *self = Self { unready_nodes, nodes, services, ..Self::read(cluster, config) };
        let for_default = (&old.reserved, &old.service_ports, &old.node_switches)
            != (&self.reserved, &self.service_ports, &self.node_switches);
        let is_affected = |router: &&String| {
            let for_its_kind = if self.vpc(router).is_default { for_default } else { old.closed != self.closed };
            for_its_kind || old.hosts != self.hosts || old.vpcs.get(*router) != self.vpcs.get(*router)
        };
        let of_vpcs = cluster.vpcs.iter().map(|(_, vpc)| &vpc.router);
        old.vpcs.keys().chain(of_vpcs).filter(is_affected).cloned().collect()
    }

    fn read(cluster: &Cluster, config: &Config) -> Self {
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
        let api_servers = cluster.api_servers().iter().copied().map(IpNet::from);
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
            routers: vpcs
                .iter()
                .flat_map(|(router, it)| it.subnets.keys().map(|name| (name.clone(), router.clone())))
                .collect(),
            hosts,
            vpcs,
            ..Self::default()
        }
    }

    /// The destinations that no gateway of a VPC captures.
    pub fn uncaptured(&self, in_default_vpc: bool) -> &NetSet {
        if in_default_vpc { &self.reserved } else { &self.closed }
    }

    /// Those of `destinations` that are neither pods' behind a router nor nodes'.
    pub fn outside(&self, router: &str, destinations: &NetSet) -> NetSet {
        destinations.without(&self.vpc(router).ranges).without(&self.hosts)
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
