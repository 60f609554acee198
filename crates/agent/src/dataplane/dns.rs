//! The rules that hand sources' DNS queries to the agent, and make its answers come from the resolver that was asked.
//!
//! Both directions are rewritten without tracking, so that lookups take no room in the connection table.

use std::net::{IpAddr, SocketAddr};

use super::interfaces::Interfaces;
use super::marks::{FROM_INSIDE, LEASE, RELAYED_BIT, SIDE_MASK};
use super::nft_text::header;
use crate::Family;
use crate::settings::{DNS_PORT, MOST_RESOLVERS, Resolver, Settings};

/// The port that a query is delivered to says which resolver it was for.
const FIRST_PORT: u16 = 9453;

/// The way of one resolver's queries through the pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proxy {
    pub resolver: Resolver,
    pub listen: SocketAddr,
    /// The pod's address from which the resolver is asked.
    pub origin: IpAddr,
}

pub fn proxies(Interfaces { internal, external }: &Interfaces, settings: &Settings) -> Vec<Proxy> {
    let all = settings.dns.iter().flat_map(|dns| &dns.resolvers).take(MOST_RESOLVERS).zip(FIRST_PORT..);
    let own = all.filter(|(resolver, _)| Family::of(resolver.address) == Family::of(internal.ip()));
    let proxy = |(&resolver, port): (&Resolver, u16)| Proxy {
        resolver,
        listen: SocketAddr::new(internal.ip(), port),
        origin: if resolver.is_outside { external.ip() } else { internal.ip() },
    };
    own.map(proxy).collect()
}

pub fn rules(interfaces: &Interfaces, settings: &Settings) -> Vec<String> {
    let (ip, outside) = (header(interfaces.family()), interfaces.external.link().index);
    let mut rules = Vec::new();
    for Proxy { resolver: Resolver { address, is_outside }, listen, origin } in proxies(interfaces, settings) {
        let (own, port) = (listen.ip(), listen.port());
        // A replica that does not hold the egress addresses relays queries too, so they outlive a frozen agent.
        let taken = format!("meta mark & {} == {FROM_INSIDE} {ip} daddr {address}", SIDE_MASK | RELAYED_BIT);
        // A reset would end a lookup that the next replica can answer.
        rules.push(format!("answer {ip} saddr {own} tcp sport {port} tcp flags & rst != 0 tcp sequence 0 drop"));
        for l4 in ["udp", "tcp"] {
            rules.extend([
                format!("intercept {ip} daddr {own} {l4} dport {port} drop"),
                format!("intercept {taken} {l4} dport {DNS_PORT} {ip} daddr set {own} {l4} dport set {port} notrack accept"),
                format!("answer {ip} saddr {own} {l4} sport {port} {ip} saddr set {address} {l4} sport set {DNS_PORT} notrack"),
            ]);
        }
        if is_outside {
            let asked = format!("oif {outside} {ip} saddr {origin} {ip} daddr {address} th dport {DNS_PORT}");
            // Or else a pod could answer in its place.
            rules.push(format!("intercept iif != {outside} {ip} saddr {address} drop"));
            rules.push(format!(
                "input iif {outside} {ip} saddr {address} th sport {DNS_PORT} ct direction reply accept"
            ));
            if settings.egress.is_some() {
                let egress = settings.egress_addresses(interfaces.family()).next();
                rules.extend([format!("output {asked} jump {LEASE}"), format!("output {asked} drop")]);
                rules.extend(egress.map(|to| format!("translate {asked} snat {ip} to {to} fully-random")));
                rules.push(format!("verify {asked} drop"));
            }
        }
    }
    rules
}
