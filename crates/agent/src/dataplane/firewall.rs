//! The nftables rules. A script is one transaction, and holds only numbers and parsed addresses.
//!
//! A packet is classified once, on arrival, and the verdict rides in its mark. Traffic of untranslated sources is not
//! tracked, so its two directions may use different replicas, and a change of `snat` holds from the next packet.
//!
//! With egress addresses, a source's packet is translated only if the chain [`LEASE`] says so. The election keeps that chain,
//! and no script touches it. Any other packet is relayed, untracked, to the replica that holds the addresses.

use std::net::IpAddr;

use super::interfaces::Interfaces;
use super::marks::{
    FROM_INSIDE, FROM_OUTSIDE, LEASE, OPEN_ONLY, OPEN_ONLY_FROM_INSIDE, PLAIN_FROM_INSIDE, PLAIN_FROM_OUTSIDE,
    RELAYED_FROM_INSIDE,
};
use super::nft_text::{header, joined, networks};
use super::source_limits::{Destination, Limit};
use super::{bgp, dns, filter, probe};
use crate::Family;
use crate::buckets::winner;
use crate::protocol::bfd;
use crate::protocol::replication::{DESTINATION_FIN, SOURCE_FIN};
use crate::settings::{PEER_PORT, Settings};

pub const TABLE: &str = "postern";
const SCRIPTED_CHAINS: [&str; 9] =
    ["classify", OPEN_ONLY, "intercept", "input", "forward", "answer", "output", "translate", "verify"];

/// Counts connections.
pub const TRANSLATED: &str = "translated";
/// Counts what is passed on to the holder.
pub const RELAYED: &str = "relayed";

/// Counts what should have been translated and was not.
pub const UNTRANSLATABLE: &str = "untranslatable";
/// Counts new connections of a source that holds its share already.
pub const LIMITED: &str = "limited";
/// Counts what no rule lets through.
pub const REFUSED: &str = "refused";

/// The name of the counter of what is forwarded to the outside.
pub fn outbound(family: Family) -> String {
    format!("outbound_{}", family.label())
}

/// The name of the counter of what is forwarded to the inside.
pub fn inbound(family: Family) -> String {
    format!("inbound_{}", family.label())
}

/// Forwards nothing in a new pod, and changes nothing in a working one.
pub fn closed() -> String {
    // The short-lived table makes the kernel load connection tracking, whose sysctls exist only then.
    format!(
        "table inet {TABLE} {{
            chain classify {{ type filter hook prerouting priority raw; }}
            chain {LEASE} {{ }}
            chain {OPEN_ONLY} {{ }}
            chain intercept {{ type filter hook prerouting priority raw + 10; }}
            chain input {{ type filter hook input priority filter; }}
            chain forward {{ type filter hook forward priority filter; policy drop; }}
            chain answer {{ type filter hook output priority raw; }}
            chain output {{ type filter hook output priority filter; }}
            chain translate {{ type nat hook postrouting priority srcnat; }}
            chain verify {{ type filter hook postrouting priority srcnat + 10; }}
        }}
        table inet {TABLE}_modules {{ chain load {{ ct state new; }}; }}
        delete table inet {TABLE}_modules\n"
    )
}

