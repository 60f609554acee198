//! Reads the pod's addresses, and makes the kernel's rules and routes equal the wanted ones.

use std::net::IpAddr;

use anyhow::Context;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream::BoxStream};
use ipnet::IpNet;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::address::{AddressAttribute, AddressFlags, AddressHeaderFlags, AddressMessage};
use rtnetlink::packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use rtnetlink::packet_route::neighbour::NeighbourState;
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteMessage, RouteProtocol, RouteScope, RouteType,
};
use rtnetlink::packet_route::rule::{RuleAction, RuleAttribute, RuleMessage};
use rtnetlink::{Handle, IpVersion, MulticastGroup};

use crate::Family;
use crate::dataplane::interfaces::{Address, Detection, Link, LinkState};
use crate::dataplane::marks::{RELAYED_BIT, SIDE_MASK};
use crate::dataplane::routing::{INWARD, OUTWARD, Route, Rule, Selector, TO_HOLDER};
use crate::protocol::Mac;

/// A socket of its own, so that a burst of events cannot crowd out a reply.
pub struct Changes(BoxStream<'static, ()>);

impl Changes {
    pub fn connect() -> anyhow::Result<Self> {
        use MulticastGroup::{Ipv4Ifaddr, Ipv4Route, Ipv4Rule, Ipv6Ifaddr, Ipv6Route, Ipv6Rule, Link};
        let groups = [Link, Ipv4Ifaddr, Ipv6Ifaddr, Ipv4Route, Ipv6Route, Ipv4Rule, Ipv6Rule];
        let (listener, _, events) = rtnetlink::new_multicast_connection(&groups).context("cannot open netlink")?;
        tokio::spawn(listener);
        Ok(Self(events.map(drop).chain(futures::stream::pending()).boxed()))
    }

    /// Waits until a link, an address, a route or a rule changes.
    pub async fn next(&mut self) {
        self.0.next().await;
        while self.0.next().now_or_never().is_some() {}
    }
}

pub struct Netlink {
    handle: Handle,
}

impl Netlink {
    pub fn connect() -> anyhow::Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection().context("cannot open netlink")?;
        tokio::spawn(connection);
        Ok(Self { handle })
    }

    /// Replaces what the neighbour cache holds for an address, which may be the MAC of a pod that had it before.
    pub async fn set_neighbour(&self, link: u32, address: IpAddr, mac: Mac) -> anyhow::Result<()> {
        let request = self.handle.neighbours().add(link, address).link_layer_address(&mac).state(NeighbourState::Stale);
        request.replace().execute().await.with_context(|| format!("cannot set the MAC of {address}"))
    }

    pub async fn addresses(&self) -> anyhow::Result<Vec<Address>> {
        let links: Vec<_> = dump(self.handle.link().get().execute(), "links").await?.iter().map(link).collect();
        let messages = dump(self.handle.address().get().execute(), "addresses").await?;
        Ok(messages.iter().filter_map(|message| address(message, &links)).collect())
    }

    /// Takes an address whose duplicate detection failed. The kernel never retries, and the other holder of an address
    /// that kube-ovn gave to this pod is the pod that it replaces.
    pub async fn reclaim(&self, address: &Address) -> anyhow::Result<()> {
        let mut add = self.handle.address().add(address.link.index, address.prefix.addr(), address.prefix.prefix_len());
        let present = add.message_mut().clone();
        add.message_mut().attributes.push(AddressAttribute::Flags(AddressFlags::Nodad));
        let context = || format!("cannot take over the address {}", address.prefix);
        self.handle.address().del(present).execute().await.with_context(context)?;
        add.execute().await.with_context(context)
    }

    /// Makes `tables` hold the wanted routes. Writes only the difference, since each write is an event that leads here again.
    pub async fn set_routes(&self, tables: &[u8], wanted: &[Route]) -> anyhow::Result<()> {
        let messages = dump(self.handle.route().get(RouteMessage::default()).execute(), "routes").await?;
        let present: Vec<Route> = messages.iter().filter_map(route).filter(|it| tables.contains(&it.table)).collect();
        // One that is replaced stays until then, so that no packet finds the table empty.
        let place = |route: &Route| (route.table, route.destination, route.metric);
        for route in present.iter().filter(|route| !wanted.iter().any(|wanted| place(wanted) == place(route))) {
            let removal = self.handle.route().del(route_message(route)).execute();
            removal.await.with_context(|| format!("cannot remove the route to {}", route.destination))?;
        }
        for route in wanted.iter().filter(|route| !present.contains(route)) {
            let addition = self.handle.route().add(route_message(route)).replace().execute();
            addition.await.with_context(|| format!("cannot add the route to {}", route.destination))?;
        }
        Ok(())
    }

    pub async fn set_rules(&self, wanted: &[Rule]) -> anyhow::Result<()> {
        let mut request = self.handle.rule().get(IpVersion::V4);
        request.message_mut().header.family = AddressFamily::Unspec;
        let mut present = Vec::new();
        for message in dump(request.execute(), "routing rules").await? {
            let Some(rule) = rule(&message) else { continue };
            if wanted.contains(&rule) {
                present.push(rule);
            } else {
                self.handle.rule().del(rule_message(&rule)).execute().await.context("cannot remove a routing rule")?;
            }
        }
        for rule in wanted.iter().filter(|rule| !present.contains(rule)) {
            let mut request = self.handle.rule().add();
            *request.message_mut() = rule_message(rule);
            request.execute().await.context("cannot add a routing rule")?;
        }
        Ok(())
    }
}

