//! The rules for the addresses that belong to a gateway.

use std::{collections::BTreeSet, net::IpAddr};

use super::{Subject, balancing::could_carry, report::FindingsBuilder, sides::unusable, syntax};
use crate::{
    api::{
        gateway::{limits, v2::WhenUnavailable},
        net::Family,
        views::Subnet,
    },
    egress::spec::{Addresses, Side, Spec},
};

const FIELD: &str = "spec.egressIPs";

pub(super) fn parse(subject: &Subject, external: &Side, report: &mut FindingsBuilder) -> Vec<IpAddr> {
    let (texts, subnets) = (&subject.spec.egress_ips, &subject.cluster.subnets);
    report.at_most(FIELD, texts.len(), limits::EGRESS_ADDRESSES, "entries");
    let is_pods = |address| matches!(&external.addresses, Addresses::Static(all) if all.concat().contains(&address));
    let (mut addresses, outer) = (BTreeSet::new(), subnets.named(&external.subnet).map(AsRef::as_ref));
    for (index, text) in texts.iter().enumerate().take(limits::EGRESS_ADDRESSES) {
        let fault = match syntax::address(text) {
            Err(_) if text.contains(',') => Some("must be one address; give each its own entry".into()),
            Err(reason) => Some(reason),
            Ok(address) if !addresses.insert(address) => Some(format!("{address} is listed twice; remove one")),
            Ok(address) if is_pods(address) => {
                Some(format!("{address} is also in spec.external.ips, which are the pods' own; remove it there"))
            }
            Ok(address) if subject.spec.has_bgp() && outer.is_some_and(|it| it.lacks(address)) => {
                unroutable(subject, address)
            }
            Ok(address) if outer.is_some_and(|it| it.lacks(address)) => {
                unusable(address, &external.subnet, outer).map(|reason| reason + ", or announce it with spec.bgp")
            }
            Ok(address) => unusable(address, &external.subnet, outer),
        };
        if let Some(fault) = fault {
            report.error(format_args!("{FIELD}[{index}]"), fault);
        }
    }
    let name = subject.internal_subnet();
    if let Some(inner) = subnets.named(name).filter(|subnet| !subnet.blocks.is_empty())
        && let Some(family) = addresses.iter().map(|it| Family::of(*it)).find(|family| inner.block(*family).is_none())
    {
        report.error(FIELD, format_args!("the internal subnet {name} has no {family}; list no {family} address"));
    }
    addresses.into_iter().collect()
}

/// Why an address outside the external subnet must not be announced. No Vip can keep it from another host.
fn unroutable(subject: &Subject, address: IpAddr) -> Option<String> {
    let (Subject { cluster, config, spec, .. }, family) = (subject, Family::of(address));
    // Other custom VPCs are networks apart.
    let is_near = |subnet: &Subnet| {
        !subnet.routed || subject.is_in_vpc(subnet) || subnet.vpc_or(&config.cluster_router) == config.cluster_router
    };
    let subnet =
        subject.subnets_with(address).find(|(_, subnet)| is_near(subnet)).map(|(name, _)| format!("in subnet {name}"));
    let is_nodes = cluster
        .nodes
        .iter()
        .any(|(_, node)| node.internal_ips.iter().chain(&node.external_ips).any(|it| *it == address));
    if syntax::is_special(address) {
        Some(format!("{address} is not the address of a host"))
    } else if cluster.subnets.named(&spec.external.subnet)?.block(family).is_none() {
        Some(format!("the external subnet {} has no {family}; list no {family} address", spec.external.subnet))
    } else {
        let place = subnet.or(is_nodes.then(|| "a node's".into()))?;
        Some(format!("{address} is {place}; choose one that is routed to the gateway alone"))
    }
}

pub(super) fn check_families(subject: &Subject, spec: &Spec, report: &mut FindingsBuilder) {
    let lacks = |family: &Family| spec.egress_ips.iter().all(|address| Family::of(*address) != *family);
    for family in Family::ALL.into_iter().filter(|_| !spec.egress_ips.is_empty()).filter(lacks) {
        if could_carry(family, subject, spec) {
            let is_dropped = spec.when_unavailable != WhenUnavailable::Bypass;
            let fate = if is_dropped { "is dropped" } else { "passes the gateway by, as whenUnavailable is Bypass" };
            let message = format!(
                "has no {family} address, so the sources' {family} traffic {fate}; \
                 add one, or exclude {} from the destinations",
                family.everything()
            );
            report.warn(FIELD, message);
        }
    }
}
