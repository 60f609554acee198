//! The ACLs by which only a gateway's sources can use its address.
//!
//! ```text
//! a pod's switch     a source's address is taken only from a source's port       from-lport
//! the router         and only from a subnet that has sources                     the reroutes, in `policies`
//! a replica's port   takes only sources' packets, and only for its destinations  to-lport
//! ```
//!
//! OVN cannot match "not in this group", so each check is a `pass` above a `drop`. A `pass` allows nothing: network
//! policies come after it.

use super::{lookups, rows::RowBuilder};
use crate::{
    api::net::{Family, NetSet, Ports},
    egress::index::BANDS,
    egress::names::IN_CIDRS,
    ovn::{Acl, Direction, Match, Rows, Term, Verdict, protocol},
};

/// Above the admin network policies of the same tier, one of which could otherwise open a replica to any pod.
const REPLICA: u16 = 32000;
/// Below them, so that none is skipped for a source. Each band has two priorities under this one.
const SENDER: u16 = 1000;

fn acl(group: &str, direction: Direction) -> impl Fn(String, u16, String, Verdict) -> Acl {
    move |name, priority, expression, verdict| Acl {
        name,
        port_group: group.into(),
        direction,
        priority,
        expression,
        verdict,
        label: 0,
    }
}

/// Closes the replicas' ports to everything but their own traffic and their sources'.
pub fn protect_replicas(builder: &RowBuilder, rows: &mut Rows) {
    let group = builder.names.group("replicas");
    let (acl, to) = (acl(&group, Direction::ToLport), format!("outport == @{group}"));
    for family in Family::ALL {
        let ip = protocol(family);
        let own = format!("{to} && {ip}.dst == ${group}_{ip}");
        rows.acls.push(acl(format!("replicas.own.{ip}"), REPLICA + 1, own, Verdict::Pass));
        if builder.traffic.captures(family) {
            let (sources, destinations) = (builder.sources(family), builder.names.destinations(family));
            let captured = format!("{to} && {ip}.src == {sources} && {ip}.dst == ${destinations}");
            for (name, more) in forwarded(builder, family, rows) {
                rows.acls.push(acl(
                    format!("replicas.{name}.{ip}"),
                    REPLICA + 1,
                    captured.clone() + &more,
                    Verdict::Pass,
                ));
            }
            if !builder.dns_hops(family).is_empty() {
                let query = Match(lookups::query(family, builder.traffic.lookups.inside(family)).into());
                let asked = format!("{to} && {ip}.src == {sources} && {query}");
                rows.acls.push(acl(format!("replicas.dns.{ip}"), REPLICA + 1, asked, Verdict::Pass));
            }
            if builder.replicas.iter().any(|replica| replica.pod.elects) {
                // What a replica relays to the holder has a source's address, and must not count as forged.
                let relayed = format!("inport == @{group} && {ip}.src == {sources} && {ip}.dst == ${destinations}");
                let pass = acl(format!("replicas.relayed.{ip}"), SENDER, relayed, Verdict::Pass);
                rows.acls.push(Acl { direction: Direction::FromLport, ..pass });
            }
        }
    }
    rows.acls.push(acl("replicas.refused".into(), REPLICA, format!("{to} && ip"), Verdict::Drop));
    let ports = builder.replicas.iter().flat_map(|replica| &replica.ports).map(|port| port.name.clone());
    rows.port_groups.insert(group.clone(), ports.collect());
}

/// What to add to a match.
fn at_ports(family: Family, ports: &Ports) -> String {
    if ports.is_all() { String::new() } else { format!(" && {}", Match(vec![Term::Ports(family, ports.clone())])) }
}

