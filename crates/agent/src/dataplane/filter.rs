//! The rules that drop what is not among a gateway's destinations.
//!
//! The kernel has joined fragments by then, so each packet has its ports.

use super::marks::{FROM_INSIDE, PLAIN_FROM_INSIDE};
use super::nft_text::{header, joined, networks};
use crate::protocol::learnt::MOST_ADDRESSES;
use crate::settings::{Filter, Settings};
use crate::{Family, PortRange, Protocol};

/// A packet that is listed returns from the first of them.
pub const CHAINS: [&str; 3] = ["listed_ports", "listed_addresses", "deny"];
/// Counts what is not listed.
pub const DENIED: &str = "denied";
/// Counts those of them that came too fast to be recorded.
pub const UNRECORDED: &str = "denied_unrecorded";
/// The log group that gets the first packet of each denied connection.
pub const LOG_GROUP: u16 = 1;

/// The name of the set of the addresses that listed names have led to.
pub fn learnt(family: Family) -> String {
    format!("learnt_{}", family.label())
}

/// The sets, which outlive the rules.
pub fn sets(family: Family) -> [String; 2] {
    let (label, address) = (family.label(), format!("{}_addr", family.label()));
    // An agent that has restarted does not know what it left there, which takes room until it expires.
    let size = MOST_ADDRESSES * 4;
    let connection = format!("{address} . {address} . inet_proto . inet_service . inet_service");
    [
        format!("{} {{ type {address}; flags timeout; size {size}; }}", learnt(family)),
        format!("recorded_{label} {{ type {connection}; flags dynamic,timeout; timeout 3m; size {size}; }}"),
    ]
}

pub fn rules(settings: &Settings) -> Vec<String> {
    let Some(filter @ Filter { ports, .. }) = &settings.filter else { return Vec::new() };
    // An error about a connection has none of its ports.
    let mut rules = vec!["listed_ports ct state related return".to_owned()];
    if ports.is_all() {
        rules.push("listed_ports goto listed_addresses".into());
    } else {
        for protocol in Protocol::ALL.into_iter().filter(|protocol| !ports.of(*protocol).is_empty()) {
            let numbers = joined(ports.of(protocol).into_iter().map(PortRange::numbers));
            rules.push(format!("listed_ports {} dport {{ {numbers} }} goto listed_addresses", protocol.label()));
        }
        for errors in ["icmp type { 3, 11, 12 }", "icmpv6 type 1-4"] {
            rules.push(format!("listed_ports meta mark {PLAIN_FROM_INSIDE} {errors} goto listed_addresses"));
        }
    }
    rules.extend(Family::ALL.into_iter().flat_map(|family| addresses(filter, family)));
    rules.extend(["listed_ports goto deny".into(), "listed_addresses goto deny".into()]);
    rules.push(format!("deny counter name {DENIED}"));
    rules.extend(Family::ALL.into_iter().filter(|_| settings.flow_logs).flat_map(recording));
    rules.push("deny drop".into());
    rules
}

fn addresses(filter: &Filter, family: Family) -> Vec<String> {
    let (ip, mut rules) = (header(family), Vec::new());
    rules.extend(networks(&filter.exclude, family).map(|set| format!("{ip} daddr {set} goto deny")));
    rules.extend(networks(&filter.include, family).map(|set| format!("{ip} daddr {set} return")));
    if !filter.names.is_empty() {
        // An open connection outlives the answer that admitted it.
        rules.push(format!("meta nfproto {} meta mark {FROM_INSIDE} ct status confirmed return", family.label()));
        rules.push(format!("{ip} daddr @{} return", learnt(family)));
    }
    rules.into_iter().map(|rule| format!("listed_addresses {rule}")).collect()
}

/// One record for a connection, however often its source tries.
fn recording(family: Family) -> [String; 4] {
    let (ip, label) = (header(family), family.label());
    let connection = format!("{ip} saddr . {ip} daddr . meta l4proto . th sport . th dport");
    [
        format!("deny {connection} @recorded_{label} drop"),
        format!(
            "deny meta nfproto {label} limit rate over 200/second burst 2000 packets counter name {UNRECORDED} drop"
        ),
        format!("deny add @recorded_{label} {{ {connection} }}"),
        format!("deny meta nfproto {label} log group {LOG_GROUP}"),
    ]
}
