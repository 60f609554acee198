//! The rules for a gateway's two subnets and its addresses in them.

use std::{collections::BTreeSet, net::IpAddr};

use super::{
    Subject,
    report::{FindingsBuilder, Quoted, counted},
    syntax,
};
use crate::{
    api::{
        gateway::{limits, v2},
        net::Family,
        views::{Block, Provider, Subnet},
    },
    egress::spec::{Addresses, Side, Spec},
};

/// Returns the internal and the external side.
pub(super) fn parse(subject: &Subject, replicas: u8, report: &mut FindingsBuilder) -> (Side, Side) {
    let spec = subject.spec;
    let (inner_name, outer_name) = (subject.internal_subnet(), spec.external.subnet.as_str());
    let mut look_up = |name: &str, field| if name.is_empty() { None } else { subject.subnet(name, field, report) };
    let (inner, outer) = (look_up(inner_name, "spec.internal.subnet"), look_up(outer_name, "spec.external.subnet"));

    if inner_name.is_empty() && subject.cluster.vpcs.named(subject.vpc()).is_some() {
        let message = format!("VPC {} has no default subnet yet; name a subnet here", subject.vpc());
        report.warn("spec.internal.subnet", message);
    }
    if let Some(inner) = inner {
        subject.check_in_vpc(inner_name, inner, "spec.internal.subnet", report);
    }
    if outer_name.is_empty() {
        report.error("spec.external.subnet", "is required; name the Subnet through which traffic leaves");
    } else if outer_name == inner_name {
        let message = "is the internal subnet too; the two must differ";
        report.error("spec.external.subnet", format_args!("{} {message}", Quoted(outer_name)));
    } else if let Some(outer) = outer {
        check_provider(subject, outer, report);
        if let Some(inner) = inner {
            check_families((inner_name, inner), (outer_name, outer), report);
        }
    }

    let mut side = |path, side, name: &str, subnet| {
        let place = Place { path, side, name, subnet };
        Side { subnet: name.into(), addresses: place.addresses(subject, replicas, report) }
    };
    (side("spec.internal", &spec.internal, inner_name, inner), side("spec.external", &spec.external, outer_name, outer))
}

fn check_provider(subject: &Subject, subnet: &Subnet, report: &mut FindingsBuilder) {
    let Some(provider) = Provider::parse(&subnet.provider) else {
        let (name, provider) = (&subject.spec.external.subnet, Quoted(&subnet.provider));
        let message = format!(
            "the provider of subnet {name} is {provider}; an external subnet's must name a \
             NetworkAttachmentDefinition, as <name>.<namespace> with an optional .ovn"
        );
        return report.error("spec.external.subnet", message);
    };
    super::find(&subject.cluster.attachments, &provider.attachment, "spec.external.subnet", report);
}

/// kube-ovn reads a pod's `logical_switch` only for OVN's own networks. For others it takes any subnet of the provider.
pub(super) fn check_shared_provider(subject: &Subject, report: &mut FindingsBuilder) {
    let (subnets, name) = (&subject.cluster.subnets, &subject.spec.external.subnet);
    let Some(provider) = subnets.named(name).filter(|subnet| !subnet.is_ovn()).map(|subnet| &subnet.provider) else {
        return;
    };
    let mut others = subnets.iter().filter(|(key, subnet)| subnet.provider == *provider && key.name != *name);
    if let Some((other, _)) = others.next().filter(|_| !subject.is_for_tenant) {
        let message = format!(
            "subnets {name} and {other} have the same provider, {provider}, so kube-ovn may take the pods' addresses \
             from either; give each its own NetworkAttachmentDefinition"
        );
        report.warn("spec.external.subnet", message);
    }
}

fn check_families(
    (inner_name, inner): (&str, &Subnet),
    (outer_name, outer): (&str, &Subnet),
    report: &mut FindingsBuilder,
) {
    let shared = Family::ALL.into_iter().any(|family| inner.block(family).and(outer.block(family)).is_some());
    if !shared && !inner.blocks.is_empty() && !outer.blocks.is_empty() {
        let message = format!("subnets {inner_name} and {outer_name} share no address family; choose two that do");
        report.error("spec.external.subnet", message);
    }
    let overlap =
        |inner: &Block, outer: &Block| inner.network.contains(&outer.network) || outer.network.contains(&inner.network);
    if let Some(block) = inner.blocks.iter().find(|inner| outer.blocks.iter().any(|outer| overlap(inner, outer))) {
        let message = format!(
            "subnet {outer_name} overlaps {} of the internal subnet {inner_name}, so a gateway pod cannot tell its two \
             sides apart; choose subnets that do not overlap",
            block.network
        );
        report.error("spec.external.subnet", message);
    }
}

/// kube-ovn gives a new pod any address of the list that is free, and its predecessor still holds its own.
pub(super) fn check_spare_addresses(subject: &Subject, spec: &Spec, report: &mut FindingsBuilder) {
    if let Addresses::Static(all) = &spec.external.addresses
        && subject.is_ours()
        && spec.egress_ips.is_empty()
        // Otherwise the list may be about to change.
        && !report.findings.has_errors()
        && (1..all.len()).contains(&usize::from(spec.replicas))
    {
        let message = format!(
            "lists more addresses than there are replicas, so an address in use is retired for a spare one whenever a \
             pod is replaced, as any edit of this list does; have every one admitted outside, or list exactly {}",
            spec.replicas
        );
        report.warn("spec.external.ips", message);
    }
}