/// The name of each ACL that lets captured packets reach replicas, and what to add to its match. An agent that has yet to
/// take the filter, or is too old to know one, would forward anything. So it gets only what OVN can tell to be listed.
fn forwarded(builder: &RowBuilder, family: Family, rows: &mut Rows) -> Vec<(&'static str, String)> {
    let is_awaited = builder.replicas.iter().any(|replica| !replica.hops.is_empty() && !replica.filters());
    let Some((filter, _)) = builder.traffic.filter.as_ref().filter(|_| is_awaited) else {
        return vec![("sources", String::new())];
    };
    let [included, excluded] = [&filter.include, &filter.exclude].map(|it| it.iter().copied().collect::<NetSet>());
    let set = builder.names.listed(family);
    let listed = format!(" && {}.dst == ${set}{}", protocol(family), at_ports(family, &filter.ports));
    rows.address_sets.insert(set, included.without(&excluded).of_family(family).iter().copied().collect());
    let filtering = builder.replicas.iter().filter(|replica| replica.filters()).flat_map(|replica| &replica.ports);
    let ports: Vec<_> = filtering.map(|port| serde_json::json!(port.name).to_string()).collect();
    let whole = (!ports.is_empty()).then(|| ("filtering", format!(" && outport == {{{}}}", ports.join(", "))));
    [("sources", listed)].into_iter().chain(whole).collect()
}

/// Drops packets with a source's address from other ports, on the switches from which they would reach a replica.
pub fn protect_sources(builder: &RowBuilder, rows: &mut Rows) {
    let RowBuilder { names, traffic, subnets, vpc, .. } = builder;
    let shared = subnets.partial.iter().chain(&subnets.internal).filter(|name| !subnets.whole.contains(*name));
    let routers = builder.ports_to_routers(shared);
    if routers.is_empty() {
        return;
    }
    let mut senders = Vec::from_iter((!traffic.pod_families.is_empty()).then_some("pods"));
    if let Some(ports) = &builder.in_cidrs {
        rows.port_groups.insert(names.group(IN_CIDRS), ports.ports().map(|pod| pod.port.to_string()).collect());
        senders.push(IN_CIDRS);
    }
    let group = names.group("shared_subnets");
    let acl = acl(&group, Direction::FromLport);
    rows.acls.push(acl("senders.routed".into(), SENDER, format!("inport == @{group}"), Verdict::Pass));
    // As with the policies, the best-ranked gateway that would take a packet is the one that judges it.
    let priority = SENDER - 1 - 2 * u16::try_from(builder.band.min(BANDS)).unwrap_or_default();
    for family in Family::ALL.into_iter().filter(|family| traffic.captures(*family)) {
        let (ip, destinations) = (protocol(family), names.destinations(family));
        // Between its own pods a VPC may have routers and proxies that keep a sender's address.
        rows.address_sets.insert(names.vpc(family), vpc.ranges.of_family(family).iter().copied().collect());
        let inside = format!("{ip}.dst == ${}", names.vpc(family));
        rows.acls.push(acl(format!("senders.inside.{ip}"), SENDER, inside, Verdict::Pass));

        let ports = at_ports(family, &traffic.ports);
        let from =
            |sets: &[String]| format!("{ip}.src == {{{}}} && {ip}.dst == ${destinations}{ports}", sets.join(", "));
        let mut sets: Vec<String> = senders.iter().map(|role| format!("${}_{ip}", names.group(role))).collect();
        for (role, port_group) in senders.iter().map(|role| (role, names.group(role))) {
            // A match can name a group only on switches where it has a port, so each group holds its own ACL.
            let genuine = format!("inport == @{port_group} && {}", from(&sets));
            rows.acls.push(Acl { port_group, ..acl(format!("senders.{role}.{ip}"), priority, genuine, Verdict::Pass) });
        }
        if !subnets.whole.is_empty() {
            let blocks = subnets.whole.iter().filter_map(|name| vpc.subnets[name].block(family));
            rows.address_sets.insert(names.source_subnets(family), blocks.map(|block| block.network).collect());
            sets.push(format!("${}", names.source_subnets(family)));
        }
        if !sets.is_empty() {
            rows.acls.push(acl(format!("senders.forged.{ip}"), priority - 1, from(&sets), Verdict::Drop));
        }
    }
    rows.port_groups.insert(group.clone(), routers);
}
