//! Which traffic a gateway captures, and how it is shared out: a spec with its references looked up.

use std::{collections::BTreeSet, net::IpAddr};

use agent::settings::{Bgp, Filter};
use k8s_openapi::jiff::Timestamp;

use super::{Config, Lookups, Topology, VpcNetwork, bgp};
use crate::{
    api::{
        Cluster,
        gateway::v2::{Balancing, TrafficPolicy, WhenUnavailable},
        net::{Family, NetSet, Ports},
        views::Subnet,
    },
    egress::{
        problem::{Problem, Reason},
        spec::{Bfd, PodSource, Probe, Ranges, Spec},
    },
    ovn::OvnView,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResolvedTraffic {
    pub router: String,
    /// The CIDR and subnet sources.
    pub ranges: NetSet,
    pub untranslated: NetSet,
    /// The sources that are followed pod by pod.
    pub pods: Vec<PodSource>,
    /// Limits those to pods that were deleted by then, or whose namespace was.
    pub deleted_by: Option<Timestamp>,
    /// The families in which pods can be selected.
    pub pod_families: Vec<Family>,
    /// Never holds a Service's cluster address, or the API server's.
    pub destinations: NetSet,
    pub ports: Ports,
    /// With its digest.
    pub filter: Option<(Filter, u32)>,
    pub lookups: Lookups,
    pub bgp: Option<Result<Bgp, Problem>>,
    pub balancing: Balancing,
    pub replicas: u8,
    pub traffic_policy: TrafficPolicy,
    pub when_unavailable: WhenUnavailable,
    pub bfd: Option<Sessions>,
    pub flow_logs: bool,
    /// Absent too if the gateway would not capture its target.
    pub probe: Option<Probe>,
    /// Source subnets that are left out, each with the reason.
    pub unresolved: Vec<String>,
    /// Source subnets whose traffic does not pass the router.
    pub unrouted: Vec<String>,
}

/// Where OVN runs a gateway's BFD sessions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sessions {
    pub port: String,
    /// An address for each family that has sessions.
    pub peers: Vec<IpAddr>,
    pub timers: Bfd,
    /// The nodes that may host the port, the preferred one first.
    pub nodes: Vec<String>,
}

impl Sessions {
    pub fn cover(&self, family: Family) -> bool {
        self.peers.iter().any(|peer| Family::of(*peer) == family)
    }
}

/// The source with its subnets' ranges among its CIDRs.
pub(super) fn with_blocks(source: &PodSource, cluster: &Cluster) -> PodSource {
    let within = source.within.as_ref().map(|Ranges { subnets, cidrs }| {
        let blocks = subnets.iter().filter_map(|name| cluster.subnets.named(name)).flat_map(|subnet| &subnet.blocks);
        let cidrs = blocks.map(|block| block.network).chain(cidrs.networks().iter().copied()).collect();
        Ranges { subnets: subnets.clone(), cidrs }
    });
    PodSource { within, ..source.clone() }
}

