//! From the nodes and the cloud's present state to the changes that are needed. No I/O.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;

use super::openstack::{Features, Pair, Port, Route};
use crate::api::net::Family;

/// What routing needs to know of a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub cidrs: Vec<IpNet>,
    /// The preferred one first.
    pub addresses: Vec<IpAddr>,
}

pub struct Cloud {
    pub features: Features,
    pub routes: Vec<Route>,
    /// The subnets that the router has an interface on.
    pub subnets: BTreeSet<String>,
    /// The ports of those subnets' networks.
    pub ports: Vec<Port>,
}

/// A pod CIDR that lacks its route, its pair or both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gap {
    pub node: String,
    pub cidr: IpNet,
    pub route: Option<Route>,
    /// The port that lacks the pair.
    pub port: Option<String>,
}

/// A route of ours that leads to no node which holds its destination.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stale {
    pub route: Route,
    /// The port whose pair must go first, because only this route shows that the pair is ours.
    pub after: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub gaps: Vec<Gap>,
    pub stale_routes: Vec<Stale>,
    /// By port.
    pub stale_pairs: BTreeMap<String, BTreeSet<IpNet>>,
    /// Each node that has a pod CIDR of ours, with whatever no write can correct.
    pub problems: BTreeMap<String, Vec<String>>,
}

/// What could not be done of a plan.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Why a node's pod CIDR is not routed, by node.
    pub failures: Vec<(String, String)>,
    /// What could not be removed.
    pub leftovers: Vec<String>,
    /// The ports that did not take their pairs.
    pub refusing: BTreeSet<String>,
}

/// Whether `net` lies wholly inside one of the cluster's pod CIDRs.
pub fn is_ours(net: IpNet, pod_cidrs: &[IpNet]) -> bool {
    pod_cidrs.iter().any(|ours| ours.contains(&net))
}

pub fn plan(nodes: &[Node], cloud: &Cloud, pod_cidrs: &[IpNet]) -> Plan {
    let addresses = cloud.ports.iter().flat_map(|port| port.fixed_ips.iter().map(move |fixed| (fixed, port)));
    let attached = addresses.filter(|(fixed, _)| cloud.subnets.contains(&fixed.subnet_id));
    let ports: BTreeMap<IpAddr, &Port> =
        attached.filter_map(|(fixed, port)| Some((fixed.ip_address.parse().ok()?, port))).collect();
    let parsed = cloud.routes.iter().filter_map(|route| {
        Some(((route.destination.parse::<IpNet>().ok()?, route.nexthop.parse::<IpAddr>().ok()?), route))
    });
    let ours: Vec<_> = parsed.filter(|((net, _), _)| is_ours(*net, pod_cidrs)).collect();
    let present: BTreeSet<_> = ours.iter().map(|(route, _)| *route).collect();

    let mut claims: Vec<_> = nodes.iter().flat_map(|node| node.cidrs.iter().map(move |cidr| (node, *cidr))).collect();
    claims.retain(|(_, cidr)| is_ours(*cidr, pod_cidrs));
    let routed = |node: &Node, cidr| node.addresses.iter().any(|hop| present.contains(&(cidr, *hop)));
    // Of two nodes that hold one CIDR, the one that has the route keeps it.
    claims.sort_by_key(|(node, cidr)| (!routed(node, *cidr), &node.name));

    let mut plan = Plan::default();
    let mut holders: BTreeMap<IpNet, (&str, IpAddr)> = BTreeMap::new();
    for (node, cidr) in claims {
        let problems = plan.problems.entry(node.name.clone()).or_default();
        if let Some((holder, _)) = holders.get(&cidr) {
            problems.push(format!("{cidr} is also the pod CIDR of {holder}; delete one of the two nodes"));
            continue;
        }
        let Some(hop) = next_hop(node, cidr, &ports, &present) else {
            let family = Family::of(cidr.addr());
            problems.push(format!(
                "{cidr} has no next hop: no {family} address of the node belongs to a port on the router's subnets; \
                 attach the node's subnet to the router"
            ));
            continue;
        };
        holders.insert(cidr, (&node.name, hop));
        let route = Route { destination: cidr.to_string(), nexthop: hop.to_string() };
        let route = Some(route).filter(|_| !present.contains(&(cidr, hop)));
        let port = ports.get(&hop).filter(|port| cloud.features.pairs && lacks_pair(port, cidr));
        if route.is_some() || port.is_some() {
            plan.gaps.push(Gap { node: node.name.clone(), cidr, route, port: port.map(|port| port.id.clone()) });
        }
    }

    for ((net, hop), route) in ours {
        match holders.get(&net) {
            Some((_, wanted)) if *wanted == hop => {}
            Some(_) => plan.stale_routes.push(Stale { route: route.clone(), after: None }),
            None => {
                let after = ports.get(&hop).filter(|port| own_pairs(port).any(|pair| pair == net));
                let after = after.map(|port| port.id.clone());
                if let Some(port) = &after {
                    plan.stale_pairs.entry(port.clone()).or_default().insert(net);
                }
                plan.stale_routes.push(Stale { route: route.clone(), after });
            }
        }
    }
    // A pair for a node's pod CIDR belongs on that node's port alone.
    for port in &cloud.ports {
        let home = |net: &IpNet| ports.get(&holders.get(net)?.1);
        for net in own_pairs(port).filter(|net| home(net).is_some_and(|home| home.id != port.id)) {
            plan.stale_pairs.entry(port.id.clone()).or_default().insert(net);
        }
    }
    plan
}

