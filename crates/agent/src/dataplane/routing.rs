//! The policy rules and routes that the pod needs. The main table is the CNI plugins' and is never consulted.

use std::net::IpAddr;

use ipnet::IpNet;

use super::interfaces::{Interfaces, LinkState, Port};
use super::marks::{FROM_INSIDE, FROM_OUTSIDE};
use crate::Family;

/// The table whose routes lead into the VPC.
pub const INWARD: u8 = 201;
/// The table whose routes lead to the external network.
pub const OUTWARD: u8 = 202;
/// The table whose routes lead to the replica that holds the egress addresses. The election keeps it.
pub const TO_HOLDER: u8 = 203;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    /// Unlike what the kernel says about it, which has the same mark, a relayed packet has arrived on an interface.
    Relayed(String),
    ArrivedOn(String),
    Marked(u32),
    From(IpAddr),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub family: Family,
    pub priority: u32,
    pub selector: Selector,
    pub table: u8,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub table: u8,
    pub destination: IpNet,
    /// `None` discards the packet.
    pub link: Option<u32>,
    pub gateway: Option<IpAddr>,
    pub metric: u32,
}

pub fn rules(interfaces: &Interfaces) -> impl Iterator<Item = Rule> + use<> {
    let Interfaces { internal, external } = interfaces;
    let family = interfaces.family();
    [
        (Selector::Relayed(internal.link().name.clone()), TO_HOLDER),
        // What is forwarded crosses to the other side.
        (Selector::ArrivedOn(internal.link().name.clone()), OUTWARD),
        (Selector::ArrivedOn(external.link().name.clone()), INWARD),
        // What the kernel says about a packet goes back the way that it came.
        (Selector::Marked(FROM_INSIDE), INWARD),
        (Selector::Marked(FROM_OUTSIDE), OUTWARD),
        // BFD and metrics.
        (Selector::From(internal.ip()), INWARD),
        (Selector::From(external.ip()), OUTWARD),
    ]
    .into_iter()
    .zip(99..)
    .map(move |((selector, table), priority)| Rule { family, priority, selector, table })
}

/// Sources are reached through the internal gateway even on the pod's own subnet. OVN's router knows each pod's current
/// MAC, while the neighbour cache here would keep the old one when an address passes to another pod.
pub fn routes(interfaces: &Interfaces, bfd_peers: &[IpAddr]) -> impl Iterator<Item = Route> + use<> {
    let Interfaces { internal, external } = interfaces;
    // BFD is for a single hop, so a peer on the link is not reached through a router.
    let peers = bfd_peers.iter().filter(|peer| internal.side.network.contains(*peer)).map(|peer| IpNet::from(*peer));
    table(INWARD, internal, peers).into_iter().chain(table(OUTWARD, external, [external.side.network.trunc()]))
}

/// `None` for a holder that is not on the internal link, or while that link has no routes.
pub fn route_to_holder(Interfaces { internal, .. }: &Interfaces, holder: &[IpAddr]) -> Option<Route> {
    let gateway = holder.iter().copied().find(|address| internal.side.network.contains(address))?;
    let (link, destination) = (internal.link(), Family::of(gateway).everything());
    let route = Route { table: TO_HOLDER, destination, link: Some(link.index), gateway: Some(gateway), metric: 100 };
    (link.state != LinkState::Disabled).then_some(route)
}

fn table(table: u8, port: &Port, on_link: impl IntoIterator<Item = IpNet>) -> Vec<Route> {
    // The kernel removes a disabled link's routes, and packets must not fall through to the next rule then.
    let last_resort =
        Route { table, destination: Family::of(port.ip()).everything(), link: None, gateway: None, metric: 200 };
    if port.link().state == LinkState::Disabled {
        return vec![last_resort];
    }
    let by_link = Route { link: Some(port.link().index), metric: 100, ..last_resort };
    let mut routes = vec![last_resort];
    routes.extend(on_link.into_iter().map(|destination| Route { destination, ..by_link }));
    routes.push(Route { gateway: Some(port.side.gateway), ..by_link });
    routes
}