impl ResolvedTraffic {
    /// `captured` gives the ranges that the gateway has in OVN now.
    pub fn new(
        (namespace, spec): (&str, &Spec),
        cluster: &Cluster,
        (config, topology): (&Config, &Topology),
        ovn: &dyn OvnView,
        captured: &dyn Fn() -> NetSet,
    ) -> Result<Self, Problem> {
        let name = &spec.vpc;
        let vpc = cluster
            .vpcs
            .named(name)
            .ok_or_else(|| Reason::GetVpcFailed.because(format!("Vpc {name} does not exist; create it")))?;
        if vpc.router.is_empty() {
            return Err(Reason::GetVpcFailed.because(format!("waiting for kube-ovn to make the router of Vpc {name}")));
        }
        if cluster.service_cidrs.iter().all(|(_, range)| range.cidrs().is_empty()) {
            return Err(Reason::ServiceCIDRUnknown.because(
                "the cluster has no ServiceCIDR object, so traffic to Services would be captured; \
                 the API server makes one unless its feature MultiCIDRServiceAllocator is off",
            ));
        }

        let in_vpc = |vpc: &str| vpc == name;
        let (mut unresolved, mut unrouted) = (BTreeSet::new(), BTreeSet::new());
        let mut networks = |ranges: &Ranges| -> NetSet {
            let mut networks = ranges.cidrs.networks().to_vec();
            for source in &ranges.subnets {
                let Some(subnet) = cluster.subnets.named(source) else {
                    unresolved.insert(format!("source Subnet {source} does not exist"));
                    continue;
                };
                let blocks = subnet.blocks.iter().map(|block| block.network);
                if !subnet.routed {
                    unrouted.insert(source.clone());
                } else if !in_vpc(subnet.vpc_or(&config.admit.cluster_router)) {
                    unresolved.insert(format!("source Subnet {source} is not in Vpc {name}"));
                } else if subnet.validated {
                    networks.extend(blocks);
                } else {
                    // Its pods still run, and letting go of them would send them out by their nodes.
                    let captured = captured();
                    networks.extend(blocks.flat_map(|block| {
                        captured
                            .touching(block)
                            .iter()
                            .map(move |held| if held.contains(&block) { block } else { *held })
                    }));
                    unresolved.insert(format!("source Subnet {source} has not been validated by kube-ovn"));
                }
            }
            networks.into_iter().collect()
        };
        // Only to learn what is wrong with their subnets.
        spec.pods.iter().flat_map(|source| &source.within).for_each(|ranges| drop(networks(ranges)));
        let vpc_has = |family: &Family| !topology.vpc(&vpc.router).ranges.of_family(*family).is_empty();
        // The Vpc's status can lag behind OVN, and a session must not name a port that is gone.
        let bfd_port = vpc.bfd_port.clone().filter(|port| ovn.router_port(&port.name).is_some());
        let destinations = spec.destinations.without(topology.uncaptured(*name == config.admit.cluster_router));
        let inside = [&topology.vpc(&vpc.router).ranges, &topology.hosts];
        let is_outside = |it: IpAddr| destinations.contains(it) && !inside.iter().any(|inside| inside.contains(it));
        let untranslated = networks(&spec.untranslated);
        Ok(Self {
            ports: spec.ports.clone(),
            filter: spec.filter.as_ref().map(|filter| (filter.clone(), filter.digest())),
            lookups: Lookups::new(spec, (namespace, &vpc.router), cluster, topology),
            bgp: bgp::resolve(spec, (&vpc.router, &untranslated), cluster, topology),
            flow_logs: spec.flow_logs,
            probe: spec.probe.filter(|probe| is_outside(probe.target.ip())),
            router: vpc.router.clone(),
            ranges: networks(&spec.ranges),
            untranslated,
            pods: spec.pods.iter().map(|source| with_blocks(source, cluster)).collect(),
            deleted_by: None,
            pod_families: Family::ALL.into_iter().filter(|family| !spec.pods.is_empty() && vpc_has(family)).collect(),
            destinations,
            balancing: spec.balancing,
            replicas: spec.replicas,
            traffic_policy: spec.traffic_policy,
            when_unavailable: spec.when_unavailable,
            bfd: spec.bfd.zip(bfd_port).map(|(timers, port)| Sessions {
                port: port.name,
                peers: port.addresses,
                timers,
                nodes: port.nodes,
            }),
            unresolved: unresolved.into_iter().collect(),
            unrouted: unrouted.into_iter().collect(),
        })
    }

    /// Lets go of every source but the pods that were deleted by `time`.
    pub(super) fn keep_pods_deleted_by(&mut self, time: Timestamp) {
        let cidrs = std::mem::take(&mut self.ranges);
        let has_sources = |family: &Family| self.pod_families.contains(family) || !cidrs.of_family(*family).is_empty();
        self.pod_families = Family::ALL.into_iter().filter(has_sources).collect();
        let within = (!cidrs.is_empty()).then(|| Ranges { cidrs, ..Ranges::default() });
        self.pods.extend(within.map(|within| PodSource { within: Some(within), ..PodSource::default() }));
        self.deleted_by = Some(time);
    }

    /// The source ranges that are only a part of their subnet.
    pub fn partial_ranges(&self, vpc: &VpcNetwork) -> NetSet {
        let partial = vpc.subnets.values().filter(|subnet| self.touches(subnet) && !self.covers(subnet));
        self.ranges.intersection(&partial.flat_map(|subnet| &subnet.blocks).map(|block| block.network).collect())
    }

    /// Whether a source range holds any address of the subnet.
    pub fn touches(&self, subnet: &Subnet) -> bool {
        subnet.blocks.iter().any(|block| !self.ranges.touching(block.network).is_empty())
    }

    /// Whether every pod of the subnet is a source.
    pub fn covers(&self, subnet: &Subnet) -> bool {
        let mut captured = subnet.blocks.iter().filter(|block| self.captures(Family::of(block.gateway)));
        self.touches(subnet) && captured.all(|block| self.ranges.covers(block.network))
    }

    /// Whether any source of `family` leaves with the gateway's address.
    pub fn translates(&self, family: Family) -> bool {
        self.pod_families.contains(&family)
            || !self.ranges.of_family(family).iter().all(|it| self.untranslated.covers(*it))
    }

    /// Whether any packet of `family` can match.
    pub fn captures(&self, family: Family) -> bool {
        let has_sources = !self.ranges.of_family(family).is_empty() || self.pod_families.contains(&family);
        has_sources && !self.destinations.of_family(family).is_empty()
    }
}
