//! The rules for the gateway pods' own fields. What passes them, Kubernetes accepts in a pod.

use k8s_openapi::{
    api::core::v1::{ResourceRequirements, Toleration},
    apimachinery::pkg::util::intstr::IntOrString,
};

use super::{
    Subject,
    report::{FindingsBuilder, Quoted},
    selectors, syntax,
};
use crate::{api::gateway::limits, egress::spec::Workload};

pub(super) fn parse(subject: &Subject, report: &mut FindingsBuilder) -> Workload {
    let workload = &subject.spec.workload;
    check_prefix(subject, report);
    if workload.image.contains(char::is_whitespace) {
        report.error("spec.workload.image", format_args!("{} has white space; remove it", Quoted(&workload.image)));
    } else if !workload.image.is_empty() && subject.is_ours() {
        let message = "this image must hold `postern agent`, which kube-ovn's does not; omit it to get Postern's own";
        report.warn("spec.workload.image", message);
    }
    let nodes = (workload.node_selector.iter().enumerate())
        .map(|(index, term)| selectors::node_term(term, &format!("spec.workload.nodeSelector[{index}]"), report))
        .collect();
    for (index, toleration) in workload.tolerations.iter().enumerate() {
        check_toleration(toleration, &format!("spec.workload.tolerations[{index}]"), report);
    }
    check_resources(&workload.resources, report);
    let has_resources =
        [&workload.resources.requests, &workload.resources.limits].into_iter().flatten().flatten().count() > 0;
    Workload {
        prefix: workload.prefix.clone(),
        image: Some(workload.image.clone()).filter(|image| !image.is_empty()),
        nodes,
        tolerations: workload.tolerations.clone(),
        resources: has_resources.then(|| ResourceRequirements { claims: None, ..workload.resources.clone() }),
        anti_affinity: workload.pod_anti_affinity,
        ingress_mbps: rate(workload.bandwidth.ingress.as_ref(), "ingress", report),
        egress_mbps: rate(workload.bandwidth.egress.as_ref(), "egress", report),
    }
}

fn check_prefix(subject: &Subject, report: &mut FindingsBuilder) {
    let prefix = &subject.spec.workload.prefix;
    let stem = prefix.strip_suffix(['-', '.']).unwrap_or(prefix);
    if !prefix.is_empty() && (!syntax::is_name(stem) || prefix.len() > limits::NAME) {
        let message = "cannot begin a Deployment's name: use lower-case letters, digits, '-' and '.'";
        report.error("spec.workload.prefix", format_args!("{} {message}", Quoted(prefix)));
    } else if !subject.is_ours() && prefix.len() + subject.key.name.len() > limits::NAME {
        report.error("spec.workload.prefix", "with the gateway's name it passes 253 characters; shorten one of them");
    }
}

fn check_toleration(toleration: &Toleration, path: &str, report: &mut FindingsBuilder) {
    let [key, operator, value, effect] = [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
        .map(|text| text.as_deref().unwrap_or_default());
    let mut check = |field: &str, result: Result<(), String>| {
        result.unwrap_or_else(|reason| report.error(format_args!("{path}.{field}"), reason));
    };
    if !key.is_empty() {
        check("key", syntax::label_key(key));
    }
    match operator {
        "" | "Equal" if key.is_empty() => check("operator", Err("must be Exists when the key is empty".into())),
        "" | "Equal" => check("value", syntax::label_value(value)),
        "Exists" if value.is_empty() => {}
        "Exists" => check("value", Err("must be empty when the operator is Exists".into())),
        _ => check("operator", Err(format!("must be Equal or Exists, not {}", Quoted(operator)))),
    }
    if !["", "NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect) {
        check("effect", Err(format!("must be NoSchedule, PreferNoSchedule or NoExecute, not {}", Quoted(effect))));
    } else if toleration.toleration_seconds.is_some() && effect != "NoExecute" {
        check("effect", Err("must be NoExecute when tolerationSeconds is set".into()));
    }
}

fn check_resources(resources: &ResourceRequirements, report: &mut FindingsBuilder) {
    const PATH: &str = "spec.workload.resources";
    for (list, quantities) in [("requests", &resources.requests), ("limits", &resources.limits)] {
        for (name, quantity) in quantities.iter().flatten() {
            let divisible = ["cpu", "memory", "ephemeral-storage"].contains(&name.as_str());
            let extended = name.contains('/');
            if !(divisible || extended || name.starts_with("hugepages-")) || syntax::label_key(name).is_err() {
                let message = "is not a resource; use cpu, memory, ephemeral-storage or a name with a domain";
                report.error(format_args!("{PATH}.{list}"), format_args!("{} {message}", Quoted(name)));
                continue;
            }
            let limit = resources.limits.as_ref().and_then(|limits| syntax::quantity(&limits.get(name)?.0));
            let problem = match syntax::quantity(&quantity.0) {
                None => "is not a quantity of zero or more, such as 100m or 64Mi",
                Some(amount) if extended && amount % 1_000_000_000 != 0 => "must be a whole number",
                Some(amount) if limit.is_some_and(|limit| amount > limit) => "is more than the limit; lower it",
                Some(amount) if !divisible && limit != Some(amount) => "needs a limit of the same amount",
                Some(_) => continue,
            };
            report.error(format_args!("{PATH}.{list}[{name}]"), format_args!("{} {problem}", Quoted(&quantity.0)));
        }
    }
    if resources.claims.as_ref().is_some_and(|claims| !claims.is_empty()) {
        report.error(format_args!("{PATH}.claims"), "a gateway pod has no resource claims to refer to; remove them");
    }
}

fn rate(rate: Option<&IntOrString>, direction: &str, report: &mut FindingsBuilder) -> Option<u64> {
    let text = match rate? {
        IntOrString::Int(number) => number.to_string(),
        IntOrString::String(text) => text.clone(),
    };
    let mbps = syntax::mbps(&text);
    if mbps.is_none() {
        let message = "is not a rate; write a whole number of Mbit/s, or bit/s with M, Mi, G or Gi, such as 1.5G";
        report.error(format_args!("spec.workload.bandwidth.{direction}"), format_args!("{} {message}", Quoted(&text)));
    }
    mbps.filter(|mbps| *mbps > 0)
}
