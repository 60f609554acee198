//! Sources' packets that no gateway takes, though their destination is captured: replies to connections that came in,
//! and calls to the cluster's own Services at their outward addresses.
//!
//! A router policy sees no connection state, and cannot leave out one port of an address. So the source's switch marks
//! such a packet, and every policy of ours asks for the mark to be absent.
//!
//! Being a reply is not enough. If OVN has forgotten a connection that went through a gateway and the server speaks
//! first, the pod's answer looks like one. So a connection is labelled as it begins, and only if it cannot have come
//! through a gateway: it comes from the pod's own node, or it is TCP's first packet to a translated source.
//!
//! Open vSwitch's userspace datapath finds no route for a tunnel packet that has a mark. So traffic within the cluster
//! is never marked, and the mark is taken off on the way to a node.

use std::collections::{BTreeMap, BTreeSet};

use super::rows::RowBuilder;
use crate::{
    api::net::Family,
    ovn::{Acl, Direction, Mark, Rows, Verdict, protocol},
};

/// Bits of `pkt.mark`. They are clear of those that kube-proxy and kube-ovn set in a node's kernel.
pub const EXEMPT_BIT: u32 = 5;
const FROM_NODE_BIT: u32 = 6;
/// "pstn" in ASCII.
const INBOUND_LABEL: u32 = 0x7073_746e;
/// Below the admin network policies of the same tier, so that none is skipped.
const PRIORITY: u16 = 900;

pub fn replies(builder: &RowBuilder, rows: &mut Rows) {
    let RowBuilder { names, traffic, subnets, vpc, topology, .. } = builder;
    let switches: BTreeSet<String> = subnets.all().cloned().collect();
    if switches.is_empty() {
        return;
    }
    let group = names.group("source_subnets");
    let acl = |name: String, priority, expression, label| Acl {
        name,
        port_group: group.clone(),
        direction: Direction::ToLport,
        priority,
        expression,
        verdict: Verdict::Pass,
        label,
    };
    let outside = traffic.destinations.without(&vpc.ranges).without(&topology.hosts);
    let node_switches = Some(&topology.node_switches).filter(|switches| vpc.is_default && !switches.is_empty());
    let mut mark = |name, switches: &BTreeSet<String>, expression, value| {
        rows.marks.push(Mark { name, switches: switches.clone(), expression, value });
    };
    for family in Family::ALL.into_iter().filter(|family| traffic.captures(*family)) {
        let (ip, peers) = (protocol(family), names.outside(family));
        rows.address_sets.insert(peers.clone(), outside.of_family(family).iter().copied().collect());
        let reply = format!("ct.rpl && ct_label.label == {INBOUND_LABEL} && {ip}.dst == ${peers}");
        mark(format!("replies.{ip}"), &switches, reply, 1 << EXEMPT_BIT);

        let to_sources = format!("{ip}.dst == {}", builder.sources(family));
        let opening = format!("{to_sources} && tcp.flags == 0x02/0x12");
        rows.acls.push(acl(format!("inbound.tcp.{ip}"), PRIORITY, opening, INBOUND_LABEL));
        let ping = if family == Family::V4 { "icmp4.type == 8" } else { "icmp6.type == 128" };
        let mut unlabelled = format!("{to_sources} && (udp || sctp || {ping})");
        if let untranslated @ [_, ..] = traffic.untranslated.of_family(family) {
            rows.address_sets.insert(names.untranslated(family), untranslated.iter().copied().collect());
            let expression = format!("{ip}.dst == ${}", names.untranslated(family));
            unlabelled = format!("(({unlabelled}) || {expression})");
            rows.acls.push(acl(format!("inbound.untranslated.{ip}"), PRIORITY + 1, expression, 0));
        }
        if let Some(switches) = node_switches {
            mark(format!("node.{ip}"), switches, format!("{ip}.src == ${peers} && {unlabelled}"), 1 << FROM_NODE_BIT);
            let from_node = format!("{to_sources} && pkt.mark[{FROM_NODE_BIT}] == 1");
            rows.acls.push(acl(format!("inbound.node.{ip}"), PRIORITY + 2, from_node, INBOUND_LABEL));
        }
    }
    if let Some(switches) = node_switches {
        mark("unmarked".into(), switches, format!("pkt.mark[{EXEMPT_BIT}] == 1"), 0);
    }
    // A switch tracks connections only if it balances a Service, as the default VPC's do, or has an ACL like this one.
    let untracked =
        builder.ports_to_routers(switches.iter().filter(|it| !(vpc.is_default && vpc.subnets[*it].load_balanced)));
    if !untracked.is_empty() {
        let port_group = names.group("tracked_subnets");
        rows.port_groups.insert(port_group.clone(), untracked);
        rows.acls.push(Acl { port_group, verdict: Verdict::AllowRelated, ..acl("tracking".into(), 0, "0".into(), 0) });
    }
    rows.port_groups.insert(group, builder.ports_to_routers(&switches));
}

/// Only a Service's own ports are exempt: any tenant can name a partner's address in `externalIPs`.
pub fn services(builder: &RowBuilder, rows: &mut Rows) {
    let RowBuilder { traffic, subnets, vpc, topology, .. } = builder;
    let mut addresses: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for service in
        topology.service_ports.iter().filter(|it| vpc.is_default && traffic.destinations.contains(it.address))
    {
        let key = (protocol(Family::of(service.address)), service.protocol.label(), service.port);
        addresses.entry(key).or_default().push(service.address.to_string());
    }
    let terms = addresses
        .iter()
        .map(|((ip, l4, port), all)| format!("({ip}.dst == {{{}}} && {l4}.dst == {port})", all.join(", ")));
    let (expression, switches) =
        (terms.collect::<Vec<_>>().join(" || "), subnets.all().cloned().collect::<BTreeSet<_>>());
    if !expression.is_empty() && !switches.is_empty() {
        rows.marks.push(Mark { name: "services".into(), switches, expression, value: 1 << EXEMPT_BIT });
    }
}
