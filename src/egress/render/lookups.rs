//! The ACLs by which the DNS queries of a gateway with names pass through its replicas.
//!
//! A switch's load balancer would turn a query to the resolver's Service into one to a pod, which the router never sees.
//! A stateless ACL keeps the balancer from it, so that a [policy](super::policies) can send it to a replica. Without one
//! that is up, it goes on to the node's proxy.
//!
//! NetworkPolicies still judge the query, but now by the Service's address. So one that allows the pods behind that address
//! gets an ACL of ours to say so. An answer has no connection to belong to, and is let in by its source.

use agent::settings::{DNS_PORT, FIRST_CLIENT_PORT};

use super::rows::RowBuilder;
use crate::{
    api::net::Family,
    ovn::{Acl, Direction, Match, Rows, Term, Verdict, protocol},
};

/// Below the admin network policies of the same tier, and above the ACLs that label inbound connections.
const PRIORITY: u16 = 910;

/// What a query to these resolvers meets, from any source.
pub fn query(family: Family, resolvers: Vec<std::net::IpAddr>) -> [Term; 3] {
    [Term::DestinationIn(family, resolvers), Term::ToDns, Term::FromClient]
}

pub fn write(builder: &RowBuilder, rows: &mut Rows) {
    let RowBuilder { names, traffic, subnets, .. } = builder;
    let group = names.group("dns");
    for family in Family::ALL.into_iter().filter(|family| builder.dns_hops(*family).iter().any(|(_, hop)| hop.carries))
    {
        let (ip, sources, resolvers) = (protocol(family), builder.sources(family), traffic.lookups.inside(family));
        let mut add = |name: &str, direction, above, expression, verdict| {
            let (name, port_group) = (format!("dns.{name}.{ip}"), group.clone());
            rows.acls.push(Acl {
                name,
                port_group,
                direction,
                priority: PRIORITY + above,
                expression,
                verdict,
                label: 0,
            });
        };
        let asked = format!("{ip}.src == {sources} && {}", Match(query(family, resolvers.clone()).into()));
        add("unbalanced", Direction::FromLport, 0, asked.clone(), Verdict::AllowStateless);
        add("judged", Direction::FromLport, 1, asked.clone(), Verdict::Pass);
        for (policy, resolver, l4) in traffic.lookups.policies.iter().filter(|(_, it, _)| resolvers.contains(it)) {
            let allowed = format!("{ip}.src == ${policy}_{ip} && {ip}.dst == {resolver} && {} && {asked}", l4.label());
            let name = format!("allowed.{policy}.{resolver}.{}", l4.label());
            add(&name, Direction::FromLport, 2, allowed, Verdict::AllowStateless);
        }
        let resolvers = resolvers.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let ports = ["udp", "tcp"].map(|l4| format!("({l4}.src == {DNS_PORT} && {l4}.dst >= {FIRST_CLIENT_PORT})"));
        let answered = format!("{ip}.src == {{{resolvers}}} && {ip}.dst == {sources} && ({})", ports.join(" || "));
        add("answers", Direction::ToLport, 0, answered, Verdict::AllowStateless);
        // A replica relays queries to the holder, across the switch that they are on.
        rows.port_groups.insert(group.clone(), builder.ports_to_routers(subnets.all().chain(&subnets.internal)));
    }
}
