//! From the nodes and the cloud's present state to the changes that are needed. No I/O.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;

use super::{
    Routes,
    openstack::{Features, Pair, Port, Route},
};
use crate::api::{Cluster, net::Family};

/// What routing needs to know of a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub cidrs: Vec<IpNet>,
    /// The preferred one first.
    pub addresses: Vec<IpAddr>,
}

impl Node {
    pub fn all(cluster: &Cluster) -> Vec<Self> {
        let nodes = cluster.nodes.iter().map(|(key, node)| Self {
            name: key.name.clone(),
            uid: node.uid.clone(),
            cidrs: node.pod_cidrs.clone(),
            addresses: [&node.internal_ips[..], &node.external_ips].concat(),
        });
        nodes.collect()
    }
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
    pub cidr: IpNet,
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
    /// Each node that has a pod CIDR of ours, with whatever no write can correct. One that cannot be judged is missing.
    pub problems: BTreeMap<String, Vec<String>>,
    /// The routes that are ours from now on, if they are not those on record.
    pub record: Option<Routes>,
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

/// The cloud's routes and ports, parsed.
struct Present<'a> {
    routes: BTreeMap<IpNet, Vec<(IpAddr, &'a Route)>>,
    /// By their addresses on the router's subnets.
    ports: BTreeMap<IpAddr, &'a Port>,
}

impl<'a> Present<'a> {
    fn new(cloud: &'a Cloud) -> Self {
        let addresses = cloud.ports.iter().flat_map(|port| port.fixed_ips.iter().map(move |fixed| (fixed, port)));
        let attached = addresses.filter(|(fixed, _)| cloud.subnets.contains(&fixed.subnet_id));
        let ports = attached.filter_map(|(fixed, port)| Some((fixed.ip_address.parse().ok()?, port))).collect();
        let mut routes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for route in &cloud.routes {
            if let (Ok(net), Ok(hop)) = (route.destination.parse(), route.nexthop.parse()) {
                routes.entry(net).or_default().push((hop, route));
            }
        }
        Self { routes, ports }
    }

    fn hops(&self, cidr: IpNet) -> impl Iterator<Item = IpAddr> {
        self.routes.get(&cidr).into_iter().flatten().map(|(hop, _)| *hop)
    }

