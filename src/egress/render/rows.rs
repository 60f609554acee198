//! What all of a gateway's OVN rows follow from.

use std::collections::BTreeSet;

use super::source_subnets::SourceSubnets;
use crate::{
    api::net::Family,
    egress::{
        assign::{Hop, Replica},
        index::{Selected, top_priority},
        names::RowNames,
        resolve::{ResolvedTraffic, Topology, VpcNetwork},
    },
    ovn::{Addresses, OvnView},
};

pub struct RowBuilder<'a> {
    pub names: RowNames,
    pub traffic: &'a ResolvedTraffic,
    pub pods: &'a Selected,
    /// The pods in CIDR sources that are only a part of a subnet, if there are such sources.
    pub in_cidrs: Option<&'a Selected>,
    pub replicas: &'a [Replica],
    pub subnets: SourceSubnets,
    pub vpc: &'a VpcNetwork,
    pub topology: &'a Topology,
    pub ovn: &'a dyn OvnView,
    pub band: usize,
    /// `None` if what no replica takes is left alone.
    pub drop_priority: Option<u16>,
}

impl RowBuilder<'_> {
    /// The addresses of all sources of a captured family.
    pub fn source_sets(&self, family: Family) -> Vec<Addresses> {
        let ranges =
            (!self.traffic.ranges.of_family(family).is_empty()).then(|| Addresses::Set(self.names.sources(family)));
        let pods = self.traffic.pod_families.contains(&family).then(|| Addresses::PortGroup(self.names.pods()));
        ranges.into_iter().chain(pods).collect()
    }

    /// The same as a value in an ACL's match.
    pub fn sources(&self, family: Family) -> String {
        Addresses::list(&self.source_sets(family), family)
    }

    /// The next hops whose agents take queries to the cluster's resolvers. Any other would send them outside.
    pub fn dns_hops(&self, family: Family) -> Vec<(&Replica, Hop)> {
        let resolvers = self.traffic.lookups.inside(family);
        let is_wanted = !resolvers.is_empty() && self.traffic.captures(family) && top_priority(self.band).is_some();
        let replicas =
            self.replicas.iter().filter(|it| is_wanted && resolvers.iter().all(|own| it.resolvers().contains(own)));
        let hops = replicas.flat_map(|replica| replica.hops.iter().map(move |hop| (replica, *hop)));
        hops.filter(|(_, hop)| Family::of(hop.address) == family).collect()
    }

    /// The subnets' ports to the router. A group of those puts its ACLs on their switches, whichever pods are there.
    pub fn ports_to_routers<'n>(&self, subnets: impl IntoIterator<Item = &'n String>) -> BTreeSet<String> {
        subnets.into_iter().flat_map(|subnet| self.ovn.ports_to_routers(subnet, &self.traffic.router)).collect()
    }
}
