//! Warnings about what would keep the gateway's pods from running or from passing traffic.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, Taint, Toleration};

use super::{
    Subject,
    report::{FindingsBuilder, counted},
};
use crate::{
    api::{
        Labels,
        gateway::v2::AntiAffinity,
        views::{NetworkPolicy, Node, PolicyRule},
    },
    egress::{
        names,
        spec::{Spec, Workload},
    },
};

pub(super) fn check_nodes(subject: &Subject, spec: &Spec, report: &mut FindingsBuilder) {
    let nodes = &subject.cluster.nodes;
    let room = if nodes.synced && !subject.is_for_tenant {
        let fitting = nodes.iter().filter(|(key, node)| fits(&spec.workload, &key.name, node));
        Some(fitting.take(spec.replicas.into()).count())
    } else {
        pinned(&spec.workload.nodes)
    };
    let replicas = usize::from(spec.replicas);
    match room {
        Some(0) if replicas > 0 => {
            report.warn("spec.replicas", "no node can hold a replica; check the node selector and the tolerations");
        }
        Some(room) if room < replicas && spec.workload.anti_affinity == AntiAffinity::Required => {
            let (room, field) = (counted(room, "node", "nodes"), report.name("spec.workload.podAntiAffinity"));
            let message = format!(
                "{replicas} replicas need a node each, and only {room} can hold one; allow more nodes, or set {field} \
                 to Preferred"
            );
            report.warn("spec.replicas", message);
        }
        _ => {}
    }
}

/// The number of nodes that the terms name, if each of them names its nodes.
fn pinned(terms: &[NodeSelectorTerm]) -> Option<usize> {
    let mut names = BTreeSet::new();
    for term in terms {
        let mut requirements = term.match_expressions.iter().chain(&term.match_fields).flatten();
        let pin = requirements
            .find(|it| it.operator == "In" && (it.key == "kubernetes.io/hostname" || it.key == "metadata.name"))?;
        names.extend(pin.values.iter().flatten());
    }
    (!terms.is_empty()).then_some(names.len())
}

fn fits(workload: &Workload, name: &str, node: &Node) -> bool {
    let matches = |term: &NodeSelectorTerm| {
        *term != NodeSelectorTerm::default()
            && term.match_expressions.iter().flatten().all(|it| holds(it, node.labels.get(&it.key)))
            && term.match_fields.iter().flatten().all(|it| holds(it, Some(name)))
    };
    let mut barriers = node.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
    (workload.nodes.is_empty() || workload.nodes.iter().any(matches))
        && barriers.all(|taint| workload.tolerations.iter().any(|toleration| tolerates(toleration, taint)))
}

fn holds(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let listed = || values.iter().any(|listed| Some(listed.as_str()) == value);
    let order = || Some(value?.parse::<i64>().ok()?.cmp(&values.first()?.parse().ok()?));
    match requirement.operator.as_str() {
        "In" => listed(),
        "NotIn" => !listed(),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => order().is_some_and(std::cmp::Ordering::is_gt),
        "Lt" => order().is_some_and(std::cmp::Ordering::is_lt),
        _ => false,
    }
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let [key, operator, value, effect, tainted] =
        [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect, &taint.value]
            .map(|text| text.as_deref().unwrap_or_default());
    (effect.is_empty() || effect == taint.effect)
        && (key.is_empty() || key == taint.key)
        && (operator == "Exists" || value == tainted)
}

pub(super) fn check_namespace(subject: &Subject, report: &mut FindingsBuilder) {
    const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
    if subject.is_ours() && subject.is_for_tenant {
        return;
    }
    let namespace = if subject.is_ours() { &subject.config.namespace } else { &subject.key.namespace };
    let level = subject.cluster.namespaces.named(namespace).and_then(|namespace| namespace.labels.get(ENFORCE));
    if let Some(level) = level.filter(|level| *level != "privileged") {
        let message = format!(
            "namespace {namespace} enforces the Pod Security level {level}, which refuses gateway pods; label it \
             {ENFORCE}=privileged"
        );
        report.warn("metadata.namespace", message);
    }

    let labels: Labels = if subject.is_ours() {
        names::pod_labels(&subject.key).into_iter().collect()
    } else {
        [("app", "vpc-egress-gateway"), ("ovn.kubernetes.io/vpc-egress-gateway", &subject.key.name)]
            .into_iter()
            .collect()
    };
    let selecting =
        || subject.cluster.network_policies.in_namespace(namespace).filter(|(_, it)| it.pods.matches(&labels));
    for direction in ["ingress", "egress"] {
        // Policies add up, so one that allows everything undoes the others.
        let is_open = |policy: &NetworkPolicy| {
            let rules = if direction == "ingress" { &policy.ingress } else { &policy.egress };
            rules.as_ref().map(|rules| rules.iter().any(PolicyRule::allows_all))
        };
        if let Some((Some(false), key)) = selecting().map(|(key, policy)| (is_open(policy), key)).max() {
            let message = format!(
                "NetworkPolicy {key} restricts the {direction} of the gateway's pods, and so the traffic that they \
                 forward; add a policy that allows them all {direction}"
            );
            report.warn("metadata.namespace", message);
        }
    }
}
