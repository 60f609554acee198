//! The rule for how traffic is shared among a gateway's replicas.

use super::{Subject, report::FindingsBuilder};
use crate::{
    api::{gateway::v2::Balancing, net::Family},
    egress::spec::Spec,
};

pub(super) fn check(subject: &Subject, spec: &Spec, report: &mut FindingsBuilder) {
    let is_spread = spec.balancing == Balancing::Ecmp && spec.replicas > 1 && spec.egress_ips.is_empty();
    if subject.is_ours() && is_spread && could_carry(Family::V6, subject, spec) {
        let message = "with ECMP, the fragments of an IPv6 packet can reach different replicas and are lost, and \
                       kube-ovn after v1.16.2 hashes on the IPv4 source only, so all IPv6 uses one replica; \
                       use PerSource";
        report.warn("spec.balancing", message);
    }
}

/// Whether sources send the family, and both subnets have it.
pub(super) fn could_carry(family: Family, subject: &Subject, spec: &Spec) -> bool {
    let has_it = |name: &String| subject.cluster.subnets.named(name).is_some_and(|it| it.block(family).is_some());
    // Selected pods may be in any subnet of the VPC.
    let is_sent = !spec.pods.is_empty()
        || !spec.ranges.cidrs.of_family(family).is_empty()
        || spec.ranges.subnets.iter().any(has_it);
    is_sent
        && has_it(&spec.internal.subnet)
        && has_it(&spec.external.subnet)
        && !spec.listed.of_family(family).is_empty()
}
