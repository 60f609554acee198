//! What a gateway asks of its author's rights. The webhook finds out which rights the author has, and the controller
//! learns them from the [approval](super::approval).

use super::{
    Config, Subject, approval,
    listed::{ListedSide, sides},
    ownership::{Ownership, Request, requests},
    read::Group,
    report::{FindingsBuilder, Layout},
    traffic,
};
use crate::{
    api::{
        Cluster, Findings,
        gateway::{
            status::Approval,
            v2::{Gateway, Source},
        },
        views::Subnet,
    },
    egress::problem::first_of,
};

/// What stands between a gateway and a requester who is not an administrator of gateways.
#[derive(Debug, Default)]
pub struct RequiredRights {
    /// An error for each field that only an administrator may set so. Its message says what the field does.
    pub powers: Findings,
    pub subnets: Vec<SubnetUse>,
}

/// A Subnet on which the requester needs the verb `use`.
#[derive(Debug)]
pub struct SubnetUse {
    pub field: String,
    /// Empty if it is not known, and then nobody has the right.
    pub name: String,
    /// What to tell one who lacks it. It is the same whether or not the subnet exists.
    pub refusal: String,
}

pub(super) fn is_confined(source: &Source, namespace: &str) -> bool {
    source.subnets.is_empty()
        && source.cidrs.is_empty()
        && source.pods.as_ref().is_some_and(|pods| traffic::pod_selector(pods).is_confined_to(namespace))
}

pub(super) fn required_rights(subject: &Subject, layout: Layout) -> RequiredRights {
    let mut report = FindingsBuilder::new(layout);
    check_reach(subject, &mut report);
    if subject.is_ours() {
        subject.config.tenants.check(subject.spec, &mut report);
        check_routing(subject, &mut report);
    }
    let subnets = check_sides(subject, &mut report);
    RequiredRights { powers: report.findings, subnets }
}

fn check_reach(Subject { spec, key, .. }: &Subject, report: &mut FindingsBuilder) {
    let namespace = &key.namespace;
    for (index, source) in spec.sources.iter().enumerate() {
        if source.pods.as_ref().is_some_and(|pods| !traffic::pod_selector(pods).is_confined_to(namespace)) {
            let message = format!(
                "can select other namespaces' pods unless it has matchLabels {{kubernetes.io/metadata.name: {namespace}}}"
            );
            report.error(format_args!("spec.sources[{index}].pods.namespaceSelector"), message);
        }
        for (name, list) in [("subnets", &source.subnets), ("cidrs", &source.cidrs)] {
            if !list.is_empty() {
                report.error(format_args!("spec.sources[{index}].{name}"), "can take other namespaces' traffic");
            }
        }
    }
    if spec.precedence != 0 {
        report.error("spec.precedence", "can take traffic from other gateways");
    }
    if !spec.workload.image.is_empty() {
        report.error("spec.workload.image", "runs a program of the author's choice with network privileges");
    }
}

fn check_routing(subject @ Subject { spec, config, .. }: &Subject, report: &mut FindingsBuilder) {
    if spec.has_bgp() {
        report.error(
            if spec.bgp.is_some() { "spec.bgp" } else { "spec.bgpConf" },
            "announces routes to the network's routers",
        );
    }
    if !spec.destinations.resolvers.is_empty() && subject.vpc() == config.cluster_router {
        report.error("spec.destinations.resolvers", "has queries sent from Postern's namespace, past network policies");
    }
}

/// A side that names its addresses needs them granted. Any other needs its subnet. With egress addresses the pods draw
/// their own, which no source leaves with.
fn check_sides(subject: &Subject, report: &mut FindingsBuilder) -> Vec<SubnetUse> {
    let (namespace, mut uses) = (&subject.key.namespace, Vec::new());
    for (name, side @ ListedSide { path, .. }) in subject.subnets().into_iter().zip(sides(subject.spec)) {
        let ownership = Ownership::new(name, namespace, subject.cluster);
        let granted = || match ownership.granted().networks() {
            [] if path == "spec.external" => format!("no EgressPool grants namespace {namespace} any in subnet {name}"),
            [] => format!("no EgressPool grants namespace {namespace} any there"),
            all => format!("namespace {namespace} is granted {}", first_of(all.iter(), 8, ", ")),
        };
        let asked = if subject.is_ours() { requests(side, subject.cluster) } else { Vec::new() };
        for Request { field, title, .. } in
            asked.iter().filter(|it| !ownership.allows(it.addresses.as_ref(), Approval::Tenant))
        {
            report.error(field, format_args!("{title} is not yours ({})", granted()));
        }
        let names_addresses = !asked.is_empty();
        let verb = "ask for the verb use on it in subnets.kubeovn.io";
        let refusal = if path == "spec.external" {
            let ips = if report.is_v1() { report.name("spec.external.ips") } else { "spec.egressIPs".into() };
            (!names_addresses && !name.is_empty()).then(|| {
                format!("you may not use subnet {name}; list your addresses in {ips} ({}), or {verb}", granted())
            })
        } else {
            // Defaulting may have written the name, and the tenant may have no right to know it.
            let subnet = subject.cluster.subnets.named(name).filter(|it| subject.is_ours() && subject.is_in_vpc(it));
            (!subnet.is_some_and(|subnet| names_addresses || is_open_to_namespace(subject, name, subnet)))
                .then(|| format!("you may not use this subnet; name one that is bound to namespace {namespace}, and its VPC, or {verb}"))
        };
        uses.extend(refusal.map(|refusal| SubnetUse {
            field: report.name(&format!("{path}.subnet")),
            name: name.into(),
            refusal,
        }));
    }
    uses
}

/// Whether kube-ovn binds the subnet to the namespace, or it is the default one of a VPC that the namespace is in.
fn is_open_to_namespace(subject: &Subject, name: &str, subnet: &Subnet) -> bool {
    let Subject { key, cluster, config, .. } = subject;
    let labels = cluster.namespace_labels(&key.namespace);
    let is_bound = |subnet: &Subnet| subnet.namespaces.iter().any(|selector| selector.matches(&labels));
    is_bound(subnet)
        || cluster.vpcs.named(subject.vpc()).filter(|vpc| vpc.default_subnet.as_deref() == Some(name)).is_some_and(
            |vpc| {
                subject.vpc() == config.cluster_router
                    || vpc.namespaces.contains(&key.namespace)
                    || cluster.subnets.iter().any(|(_, other)| subject.is_in_vpc(other) && is_bound(other))
            },
        )
}

/// What a stored spec does that its `approval` does not cover.
pub fn refusals(gateway: &Gateway, approval: Approval, cluster: &Cluster, config: &Config) -> Findings {
    if !approval.is_restricted() {
        return Findings::default();
    }
    let RequiredRights { mut powers, subnets } =
        required_rights(&Subject::new(gateway, Group::Postern, cluster, config), Layout::V2);
    for SubnetUse { field, refusal, .. } in subnets.into_iter().filter(|_| approval == Approval::Tenant) {
        powers.error(field, refusal);
    }
    powers
}

/// A spec that is not permitted has no bearing on other gateways, or on pods.
pub(super) fn is_permitted(gateway: &Gateway, cluster: &Cluster, config: &Config) -> bool {
    refusals(gateway, approval::of(gateway, cluster, config).0, cluster, config).is_empty()
}
