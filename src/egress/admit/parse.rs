//! From a stored spec to a [`Spec`].

use super::{
    Subject, bgp, egress_ips, find_named, placement, probe, report::FindingsBuilder, sides, traffic, workload,
};
use crate::{
    api::gateway::{limits, v2::TrafficPolicy},
    egress::spec::{Bfd, Probe, Spec},
};

/// Applies every rule that looks at no other gateway. The result is sound only if no error was reported.
pub(super) fn parse(subject: &Subject, report: &mut FindingsBuilder) -> Spec {
    let spec = subject.spec;
    let vpc = find_named(&subject.cluster.vpcs, subject.vpc(), "spec.vpc", report);
    let replicas = report.within(spec.replicas.unwrap_or(1), 0, limits::REPLICAS, "spec.replicas");
    let (internal, external) = sides::parse(subject, replicas, report);
    let egress_ips = egress_ips::parse(subject, &external, report);
    let traffic = traffic::parse(spec);
    traffic::check(subject, &traffic, report);
    if spec.traffic_policy == TrafficPolicy::Local && subject.vpc() != subject.config.cluster_router {
        let default = &subject.config.cluster_router;
        report.error("spec.trafficPolicy", format_args!("Local works only in the default VPC, {default}; use Cluster"));
    }
    let requires_bfd = spec.bfd.enabled == Some(true);
    let bfd = Bfd {
        min_rx: report.within(spec.bfd.min_rx.unwrap_or(1000), 1, limits::BFD_INTERVAL_MS, "spec.bfd.minRX"),
        min_tx: report.within(spec.bfd.min_tx.unwrap_or(1000), 1, limits::BFD_INTERVAL_MS, "spec.bfd.minTX"),
        multiplier: report.within(spec.bfd.multiplier.unwrap_or(3), 1, u8::MAX, "spec.bfd.multiplier"),
    };
    if let Some(vpc) = vpc.filter(|vpc| requires_bfd && vpc.bfd_port.is_none()) {
        let fix =
            if vpc.wants_bfd_port { "until it has, traffic flows without BFD" } else { "set spec.bfdPort on the Vpc" };
        report.warn("spec.bfd.enabled", format_args!("VPC {} has no BFD port yet; {fix}", subject.vpc()));
    }
    let probe = spec.probe.as_ref().and_then(|probe| {
        let period = probe.period_seconds.unwrap_or(5);
        let period_seconds = report.within(period, 1, limits::PROBE_PERIOD_SECONDS, "spec.probe.periodSeconds");
        let target = probe::target(&probe.tcp, &traffic, &egress_ips);
        Some(Probe { target: target.map_err(|fault| report.error("spec.probe.tcp", fault)).ok()?, period_seconds })
    });
    // Not an error, as a subnet that is added later must not make a stored spec invalid.
    if let Some(address) = probe.map(|it| it.target.ip()).filter(|it| subject.is_routed_in_vpc(*it)) {
        let fix = "the gateway will not be Ready until it probes an address outside the cluster";
        report.warn("spec.probe.tcp", format_args!("{address} is in a subnet of the gateway's VPC; {fix}"));
    }
    if spec.has_flow_logs() && !traffic.untranslated.is_empty() {
        let field = if report.is_v1() { "spec.observability" } else { "spec.flowLogs" };
        report.warn(field, "sources with snat: false get no records, as their connections are not tracked");
    }
    let bgp = subject.is_ours().then(|| bgp::parse(subject, &egress_ips, report)).flatten();
    let workload = workload::parse(subject, report);
    placement::check_namespace(subject, report);
    Spec {
        vpc: subject.vpc().into(),
        replicas,
        internal,
        external,
        egress_ips,
        balancing: spec.balancing,
        traffic_policy: spec.traffic_policy,
        when_unavailable: spec.when_unavailable,
        bfd: subject.may_use_bfd().then_some(bfd),
        requires_bfd,
        flow_logs: spec.has_flow_logs(),
        probe,
        bgp,
        workload,
        ..traffic
    }
}
