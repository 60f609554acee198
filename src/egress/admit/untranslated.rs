//! The rule that two VPCs do not send the same source addresses into one external subnet.
//!
//! VPCs may reuse each other's ranges. With `snat: false` the outside sees those addresses, and has one route back.

use ipnet::IpNet;

use super::{
    Subject,
    neighbours::{indexes, others},
    read::Group,
    report::FindingsBuilder,
    syntax,
};
use crate::{
    api::{Severity, net::Family},
    egress::spec::Spec,
};

const FIX: &str = "set snat: true on one of them, or use another external subnet";

/// With `elder_keeps`, a clash with a younger gateway is only a warning, so that a newcomer breaks nothing that works.
pub(super) fn check(subject: &Subject, spec: &Spec, elder_keeps: bool, report: &mut FindingsBuilder) {
    let external = &spec.external.subnet;
    if spec.untranslated.is_empty() || external.is_empty() {
        return;
    }
    let subnet = subject.cluster.subnets.named(external);
    let is_carried = |family| subnet.is_none_or(|subnet| subnet.block(family).is_some());
    let own = subject.all_networks(&spec.untranslated);
    let indexes = indexes(subject);
    for other in others(subject, indexes.iter().flat_map(|it| it.untranslated_on(external))) {
        let vpc = super::vpc(other.spec, subject.config);
        if vpc == spec.vpc {
            continue;
        }
        let theirs = subject.all_networks(&other.traffic.untranslated);
        if !Family::ALL.into_iter().any(|family| own.intersects(&theirs, family)) || !other.is_permitted(subject) {
            continue;
        }
        let (severity, advice) = if !subject.is_ours() || other.group() == Group::KubeOvn {
            (Severity::Warning, FIX)
        } else if elder_keeps && other.is_younger_than(subject) {
            (Severity::Warning, "this gateway is older and stays valid")
        } else {
            (Severity::Error, FIX)
        };
        let shared = |net: IpNet| {
            let touched = *theirs.touching(net).first().filter(|_| is_carried(Family::of(net.addr())))?;
            Some(if touched.contains(&net) { net.trunc() } else { touched })
        };
        for (field, shared) in entries(subject, shared) {
            let message = format!(
                "{} of VPC {vpc} also sends {shared} untranslated into subnet {external}, so replies can reach the \
                 wrong VPC; {advice}",
                other.title(subject)
            );
            report.add(severity, field, message);
        }
    }
}

/// The field of each untranslated subnet and CIDR for which `shared` finds a network, and that network.
fn entries(subject: &Subject, shared: impl Fn(IpNet) -> Option<IpNet>) -> Vec<(String, IpNet)> {
    let mut found = Vec::new();
    for (index, source) in subject.spec.sources.iter().enumerate().filter(|(_, source)| source.snat == Some(false)) {
        let subnets = source.subnets.iter().map(|name| ("subnets", subject.networks_of(name).find_map(&shared)));
        let cidrs = source.cidrs.iter().map(|text| ("cidrs", syntax::network(text).ok().and_then(&shared)));
        for (at, (list, net)) in subnets.enumerate().chain(cidrs.enumerate()) {
            found.extend(net.map(|net| (format!("spec.sources[{index}].{list}[{at}]"), net)));
        }
    }
    found
}
