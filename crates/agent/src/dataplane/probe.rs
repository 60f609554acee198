//! Makes the connections of `spec.probe` leave with the addresses that sources leave with, and lets their answers in.
//!
//! For untranslated sources a probe borrows an address of theirs. Its answer may be routed to any replica, and so its port
//! says which replica to pass it on to.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use super::interfaces::Interfaces;
use super::marks::{FROM_OUTSIDE, LEASE, PROBE_MASK};
use super::nft_text::header;
use crate::Family;
use crate::settings::{Probe, Settings};

/// Of the untranslated ranges, only the first few are probed.
const MOST_RANGES: u16 = 4;
/// Above the ports that Linux picks for a pod's own connections.
const FIRST_PORT: u16 = 61_000;
const SLOTS: u16 = 1024;

/// How to bind one of the probe's sockets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub local: SocketAddr,
    pub mark: u32,
    /// What the target sees.
    pub seen_as: IpAddr,
}

pub fn origins(interfaces: &Interfaces, settings: &Settings) -> Vec<Origin> {
    let Some(probe) = of_family(interfaces, settings) else { return Vec::new() };
    let translated = translated(interfaces, settings).into_iter().filter(|_| probe.translates);
    let own = borrowed(probe, settings).into_iter().filter(|origin| origin.local.ip() == interfaces.internal.ip());
    translated.chain(own).collect()
}

fn of_family<'a>(interfaces: &Interfaces, settings: &'a Settings) -> Option<&'a Probe> {
    settings.probe.as_ref().filter(|probe| Family::of(probe.target.ip()) == interfaces.family())
}

fn translated(interfaces: &Interfaces, settings: &Settings) -> Vec<Origin> {
    let local = SocketAddr::new(interfaces.external.ip(), 0);
    if settings.egress.is_none() {
        return vec![Origin { local, mark: 0, seen_as: local.ip() }];
    }
    let marks = (1..).map(|number| number << PROBE_MASK.trailing_zeros());
    settings
        .egress_addresses(interfaces.family())
        .zip(marks)
        .map(|(seen_as, mark)| Origin { local, mark, seen_as })
        .collect()
}

/// Those of every replica. A replica's ports follow from its address, so they stay as others come and go.
fn borrowed(probe: &Probe, settings: &Settings) -> Vec<Origin> {
    let is_probed = |address: IpAddr| address.is_ipv4() == probe.target.is_ipv4();
    let mut slots = BTreeMap::new();
    for replica in probe.replicas.iter().copied().filter(|it| is_probed(*it)) {
        let low_bits = match replica {
            IpAddr::V4(address) => address.to_ipv6_compatible().segments()[7],
            IpAddr::V6(address) => address.segments()[7],
        };
        let free = (0..SLOTS).map(|step| low_bits.wrapping_add(step) % SLOTS).find(|slot| !slots.contains_key(slot));
        slots.extend(free.map(|slot| (slot, replica)));
    }
    let origins = slots.into_iter().flat_map(|(slot, replica)| {
        let ranges = settings.untranslated.iter().filter(|range| is_probed(range.addr())).zip(0..MOST_RANGES);
        ranges.filter_map(move |(range, index)| {
            let first = range.hosts().find(|host| *host != range.network()).unwrap_or(range.network());
            let seen_as = if range.contains(&replica) { replica } else { first };
            let local = SocketAddr::new(replica, FIRST_PORT.checked_add(slot * MOST_RANGES + index)?);
            Some(Origin { local, mark: FROM_OUTSIDE, seen_as })
        })
    });
    origins.collect()
}

pub fn rules(interfaces: &Interfaces, settings: &Settings) -> Vec<String> {
    let Some(probe) = of_family(interfaces, settings) else { return Vec::new() };
    let (ip, outside) = (header(interfaces.family()), interfaces.external.link().index);
    let (target, port) = (probe.target.ip(), probe.target.port());
    let sent = format!("oif {outside} {ip} daddr {target} tcp dport {port}");
    let answer = format!("iif {outside} {ip} saddr {target} tcp sport {port} tcp flags & (syn | ack) != syn");
    let mut rules = vec![format!("input {answer} accept")];
    if settings.egress.is_some() {
        rules.extend([
            // The kernel goes on sending for an agent that is frozen, and so has lost the addresses.
            format!("output {sent} meta mark & {PROBE_MASK} != 0 jump {LEASE}"),
            format!("output {sent} meta mark & {PROBE_MASK} != 0 drop"),
            format!("verify {sent} {ip} saddr {} drop", interfaces.external.ip()),
        ]);
        for Origin { mark, seen_as, .. } in translated(interfaces, settings) {
            rules.push(format!("translate {sent} meta mark {mark} snat {ip} to {seen_as} fully-random"));
        }
    }
    for Origin { local, seen_as, .. } in borrowed(probe, settings) {
        let (replica, port) = (local.ip(), local.port());
        rules.push(format!("classify {answer} {ip} daddr {seen_as} tcp dport {port} {ip} daddr set {replica}"));
        if replica == interfaces.internal.ip() {
            rules.push(format!("verify {sent} {ip} saddr {replica} tcp sport {port} {ip} saddr set {seen_as}"));
        }
    }
    rules
}
