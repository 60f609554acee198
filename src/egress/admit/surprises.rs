//! Warns of specs that are valid, and do not do what their authors most likely mean.

use ipnet::IpNet;

use super::{Subject, report::FindingsBuilder, syntax};
use crate::{
    api::net::Family,
    egress::spec::{Addresses, Spec},
};

pub(super) fn check(subject: &Subject, spec: &Spec, report: &mut FindingsBuilder) {
    check_listed_families(subject, spec, report);
    let bfd = &subject.spec.bfd;
    let timers = [(bfd.min_rx, 1000), (bfd.min_tx, 1000), (bfd.multiplier, 3)];
    if !subject.may_use_bfd() && timers.iter().any(|(given, usual)| given.is_some_and(|it| it != *usual)) {
        report.warn("spec.bfd.enabled", "is not true, so the timers beside it have no effect");
    }
    let external = &subject.spec.external.subnet;
    for (index, source) in subject.spec.sources.iter().enumerate() {
        // Elsewhere than on the router it has an error of its own.
        let is_routed = subject.cluster.subnets.named(external).is_none_or(|subnet| subnet.routed);
        if let Some(at) = source.subnets.iter().position(|name| name == external).filter(|_| is_routed) {
            let message =
                format!("{external} is the subnet that traffic leaves by; list those of the pods that send it");
            report.warn(format_args!("spec.sources[{index}].subnets[{at}]"), message);
        }
    }
    let services = || subject.cluster.service_cidrs.iter().flat_map(|(_, ranges)| ranges.cidrs());
    let is_default_vpc = subject.vpc() == subject.config.cluster_router;
    for (index, text) in subject.spec.destinations.include.iter().enumerate().filter(|_| is_default_vpc) {
        let holder = |net: IpNet| services().find(|range| range.contains(&net));
        if let Some(range) = syntax::network(text).ok().and_then(holder) {
            let message =
                format!("lies in the Service range {range}, which no gateway takes; list what the Service leads to");
            report.warn(format_args!("spec.destinations.include[{index}]"), message);
        }
    }
}

/// kube-ovn gives a pod an address of each family of its subnet, whether or not one is listed.
fn check_listed_families(subject: &Subject, spec: &Spec, report: &mut FindingsBuilder) {
    let Addresses::Static(entries) = &spec.external.addresses else { return };
    if !spec.egress_ips.is_empty() || report.findings.has_errors() {
        return;
    }
    let has = |subnet: &str, family| subject.networks_of(subnet).any(|net| Family::of(net.addr()) == family);
    for family in Family::ALL {
        let is_carried = has(&spec.external.subnet, family)
            && has(subject.internal_subnet(), family)
            && spec.listed.networks().iter().any(|net| Family::of(net.addr()) == family)
            && (!spec.pods.is_empty()
                || subject.all_networks(&spec.ranges).networks().iter().any(|net| Family::of(net.addr()) == family));
        if is_carried && entries.iter().flatten().all(|address| Family::of(*address) != family) {
            let message = format!(
                "lists no {family} address, so {family} leaves by one that changes with the pod; add one to each entry, \
                 after a comma"
            );
            report.warn("spec.external.ips", message);
        }
    }
}
