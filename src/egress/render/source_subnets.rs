//! The subnets in which a gateway's sources are, which are those whose switches get its rules.

use std::collections::BTreeSet;

use crate::{
    api::net::NetSet,
    egress::{
        problem::{Problem, Reason},
        resolve::{ResolvedTraffic, VpcNetwork},
    },
};

#[derive(Debug, Default)]
pub struct SourceSubnets {
    /// Those in which every pod is a source.
    pub whole: BTreeSet<String>,
    /// Those in which some pods are, or may soon be.
    pub partial: BTreeSet<String>,
    /// Those that the replicas are in.
    pub internal: BTreeSet<String>,
}

impl SourceSubnets {
    pub fn new(
        traffic: &ResolvedTraffic,
        vpc: &VpcNetwork,
        of_pods: &BTreeSet<&str>,
        mut internal: BTreeSet<String>,
    ) -> Self {
        internal.retain(|name| vpc.subnets.contains_key(name));
        // Most pods are where the gateway is. Counting that subnet spares OVN a change of rules when the first one comes.
        let has_pods =
            |name: &str| of_pods.contains(name) || internal.contains(name) && !traffic.pod_families.is_empty();
        let (mut whole, mut partial) = (BTreeSet::new(), BTreeSet::new());
        for (name, subnet) in &vpc.subnets {
            if traffic.covers(subnet) {
                whole.insert(name.clone());
            } else if traffic.touches(subnet) || has_pods(name) {
                partial.insert(name.clone());
            }
        }
        Self { whole, partial, internal }
    }

    pub fn all(&self) -> impl Iterator<Item = &String> {
        self.whole.iter().chain(&self.partial)
    }

    /// Why some sources' traffic cannot reach the gateway, however well its replicas do.
    pub fn obstacle(&self, traffic: &ResolvedTraffic, wanted: &NetSet, vpc: &VpcNetwork) -> Option<Problem> {
        if let Some(name) = traffic.unrouted.first() {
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
