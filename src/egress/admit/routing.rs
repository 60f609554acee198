//! The rules for whether traffic gets from the sources' subnets, over the VPC's router, into the internal subnet.

use ipnet::IpNet;

use super::{Subject, report::FindingsBuilder, syntax};
use crate::{
    api::{Key, Severity, net::NetSet, views::Subnet},
    egress::spec::Spec,
};

const INTERNAL: &str = "spec.internal.subnet";
const PASSES_BY: &str = "its traffic never reaches the gateway";

/// Gateways take traffic on the VPC's router, so a subnet with no port there can neither send any nor hold their pods.
pub(super) fn check_routed(subject: &Subject, spec: &Spec, severity: Severity, report: &mut FindingsBuilder) {
    // One subnet on both sides has an error of its own.
    let internal = subject.cluster.subnets.named(&spec.internal.subnet);
    if let Some(subnet) = internal.filter(|it| !it.routed && spec.internal.subnet != spec.external.subnet) {
        let reason = unrouted(subnet, "no traffic can reach the gateway's pods");
        report.add(severity, INTERNAL, format_args!("subnet {} {reason}", spec.internal.subnet));
    }
    for (field, name, subnet) in source_subnets(subject, |subnet| !subnet.routed) {
        report.add(severity, field, format_args!("subnet {name} {}", unrouted(subnet, PASSES_BY)));
    }
    // Otherwise a routed subnet that makes a CIDR right may be missing from the table.
    if subject.cluster.subnets.synced && subject.spec.sources.iter().any(|source| !source.cidrs.is_empty()) {
        check_cidrs(subject, spec, severity, report);
    }
}

fn check_cidrs(subject: &Subject, spec: &Spec, severity: Severity, report: &mut FindingsBuilder) {
    let blocks = || {
        let subnets = subject.cluster.subnets.iter();
        subnets.flat_map(|(key, subnet)| subnet.blocks.iter().map(move |block| (block.network, key, subnet.as_ref())))
    };
    let all = || spec.pods.iter().flat_map(|source| &source.within).chain([&spec.ranges]);
    let is_listed = |net: IpNet| all().any(|ranges| !ranges.cidrs.touching(net).is_empty());
    let suspects: Vec<(IpNet, &Key, &Subnet)> =
        blocks().filter(|(net, _, subnet)| !subnet.routed && is_listed(*net)).collect();
    if suspects.is_empty() {
        return;
    }
    let is_routed_here = |subnet: &Subnet| subnet.routed && subnet.vpc_or(&subject.config.cluster_router) == spec.vpc;
    let routed: NetSet = blocks().filter(|(.., subnet)| is_routed_here(subnet)).map(|(net, ..)| net).collect();
    for (index, source) in subject.spec.sources.iter().enumerate() {
        for (at, text) in source.cidrs.iter().enumerate() {
            if let Ok(cidr) = syntax::network(text)
                && routed.touching(cidr).is_empty()
                && let Some((_, name, subnet)) = suspects.iter().find(|(net, ..)| net.contains(&cidr))
            {
                let message = format!("{cidr} lies in subnet {name}, which {}", unrouted(subnet, PASSES_BY));
                report.add(severity, format_args!("spec.sources[{index}].cidrs[{at}]"), message);
            }
        }
    }
}

/// The cause, its `effect` and the fix, in words that follow the subnet's name.
fn unrouted(subnet: &Subnet, effect: &str) -> String {
    if subnet.is_ovn() {
        format!(
            "is on a VLAN and has no port on the VPC's router, so {effect}; \
             set logicalGateway or u2oInterconnection on it, or choose another subnet"
        )
    } else {
        let provider = &subnet.provider;
        format!("is not an OVN network (its provider is {provider}), so {effect}; choose a subnet on the VPC's router")
    }
}

pub(super) fn check_private(subject: &Subject, spec: &Spec, report: &mut FindingsBuilder) {
    let blocks = |subnet: &Subnet| subnet.blocks_any(&spec.listed);
    let internal = subject.cluster.subnets.named(&spec.internal.subnet).filter(|subnet| blocks(subnet));
    let internal = internal.map(|_| (INTERNAL.to_owned(), spec.internal.subnet.as_str()));
    for (field, name) in internal.into_iter().chain(source_subnets(subject, blocks).map(|(at, name, _)| (at, name))) {
        let message = format!(
            "subnet {name} is private, so kube-ovn drops traffic to some or all of the gateway's destinations; \
             add the destinations to its allowSubnets, or unset private"
        );
        report.warn(field, message);
    }
}

/// The source subnets that exist and are `wanted`, each with its field and its name.
fn source_subnets<'a>(
    subject: &'a Subject,
    wanted: impl Fn(&Subnet) -> bool,
) -> impl Iterator<Item = (String, &'a str, &'a Subnet)> {
    let sources = subject.spec.sources.iter().enumerate();
    let names = sources.flat_map(|(index, it)| it.subnets.iter().enumerate().map(move |(at, name)| (index, at, name)));
    names.filter_map(move |(index, at, name)| {
        let subnet = subject.cluster.subnets.named(name).filter(|subnet| wanted(subnet))?;
        Some((format!("spec.sources[{index}].subnets[{at}]"), name.as_str(), subnet.as_ref()))
    })
}