    fn has(&self, cidr: IpNet, hop: IpAddr) -> bool {
        self.hops(cidr).any(|it| it == hop)
    }
}

/// Only the routes that are `recorded`, or that this plan adopts, are ever removed.
pub fn plan(nodes: &[Node], cloud: &Cloud, recorded: &Routes, pod_cidrs: &[IpNet]) -> Plan {
    let present = Present::new(cloud);
    let mut ours: Routes = recorded.iter().copied().filter(|(net, hop)| present.has(*net, *hop)).collect();
    let of_nodes: BTreeSet<IpAddr> = nodes.iter().flat_map(|node| node.addresses.iter().copied()).collect();

    let mut claims: Vec<_> = nodes.iter().flat_map(|node| node.cidrs.iter().map(move |cidr| (node, *cidr))).collect();
    let live: BTreeSet<IpNet> = claims.iter().map(|(_, cidr)| *cidr).collect();
    claims.retain(|(_, cidr)| is_ours(*cidr, pod_cidrs));
    // Of two nodes that hold one CIDR, the one that has the route keeps it.
    claims.sort_by_key(|(node, cidr)| (!node.addresses.iter().any(|hop| present.has(*cidr, *hop)), &node.name));

    let (mut plan, mut unjudged) = (Plan::default(), BTreeSet::new());
    let mut holders: BTreeMap<IpNet, (&str, IpAddr)> = BTreeMap::new();
    for (node, cidr) in claims {
        let (problems, family) = (plan.problems.entry(node.name.clone()).or_default(), Family::of(cidr.addr()));
        if let Some((holder, _)) = holders.get(&cidr) {
            problems.push(format!("{cidr} is also the pod CIDR of {holder}; delete one of the two nodes"));
            continue;
        }
        let Some(hop) = next_hop(node, cidr, &present) else {
            // A cloud provider that fails for a moment takes a node's addresses away, while its route still works.
            if present.hops(cidr).next().is_some() && node.addresses.iter().all(|it| Family::of(*it) != family) {
                unjudged.insert(&node.name);
            } else {
                problems.push(format!(
                    "{cidr} has no next hop: no {family} address of the node belongs to a port on the router's \
                     subnets; attach the node's subnet to the router"
                ));
            }
            continue;
        };
        // A route controller has made the routes to a node's CIDR that lead to a node, or to a machine that is gone.
        let is_adopted = |other: &IpAddr| of_nodes.contains(other) || !present.ports.contains_key(other);
        ours.extend(present.hops(cidr).filter(is_adopted).map(|other| (cidr, other)));
        if let Some(other) = present.hops(cidr).find(|other| !ours.contains(&(cidr, *other))) {
            problems.push(format!("{cidr} has a route via {other}, which Postern did not make; remove it"));
            continue;
        }
        ours.insert((cidr, hop));
        holders.insert(cidr, (&node.name, hop));
        let route = Route { destination: cidr.to_string(), nexthop: hop.to_string() };
        let route = Some(route).filter(|_| !present.has(cidr, hop));
        let port = present.ports.get(&hop).filter(|port| cloud.features.pairs && lacks_pair(port, cidr));
        if route.is_some() || port.is_some() {
            plan.gaps.push(Gap { node: node.name.clone(), cidr, route, port: port.map(|port| port.id.clone()) });
        }
    }
    plan.problems.retain(|node, problems| !problems.is_empty() || !unjudged.contains(node));

    for (&cidr, hop, route) in present.routes.iter().flat_map(|(net, all)| all.iter().map(move |it| (net, it.0, it.1)))
    {
        let wanted = holders.get(&cidr).map(|(_, wanted)| *wanted);
        if !ours.contains(&(cidr, hop)) || wanted.map_or(live.contains(&cidr), |wanted| wanted == hop) {
            continue;
        }
        let home = wanted.and_then(|wanted| present.ports.get(&wanted)).map(|port| &port.id);
        let has_stale_pair = |port: &&&Port| Some(&port.id) != home && own_pairs(port).any(|pair| pair == cidr);
        let port =
            present.ports.get(&hop).filter(|_| cloud.features.pairs).filter(has_stale_pair).map(|it| it.id.clone());
        if let Some(port) = &port {
            plan.stale_pairs.entry(port.clone()).or_default().insert(cidr);
        }
        // One that takes a part of a live node's traffic waits for nothing.
        plan.stale_routes.push(Stale { cidr, route: route.clone(), after: port.filter(|_| wanted.is_none()) });
    }
    plan.record = (ours != *recorded).then_some(ours);
    plan
}

/// A route to one of the node's addresses stays, even if another comes first or its port is hidden from our project.
fn next_hop(node: &Node, cidr: IpNet, present: &Present) -> Option<IpAddr> {
    let usable = node.addresses.iter().copied().filter(|hop| Family::of(*hop) == Family::of(cidr.addr()));
    let ranked = usable.map(|hop| (!present.ports.contains_key(&hop), !present.has(cidr, hop), hop));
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
    /// Each write to the cloud, in words, with the CIDR that it is for.
    pub fn writes(&self) -> Vec<(IpNet, String)> {
        let route = |verb, route: &Route| format!("{verb} the route to {} via {}", route.destination, route.nexthop);
        let mut writes: Vec<_> = self.stale_routes.iter().map(|it| (it.cidr, route("remove", &it.route))).collect();
        for (port, cidrs) in &self.stale_pairs {
            writes.extend(cidrs.iter().map(|cidr| (*cidr, format!("remove the pair {cidr} from port {port}"))));
        }
        for &Gap { cidr, route: ref new, ref port, .. } in &self.gaps {
            writes.extend(new.iter().map(|new| (cidr, route("add", new))));
            writes.extend(port.iter().map(|port| (cidr, format!("add the pair {cidr} to port {port}"))));
        }
        writes
    }

    pub fn changes(&self) -> Vec<String> {
        self.writes().into_iter().map(|(_, words)| words).collect()
    }

    /// Drops the writes for one CIDR. A node that lacks its route or its pair gets `cause` as a problem.
    pub fn withhold(&mut self, cidr: IpNet, cause: &str) {
        self.stale_routes.retain(|stale| stale.cidr != cidr);
        self.stale_pairs.retain(|_, cidrs| {
            cidrs.remove(&cidr);
            !cidrs.is_empty()
        });
        for gap in self.gaps.extract_if(.., |gap| gap.cidr == cidr) {
            self.problems.entry(gap.node).or_default().push(cause.into());
        }
    }
}