/// Replaces every rule, and keeps counters and connections.
pub fn script(families: &[Interfaces], settings: &Settings, limits: &[Limit]) -> String {
    let counters = Family::ALL.into_iter().flat_map(|family| [outbound(family), inbound(family)]);
    let others = [UNTRANSLATABLE, LIMITED, REFUSED, RELAYED, TRANSLATED, filter::DENIED, filter::UNRECORDED];
    let counters = counters.chain(others.map(String::from));
    let parts = [family_rules, probe::rules, dns::rules, bgp::rules];
    let rules = families.iter().flat_map(|it| parts.into_iter().flat_map(|rules| rules(it, settings)));
    let rules = rules.chain(common_rules(families)).chain(filter::rules(settings));
    let handover = settings.egress.iter().flat_map(|_| handover_rules());
    let rules = limits.iter().map(limit_rule).chain(fin_rules()).chain(handover).chain(rules);

    let mut lines = vec![closed()];
    if settings.flow_logs {
        // The first rule that asks for a connection's bytes makes the kernel count them, which the sysctl would need
        // privileges for.
        lines.push(format!("table inet {TABLE}_modules {{ chain load {{ ct bytes > 0; }}; }}"));
        lines.push(format!("delete table inet {TABLE}_modules"));
    }
    lines.extend(filter::CHAINS.map(|chain| format!("add chain inet {TABLE} {chain}")));
    lines
        .extend(SCRIPTED_CHAINS.iter().chain(&filter::CHAINS).map(|chain| format!("flush chain inet {TABLE} {chain}")));
    let sets = Family::ALL.into_iter().filter(|_| settings.filter.is_some()).flat_map(filter::sets);
    lines.extend(sets.map(|set| format!("add set inet {TABLE} {set}")));
    lines.extend(counters.map(|name| format!("add counter inet {TABLE} {name}")));
    lines.extend(rules.map(|rule| format!("add rule inet {TABLE} {rule}")));
    lines.join("\n") + "\n"
}

fn limit_rule(Limit { source, destination }: &Limit) -> String {
    let ip = header(Family::of(*source));
    let to = destination.map_or_else(String::new, |Destination { address, protocol, port, .. }| {
        format!("{ip} daddr {address} meta l4proto {protocol} th dport {port}")
    });
    // `ct state new` would also match an open UDP flow that has had no answer.
    format!("forward ct status & confirmed == 0 {ip} saddr {source} {to} counter name {LIMITED} drop")
}

/// The kernel takes a repeated FIN for the other end's, so its state alone does not tell whether both ends have finished.
fn fin_rules() -> [String; 2] {
    [("original", SOURCE_FIN), ("reply", DESTINATION_FIN)].map(|(direction, bit)| {
        format!("forward tcp flags & fin == fin ct direction {direction} ct mark set ct mark | {bit}")
    })
}

/// A successor that is about to take over could not learn of a new connection in time.
fn handover_rules() -> [String; 3] {
    [
        format!("{OPEN_ONLY} meta mark set {OPEN_ONLY_FROM_INSIDE} accept"),
        format!("forward meta mark {OPEN_ONLY_FROM_INSIDE} ct status & confirmed == 0 drop"),
        format!("forward meta mark {OPEN_ONLY_FROM_INSIDE} meta mark set {FROM_INSIDE}"),
    ]
}

/// The operand of `snat to`, which gives each source one of `addresses` by its last byte.
fn translation(addresses: &[IpAddr]) -> Option<String> {
    let (first, _) = addresses.split_first()?;
    if addresses.len() == 1 {
        return Some(first.to_string());
    }
    let (ip, byte): (_, fn(u8) -> String) =
        if first.is_ipv4() { ("ip", |byte| format!("0.0.0.{byte}")) } else { ("ip6", |byte| format!("::{byte:x}")) };
    let element = |bucket| Some(format!("{}: {}", byte(bucket), winner(bucket, addresses.iter().copied())?));
    Some(format!("{ip} saddr & {} map {{ {} }}", byte(u8::MAX), joined((0..=u8::MAX).filter_map(element))))
}

