//! The nftables rules. A script is one transaction, and holds only numbers and parsed addresses.
//!
//! A packet is classified once, on arrival, and the verdict rides in its mark. Traffic of untranslated sources is not
//! tracked, so its two directions may use different replicas, and a change of `snat` holds from the next packet.

use ipnet::IpNet;

use super::interfaces::Interfaces;
use super::source_limits::{Destination, Limit};
use crate::Family;
use crate::protocol::bfd;

pub const TABLE: &str = "postern";

pub const FROM_INSIDE: u32 = 0b001;
pub const FROM_OUTSIDE: u32 = 0b010;
pub const SIDE_MASK: u32 = FROM_INSIDE | FROM_OUTSIDE;
const PLAIN_FROM_INSIDE: u32 = 0b100 | FROM_INSIDE;
const PLAIN_FROM_OUTSIDE: u32 = 0b100 | FROM_OUTSIDE;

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
            chain input {{ type filter hook input priority filter; }}
            chain forward {{ type filter hook forward priority filter; policy drop; }}
            chain translate {{ type nat hook postrouting priority srcnat; }}
            chain verify {{ type filter hook postrouting priority srcnat + 10; }}
        }}
        table inet {TABLE}_modules {{ chain load {{ ct state new; }}; }}
        delete table inet {TABLE}_modules\n"
    )
}

/// Replaces every rule, and keeps counters and connections.
pub fn script(families: &[Interfaces], untranslated: &[IpNet], limits: &[Limit]) -> String {
    let counters = Family::ALL.into_iter().flat_map(|family| [outbound(family), inbound(family)]);
    let counters = counters.chain([UNTRANSLATABLE, LIMITED, REFUSED].map(String::from));
    let rules =
        families.iter().flat_map(|interfaces| family_rules(interfaces, untranslated)).chain(common_rules(families));
    let rules = limits.iter().map(limit_rule).chain(rules);

    let mut lines = vec![closed(), format!("flush table inet {TABLE}")];
    lines.extend(counters.map(|name| format!("add counter inet {TABLE} {name}")));
    lines.extend(rules.map(|rule| format!("add rule inet {TABLE} {rule}")));
    lines.join("\n") + "\n"
}

fn limit_rule(Limit { source, destination }: &Limit) -> String {
    let ip = if source.is_ipv4() { "ip" } else { "ip6" };
    let to = destination.map_or_else(String::new, |Destination { address, protocol, port }| {
        format!("{ip} daddr {address} meta l4proto {protocol} th dport {port}")
    });
    // `ct state new` would also match an open UDP flow that has had no answer.
    format!("forward ct status & confirmed == 0 {ip} saddr {source} {to} counter name {LIMITED} drop")
}

fn family_rules(interfaces: &Interfaces, untranslated: &[IpNet]) -> Vec<String> {
    let family = interfaces.family();
    let (ip, icmp, ttl) = if family == Family::V4 { ("ip", "icmp", "ttl") } else { ("ip6", "icmpv6", "hoplimit") };
    let (inside, outside) = (interfaces.internal.link().index, interfaces.external.link().index);
    let (address, only) = (interfaces.external.ip(), format!("meta nfproto {}", family.label()));
    let (outbound, inbound) = (outbound(family), inbound(family));

    let mut rules = vec![
        format!("classify {only} iif {inside} meta mark set {FROM_INSIDE}"),
        format!("classify {only} iif {outside} meta mark set {FROM_OUTSIDE}"),
    ];
    let plain = untranslated.iter().filter(|network| Family::of(network.addr()) == family).copied().collect();
    // nft refuses a set whose elements overlap.
    let plain = IpNet::aggregate(&plain).iter().map(IpNet::to_string).collect::<Vec<_>>().join(",");
    if !plain.is_empty() {
        rules.extend([
            format!("classify iif {inside} {ip} saddr {{ {plain} }} meta mark set {PLAIN_FROM_INSIDE} notrack"),
            format!(
                "classify iif {outside} {ip} daddr != {address} {ip} daddr {{ {plain} }} \
                 meta mark set {PLAIN_FROM_OUTSIDE} notrack"
            ),
        ]);
    }
    let (leaving, entering) = (format!("{only} oif {outside}"), format!("{only} oif {inside}"));
    rules.extend([
        // RFC 5881 asks for 255, but kube-ovn's BFD port is one router away.
        format!("input udp dport {} {ip} {ttl} < 254 drop", bfd::PORT),
        format!("input iif {outside} {ip} daddr {address} {icmp} type echo-request accept"),
        format!("forward {leaving} meta mark {PLAIN_FROM_INSIDE} counter name {outbound} accept"),
        format!("forward {entering} meta mark {PLAIN_FROM_OUTSIDE} counter name {inbound} accept"),
        format!(
            "forward {leaving} meta mark {FROM_INSIDE} ct state invalid,untracked counter name {UNTRANSLATABLE} drop"
        ),
        format!("forward {leaving} meta mark {FROM_INSIDE} counter name {outbound} accept"),
        format!(
            "forward {entering} meta mark {FROM_OUTSIDE} ct state established,related ct direction reply \
             counter name {inbound} accept"
        ),
        // Not `masquerade`, which forgets every connection when the link flaps.
        format!("translate {leaving} meta mark {FROM_INSIDE} snat {ip} to {address} fully-random"),
        format!("verify {leaving} meta mark {FROM_INSIDE} {ip} saddr != {address} counter name {UNTRANSLATABLE} drop"),
    ]);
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