async fn dump<T>(messages: impl Stream<Item = Result<T, rtnetlink::Error>>, what: &str) -> anyhow::Result<Vec<T>> {
    messages.try_collect().await.with_context(|| format!("cannot list the pod's {what}"))
}

fn family(family: AddressFamily) -> Option<Family> {
    Family::ALL.into_iter().find(|candidate| address_family(*candidate) == family)
}

fn address_family(family: Family) -> AddressFamily {
    if family == Family::V4 { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

fn link(message: &LinkMessage) -> Link {
    let flags = message.header.flags;
    let state = match (flags.contains(LinkFlags::Up), flags.contains(LinkFlags::LowerUp)) {
        (false, _) => LinkState::Disabled,
        (true, false) => LinkState::NoCarrier,
        (true, true) => LinkState::Up,
    };
    let mut link = Link { index: message.header.index, name: String::new(), state, mac: None };
    for attribute in &message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name.clone_from(name),
            LinkAttribute::Address(mac) if !flags.contains(LinkFlags::Noarp) => link.mac = mac[..].try_into().ok(),
            _ => {}
        }
    }
    link
}

fn address(message: &AddressMessage, links: &[Link]) -> Option<Address> {
    let mut ip = None;
    for attribute in &message.attributes {
        match attribute {
            // Where both are given, `Address` is the far end of a point-to-point link.
            AddressAttribute::Local(local) => ip = Some(*local),
            AddressAttribute::Address(address) => ip = ip.or(Some(*address)),
            _ => {}
        }
    }
    let flags = message.header.flags;
    let detection = match (flags.contains(AddressHeaderFlags::Dadfailed), flags.contains(AddressHeaderFlags::Tentative))
    {
        (true, _) => Detection::Failed,
        (false, true) => Detection::Running,
        (false, false) => Detection::Passed,
    };
    Some(Address {
        link: links.iter().find(|link| link.index == message.header.index)?.clone(),
        prefix: IpNet::new(ip?, message.header.prefix_len).ok()?,
        permanent: flags.contains(AddressHeaderFlags::Permanent),
        detection,
    })
}

fn ours(table: u8) -> Option<u8> {
    [INWARD, OUTWARD, TO_HOLDER].contains(&table).then_some(table)
}