/// A route to one of the node's addresses stays, even if another comes first or its port is hidden from our project.
fn next_hop(
    node: &Node,
    cidr: IpNet,
    ports: &BTreeMap<IpAddr, &Port>,
    present: &BTreeSet<(IpNet, IpAddr)>,
) -> Option<IpAddr> {
    let usable = node.addresses.iter().copied().filter(|hop| Family::of(*hop) == Family::of(cidr.addr()));
    let ranked = usable.map(|hop| (!ports.contains_key(&hop), !present.contains(&(cidr, hop)), hop));
    let possible = ranked.filter(|(portless, new, _)| !(*portless && *new));
    possible.min_by_key(|(portless, new, _)| (*portless, *new)).map(|(_, _, hop)| hop)
}

/// A pair for another MAC address is someone else's, and lets none of the node's packets through.
fn own_pair(port: &Port, pair: &Pair) -> Option<IpNet> {
    let is_own = pair.mac_address.as_ref().is_none_or(|mac| mac.eq_ignore_ascii_case(&port.mac_address));
    pair.ip_address.parse().ok().filter(|_| is_own)
}

fn own_pairs(port: &Port) -> impl Iterator<Item = IpNet> {
    port.allowed_address_pairs.iter().filter_map(|pair| own_pair(port, pair))
}

fn lacks_pair(port: &Port, cidr: IpNet) -> bool {
    port.security != Some(false) && own_pairs(port).all(|pair| pair != cidr)
}

pub fn pairs_with(port: &Port, cidrs: &BTreeSet<IpNet>) -> Vec<Pair> {
    let missing = cidrs.iter().filter(|cidr| lacks_pair(port, **cidr));
    let new = missing.map(|cidr| Pair { ip_address: cidr.to_string(), mac_address: None });
    port.allowed_address_pairs.iter().cloned().chain(new).collect()
}

pub fn pairs_without(port: &Port, cidrs: &BTreeSet<IpNet>) -> Vec<Pair> {
    let stays = |pair: &&Pair| own_pair(port, pair).is_none_or(|net| !cidrs.contains(&net));
    port.allowed_address_pairs.iter().filter(stays).cloned().collect()
}

impl Plan {
    /// Each write, in words.
    pub fn changes(&self) -> Vec<String> {
        let route = |verb, route: &Route| format!("{verb} the route to {} via {}", route.destination, route.nexthop);
        let mut changes: Vec<_> = self.stale_routes.iter().map(|stale| route("remove", &stale.route)).collect();
        for (port, cidrs) in &self.stale_pairs {
            changes.extend(cidrs.iter().map(|cidr| format!("remove the pair {cidr} from port {port}")));
        }
        for gap in &self.gaps {
            changes.extend(gap.route.iter().map(|new| route("add", new)));
            changes.extend(gap.port.iter().map(|port| format!("add the pair {} to port {port}", gap.cidr)));
        }
        changes
    }
}