fn family_rules(interfaces: &Interfaces, settings: &Settings) -> Vec<String> {
    let family = interfaces.family();
    let (ip, icmp, ttl) = if family == Family::V4 { ("ip", "icmp", "ttl") } else { ("ip6", "icmpv6", "hoplimit") };
    let (inside, outside) = (interfaces.internal.link().index, interfaces.external.link().index);
    let (address, only) = (interfaces.external.ip(), format!("meta nfproto {}", family.label()));
    let (outbound, inbound) = (outbound(family), inbound(family));

    let mut rules = vec![
        format!("classify {only} iif {inside} meta mark set {FROM_INSIDE}"),
        format!("classify {only} iif {outside} meta mark set {FROM_OUTSIDE}"),
    ];
    let own: Vec<IpAddr> = [address].into_iter().chain(settings.egress_addresses(family)).collect();
    let exits = if settings.egress.is_some() { &own[1..] } else { &own };
    if let Some(plain) = networks(&settings.untranslated, family) {
        rules.extend([
            format!("classify iif {inside} {ip} saddr {plain} meta mark set {PLAIN_FROM_INSIDE} notrack"),
            format!(
                "classify iif {outside} {ip} daddr != {{ {} }} {ip} daddr {plain} \
                 meta mark set {PLAIN_FROM_OUTSIDE} notrack",
                joined(&own)
            ),
        ]);
    }
    if settings.egress.is_some() {
        let sent = format!("iif {inside} meta mark {FROM_INSIDE} {ip} daddr != {}", interfaces.internal.ip());
        let router = interfaces.external.side.gateway;
        rules.extend([
            format!("classify {sent} jump {LEASE}"),
            format!("classify {sent} meta mark set {RELAYED_FROM_INSIDE} notrack"),
            format!("forward {only} oif {inside} meta mark {RELAYED_FROM_INSIDE} counter name {RELAYED} accept"),
            format!("input iif {outside} {ip} daddr {address} udp dport {PEER_PORT} accept"),
            format!("input iif {outside} {ip} saddr {router} {icmp} type echo-reply accept"),
        ]);
        if family == Family::V6 && !exits.is_empty() {
            // The agent answers these. The kernel would try to forward them, and send an error.
            let questions = format!("ip6 daddr {{ {} }} icmpv6 type nd-neighbor-solicit", joined(exits));
            rules.push(format!("classify iif {outside} {questions} drop"));
        }
    }
    let (leaving, entering) = (format!("{only} oif {outside}"), format!("{only} oif {inside}"));
    rules.extend([
        // RFC 5881 asks for 255, but kube-ovn's BFD port is one router away.
        format!("input udp dport {} {ip} {ttl} < 254 drop", bfd::PORT),
        format!("input iif {outside} {ip} daddr {address} {icmp} type echo-request accept"),
        format!(
            "forward {leaving} meta mark {FROM_INSIDE} ct state invalid,untracked counter name {UNTRANSLATABLE} drop"
        ),
    ]);
    let sent = format!("{leaving} meta mark {{ {FROM_INSIDE}, {PLAIN_FROM_INSIDE} }}");
    rules.extend(settings.filter.as_ref().map(|_| format!("forward {sent} jump {}", filter::CHAINS[0])));
    rules.extend([
        format!("forward {leaving} meta mark {PLAIN_FROM_INSIDE} counter name {outbound} accept"),
        format!("forward {entering} meta mark {PLAIN_FROM_OUTSIDE} counter name {inbound} accept"),
        format!("forward {leaving} meta mark {FROM_INSIDE} counter name {outbound} accept"),
        format!(
            "forward {entering} meta mark {FROM_OUTSIDE} ct state established,related ct direction reply \
             counter name {inbound} accept"
        ),
    ]);
    let translated = format!("{leaving} meta mark {FROM_INSIDE}");
    // Not `masquerade`, which forgets every connection when the link flaps.
    rules.extend(
        translation(exits)
            .map(|to| format!("translate {translated} counter name {TRANSLATED} snat {ip} to {to} fully-random")),
    );
    let others = if exits.is_empty() { String::new() } else { format!("{ip} saddr != {{ {} }}", joined(exits)) };
    rules.push(format!("verify {translated} {others} counter name {UNTRANSLATABLE} drop"));
    rules
}

/// These also hold for a family that is not carried.
fn common_rules(families: &[Interfaces]) -> Vec<String> {
    let mut outsides: Vec<_> = families.iter().map(|interfaces| interfaces.external.link().index).collect();
    outsides.dedup();
    let mut rules = vec![format!("forward counter name {REFUSED}")];
    for outside in outsides {
        rules.extend([
            format!(
                "input iif {outside} icmpv6 type {{ nd-neighbor-solicit, nd-neighbor-advert, mld-listener-query }} accept"
            ),
            format!("input iif {outside} drop"),
        ]);
    }
    rules
}