fn route(message: &RouteMessage) -> Option<Route> {
    let ip = |address: &RouteAddress| match address {
        RouteAddress::Inet(ip) => Some(IpAddr::V4(*ip)),
        RouteAddress::Inet6(ip) => Some(IpAddr::V6(*ip)),
        _ => None,
    };
    let header = &message.header;
    // IPv6 lists what it has learned about path MTUs among the routes.
    if header.flags.contains(RouteFlags::Cloned) {
        return None;
    }
    let destination = Family::everything(family(header.address_family)?);
    let mut route = Route { table: ours(header.table)?, destination, link: None, gateway: None, metric: 0 };
    for attribute in &message.attributes {
        match attribute {
            RouteAttribute::Destination(address) => {
                route.destination = IpNet::new(ip(address)?, header.destination_prefix_length).ok()?;
            }
            RouteAttribute::Oif(index) if header.kind == RouteType::Unicast => route.link = Some(*index),
            RouteAttribute::Gateway(address) => route.gateway = ip(address),
            RouteAttribute::Priority(metric) => route.metric = *metric,
            _ => {}
        }
    }
    Some(route)
}

fn route_message(route: &Route) -> RouteMessage {
    let mut message = RouteMessage::default();
    let header = &mut message.header;
    header.address_family = address_family(Family::of(route.destination.addr()));
    header.destination_prefix_length = route.destination.prefix_len();
    header.table = route.table;
    header.protocol = RouteProtocol::Static;
    header.kind = if route.link.is_some() { RouteType::Unicast } else { RouteType::BlackHole };
    match (route.link, route.gateway) {
        (Some(_), None) => header.scope = RouteScope::Link,
        // Without it the kernel would look for the gateway in the main table.
        (_, Some(_)) => header.flags = RouteFlags::Onlink,
        (None, None) => {}
    }
    message.attributes.push(RouteAttribute::Destination(route.destination.addr().into()));
    message.attributes.push(RouteAttribute::Priority(route.metric));
    message.attributes.extend(route.link.map(RouteAttribute::Oif));
    message.attributes.extend(route.gateway.map(|gateway| RouteAttribute::Gateway(gateway.into())));
    message
}

fn rule(message: &RuleMessage) -> Option<Rule> {
    let (mut priority, mut selector) = (0, None);
    for attribute in &message.attributes {
        match attribute {
            RuleAttribute::Priority(value) => priority = *value,
            RuleAttribute::Iifname(name) => selector = Some(Selector::ArrivedOn(name.clone())),
            // The kernel lists the interface first.
            RuleAttribute::FwMark(mark) => {
                selector = Some(match selector {
                    Some(Selector::ArrivedOn(name)) => Selector::Relayed(name),
                    _ => Selector::Marked(*mark),
                });
            }
            RuleAttribute::Source(address) => selector = Some(Selector::From(*address)),
            _ => {}
        }
    }
    let header = &message.header;
    Some(Rule { family: family(header.family)?, priority, selector: selector?, table: ours(header.table)? })
}

fn rule_message(rule: &Rule) -> RuleMessage {
    let mut message = RuleMessage::default();
    message.header.family = address_family(rule.family);
    message.header.table = rule.table;
    message.header.action = RuleAction::ToTable;
    message.attributes = match &rule.selector {
        Selector::Relayed(name) => vec![
            RuleAttribute::Iifname(name.clone()),
            RuleAttribute::FwMark(RELAYED_BIT),
            RuleAttribute::FwMask(RELAYED_BIT),
        ],
        Selector::ArrivedOn(name) => vec![RuleAttribute::Iifname(name.clone())],
        Selector::Marked(mark) => vec![RuleAttribute::FwMark(*mark), RuleAttribute::FwMask(SIDE_MASK)],
        Selector::From(address) => {
            message.header.src_len = IpNet::from(*address).prefix_len();
            vec![RuleAttribute::Source(*address)]
        }
    };
    message.attributes.push(RuleAttribute::Priority(rule.priority));
    message
}
