//! The subnets in which a gateway's sources are, which are those whose switches get its rules.

use std::collections::BTreeSet;

use super::{
    problem::{Problem, Reason},
    route::Route,
    selection::Chosen,
    topology::VpcNetwork,
};
use crate::api::{
    net::{Family, NetSet},
    views::Subnet,
};

#[derive(Debug, Default)]
pub struct SourceSubnets {
    /// Those in which every pod is a source.
    pub whole: BTreeSet<String>,
    /// Those in which some pods are, or may soon be.
    pub partial: BTreeSet<String>,
    /// Those that the replicas are in.
    pub internal: BTreeSet<String>,
    /// Whether a CIDR reaches beyond the VPC's subnets, so that its packets may come in by any port of the router.
    pub beyond: bool,
}

fn touches(route: &Route, subnet: &Subnet) -> bool {
    subnet.blocks.iter().any(|block| !route.ranges.touching(block.network).is_empty())
}

fn is_whole(route: &Route, subnet: &Subnet) -> bool {
    let mut captured = subnet.blocks.iter().filter(|block| route.captures(Family::of(block.gateway)));
    touches(route, subnet) && captured.all(|block| route.ranges.covers(block.network))
}

/// The source ranges that are only a part of their subnet.
pub fn partial_ranges(route: &Route, vpc: &VpcNetwork) -> NetSet {
    let partial = vpc.subnets.values().filter(|subnet| !is_whole(route, subnet));
    let blocks: NetSet = partial.flat_map(|subnet| &subnet.blocks).map(|block| block.network).collect();
    route.ranges.without(&route.ranges.without(&blocks))
}

impl SourceSubnets {
    pub fn new(route: &Route, vpc: &VpcNetwork, pods: &[&Chosen], mut internal: BTreeSet<String>) -> Self {
        internal.retain(|name| vpc.subnets.contains_key(name));
        let mut of_pods: BTreeSet<&String> = BTreeSet::new();
        of_pods.extend(pods.iter().map(|pod| &pod.subnet));
        // Most pods are where the gateway is. Counting that subnet spares OVN a change of rules when the first one comes.
        of_pods.extend(internal.iter().filter(|_| !route.pod_families.is_empty()));
        let (mut whole, mut partial) = (BTreeSet::new(), BTreeSet::new());
        for (name, subnet) in &vpc.subnets {
            if is_whole(route, subnet) {
                whole.insert(name.clone());
            } else if touches(route, subnet) || of_pods.contains(name) {
                partial.insert(name.clone());
            }
        }
        Self { whole, partial, internal, beyond: !route.ranges.without(&vpc.ranges).is_empty() }
    }

    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.whole.iter().chain(&self.partial)
    }

    /// Why some sources' traffic cannot reach the gateway, however well its replicas do.
    pub fn obstacle(&self, route: &Route, wanted: &NetSet, vpc: &VpcNetwork) -> Option<Problem> {
        if let Some(name) = route.unrouted.first() {
            return Some(Reason::SubnetNotRouted.because(format!(
                "source Subnet {name} has no port on the VPC's router, so its traffic passes the gateway; give it a \
                 logical gateway, or remove it from the sources"
            )));
        }
        let drops = |name: &&String| {
            let subnet = &vpc.subnets[*name];
            // Its ACLs never let through what is neither from nor to the subnet itself.
            let in_transit = self.internal.contains(*name) && self.all().any(|other| other != *name);
            subnet.blocks_any(wanted) || in_transit && subnet.private.is_some()
        };
        let name = self.all().chain(&self.internal).find(drops)?;
        Some(Reason::SubnetIsPrivate.because(format!(
            "Subnet {name} is private, and its ACLs drop traffic that this gateway should carry; turn private off or, \
             for a subnet of sources, list the destinations in its allowSubnets"
        )))
    }
}
