//! The rules for a Network, which the webhook, the controller and `postern check` share. No I/O.

use ipnet::IpNet;
use serde::Deserialize;
use serde_json::Value;

use super::spec;
use crate::{
    api::{Cluster, Findings, net::Family, review, views::Network},
    ovn::{Intent, NetworkCache, Obstacle, Owner, Segment},
};

/// What a Network is judged against.
#[derive(Clone, Copy)]
pub struct World<'a> {
    pub cluster: &'a Cluster,
    pub router: &'a str,
    /// OVN's rows, where they are known.
    pub cache: Option<&'a NetworkCache>,
}

/// Every problem of a manifest. An update is refused only for what the old object did not already have.
pub fn review(object: &Value, old: Option<&Value>, world: World) -> Findings {
    let mut findings = review::review(object, old, |network| validate(network, world));
    let segments = |object: &Value| Some(spec::read(&Network::deserialize(object).ok()?).0);
    if let (Some(before), Some(after)) = (old.and_then(segments), segments(object)) {
        edits(&before, &after, world.cache, &mut findings);
    }
    findings
}

/// Writes out the gateway of each subnet that has none, or that has moved away from its earlier default.
pub fn defaults(object: &mut Value, old: Option<&Value>) {
    let default = |entry: &Value| spec::default_gateway(entry["subnet"].as_str()?.parse().ok()?);
    for family in Family::ALL {
        let pointer = format!("/spec/{}/0", spec::list(family));
        let Some(entry) = object.pointer_mut(&pointer) else { continue };
        let Some(wanted) = default(entry) else { continue };
        let earlier = old.and_then(|old| old.pointer(&pointer)).and_then(default);
        let stranded = earlier.filter(|earlier| !wanted.contains(&earlier.addr()));
        let gateway = &entry["gateway"];
        if gateway.is_null() || gateway == "" || stranded.is_some_and(|it| gateway.as_str() == Some(&it.to_string())) {
            entry["gateway"] = wanted.to_string().into();
        }
    }
}

pub(super) fn owner(network: &Network) -> Owner {
    Owner { key: network.key(), uid: network.metadata.uid.clone() }
}

fn validate(network: &Network, world: World) -> Findings {
    let (segments, mut findings) = spec::read(network);
    neighbours(network, &segments, world.cluster, |_| true, &mut findings);
    let intent = Intent::Keep { router: world.router.into(), segments };
    let cache = world.cache.filter(|_| !findings.has_errors());
    findings.extend(spec::unsupported(&network.spec));
    if let Some(obstacle) = cache.and_then(|cache| cache.converge(&owner(network), &intent).err()) {
        let of_switch = |switch: &str| if switch == network.metadata.name { Family::V4 } else { Family::V6 };
        let field = match &obstacle {
            // Not the fault of this object, and its status will say so.
            Obstacle::AmbiguousRouter(_) => return findings,
            Obstacle::Overlap { subnet, .. } => spec::path(Family::of(subnet.addr()), "subnet"),
            Obstacle::Occupied { switch, .. } => spec::path(of_switch(switch), "subnet"),
            Obstacle::GatewayInUse { switch, .. } => spec::path(of_switch(switch), "gateway"),
            _ => "metadata.name".into(),
        };
        findings.error(field, obstacle.to_string());
    }
    findings
}

/// Clashes with kube-ovn's switches, and with the other Networks that `counts` accepts.
pub(super) fn neighbours(
    network: &Network,
    segments: &[Segment],
    cluster: &Cluster,
    counts: impl Fn(&Network) -> bool,
    findings: &mut Findings,
) {
    for Segment { switch, .. } in segments.iter().filter(|segment| cluster.subnets.named(&segment.switch).is_some()) {
        findings
            .error("metadata.name", format!("the switch {switch:?} is that of a kube-ovn Subnet; choose another name"));
    }
    let own = network.key();
    for (key, other) in cluster.networks.iter().filter(|(key, other)| **key != own && counts(other)) {
        for theirs in spec::read(other).0 {
            for ours in segments {
                if ours.switch == theirs.switch {
                    let message = format!("the switch {:?} is that of the Network {key}", ours.switch);
                    findings
                        .error("metadata.name", format!("{message}, as OVN has no namespaces; choose another name"));
                }
                let (subnet, other) = (ours.subnet(), theirs.subnet());
                if subnet.contains(&other) || other.contains(&subnet) {
                    let message = format!("{subnet} overlaps {other} of the Network {key}; choose another range");
                    findings.error(spec::path(family(subnet), "subnet"), message);
                }
            }
        }
    }
}

/// Warns of edits that take effect late.
fn edits(before: &[Segment], after: &[Segment], cache: Option<&NetworkCache>, findings: &mut Findings) {
    for old in before {
        let new = after.iter().find(|new| new.switch == old.switch);
        if new.is_some_and(|new| new.gateway == old.gateway) {
            continue;
        }
        let (field, value) = match new {
            Some(new) if new.subnet() == old.subnet() => ("gateway", old.gateway),
            _ => ("subnet", old.subnet()),
        };
        let field = spec::path(family(old.gateway), field);
        if cache.is_none() {
            findings.warn(&field, format!("{value} stays in place for as long as ports are attached"));
        }
        if new.is_some() {
            let message =
                "Nodus remembers a switch's gateway and prefix length; restart nfn-operator before pods attach";
            findings.warn(field, message);
        }
    }
}

fn family(net: IpNet) -> Family {
    Family::of(net.addr())
}