fn entry(text: &str) -> Result<Vec<IpAddr>, String> {
    let not_a_pair = || format!("{} must be one address, or one IPv4 and one IPv6 address", Quoted(text));
    if text.len() > limits::ADDRESS_TEXT {
        return Err(not_a_pair());
    }
    let mut addresses = text.split(',').map(|part| syntax::address(part.trim())).collect::<Result<Vec<_>, _>>()?;
    addresses.sort_unstable();
    matches!(addresses[..], [_] | [IpAddr::V4(_), IpAddr::V6(_)]).then_some(addresses).ok_or_else(not_a_pair)
}

/// Gives each pod an address of every family that is listed: pairs as written, then single addresses two by two.
fn pair_up(entries: Vec<Vec<IpAddr>>) -> Vec<Vec<IpAddr>> {
    let (mut pods, singles): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.len() == 2);
    let (v4, v6): (Vec<_>, Vec<_>) = singles.into_iter().flatten().partition(IpAddr::is_ipv4);
    pods.extend((0..v4.len().max(v6.len())).map(|at| v4.get(at).into_iter().chain(v6.get(at)).copied().collect()));
    pods
}

/// Why no host of the subnet `name` can have `address`.
pub(super) fn unusable(address: IpAddr, name: &str, subnet: Option<&Subnet>) -> Option<String> {
    let subnet = subnet.filter(|subnet| !subnet.blocks.is_empty())?;
    let Some(block) = subnet.blocks.iter().find(|block| block.network.contains(&address)) else {
        let networks: Vec<_> = subnet.blocks.iter().map(|block| block.network.to_string()).collect();
        return Some(format!("{address} is outside subnet {name}; choose an address in {}", networks.join(" or ")));
    };
    // A point-to-point network has no address to spare for itself.
    let has_reserved = block.network.max_prefix_len() - block.network.prefix_len() > 1;
    let role = match address {
        _ if address == block.gateway => "gateway",
        _ if has_reserved && address == block.network.network() => "network",
        IpAddr::V4(_) if has_reserved && address == block.network.broadcast() => "broadcast",
        _ => return None,
    };
    Some(format!("{address} is the {role} address of subnet {name}; choose another"))
}

/// One side, with the subnet that it resolves to.
struct Place<'a> {
    path: &'a str,
    side: &'a v2::Side,
    name: &'a str,
    subnet: Option<&'a Subnet>,
}

impl Place<'_> {
    fn addresses(&self, subject: &Subject, replicas: u8, report: &mut FindingsBuilder) -> Addresses {
        let Self { path, side, .. } = self;
        if !side.ip_pool.is_empty() {
            self.check_pool(subject, report);
        }
        if side.ips.is_empty() {
            return if side.ip_pool.is_empty() { Addresses::Any } else { Addresses::Pool(side.ip_pool.clone()) };
        }
        report.at_most(format_args!("{path}.ips"), side.ips.len(), limits::ADDRESSES, "entries");

        let (mut entries, mut seen, mut unreadable) = (Vec::new(), BTreeSet::new(), 0);
        for (index, text) in side.ips.iter().enumerate().take(limits::ADDRESSES) {
            let mut refuse = |reason| report.error(format_args!("{path}.ips[{index}]"), reason);
            match entry(text) {
                Ok(addresses) => {
                    for &address in &addresses {
                        if !seen.insert(address) {
                            refuse(format!("{address} is listed twice; remove one"));
                        } else if let Some(reason) = unusable(address, self.name, self.subnet) {
                            refuse(reason);
                        }
                    }
                    entries.push(addresses);
                }
                Err(reason) => {
                    unreadable += 1;
                    refuse(reason);
                }
            }
        }
        self.check_count(&entries, unreadable, replicas.into(), report);
        Addresses::Static(pair_up(entries))
    }

    fn check_pool(&self, subject: &Subject, report: &mut FindingsBuilder) {
        let (name, field) = (&self.side.ip_pool, format!("{}.ipPool", self.path));
        if !self.side.ips.is_empty() {
            let ips = report.name(&format!("{}.ips", self.path));
            report.error(&field, format_args!("cannot be set together with {ips}; remove one of them"));
        }
        let pool = super::find_named(&subject.cluster.pools, name, &field, report);
        if let Some(pool) = pool.filter(|pool| !self.name.is_empty() && pool.subnet() != self.name) {
            let (theirs, ours) = (pool.subnet(), Quoted(self.name));
            report.error(&field, format_args!("pool {name} belongs to subnet {theirs}; choose a pool of {ours}"));
        }
    }

    /// An unreadable entry has its own error, so it counts for every family.
    fn check_count(&self, entries: &[Vec<IpAddr>], unreadable: usize, replicas: usize, report: &mut FindingsBuilder) {
        let count = |family| entries.iter().flatten().filter(|address| Family::of(**address) == family).count();
        let used: Vec<_> = Family::ALL.map(|it| (it, count(it))).into_iter().filter(|(_, count)| *count > 0).collect();
        for (family, count) in used.iter().map(|(family, count)| (family, count + unreadable)) {
            if count < replicas {
                let kind = if used.len() > 1 { format!("{family} ") } else { String::new() };
                let more = if replicas - count == 1 { "one".into() } else { (replicas - count).to_string() };
                let (listed, pool) = (counted(count, "is", "are"), report.name(&format!("{}.ipPool", self.path)));
                let message = format!(
                    "{replicas} replicas need {replicas} {kind}addresses, and {listed} listed; add {more}, or use {pool}"
                );
                report.error(format_args!("{}.ips", self.path), message);
            }
        }
    }
}
