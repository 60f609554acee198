//! The rule for how traffic is shared among a gateway's replicas.

use super::{Subject, report::FindingsBuilder};
use crate::{
    api::{gateway::v2::Balancing, net::Family},
    egress::spec::Spec,
};

pub(super) fn check(subject: &Subject, spec: &Spec, report: &mut FindingsBuilder) {
    if subject.is_ours() && spec.balancing == Balancing::Ecmp && spec.replicas > 1 && carries_ipv6(subject, spec) {
        let message = "with ECMP, the fragments of an IPv6 packet can reach different replicas and are lost, and \
                       kube-ovn after v1.16.2 hashes on the IPv4 source only, so all IPv6 uses one replica; \
                       use PerSource";
        report.warn("spec.balancing", message);
    }
}

fn carries_ipv6(subject: &Subject, spec: &Spec) -> bool {
    let has_it = |name: &String| subject.cluster.subnets.named(name).is_some_and(|it| it.block(Family::V6).is_some());
    // Selected pods may be in any subnet of the VPC.
    let is_sent = !spec.pods.is_empty()
        || !spec.ranges.cidrs.of_family(Family::V6).is_empty()
        || spec.ranges.subnets.iter().any(has_it);
    is_sent
        && has_it(&spec.internal.subnet)
        && has_it(&spec.external.subnet)
        && !spec.destinations.of_family(Family::V6).is_empty()
}
