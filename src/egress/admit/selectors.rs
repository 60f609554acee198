//! Label and node selectors, held to Kubernetes' own rules.

use k8s_openapi::{
    api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};

use super::{
    report::{FindingsBuilder, Quoted},
    syntax,
};
use crate::api::gateway::v2;

const ON_NODE_LABELS: [&str; 6] = ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];

pub(super) fn check_label_selector(selector: &LabelSelector, path: &str, report: &mut FindingsBuilder) {
    syntax::check_label_selector(selector, path, &mut |field, message| report.error(field, message));
}

fn check_field(requirement: &NodeSelectorRequirement, path: &str, report: &mut FindingsBuilder) {
    let NodeSelectorRequirement { key, operator, values } = requirement;
    if key != "metadata.name" {
        report.error(format_args!("{path}.key"), format_args!("must be metadata.name, not {}", Quoted(key)));
    }
    if operator != "In" && operator != "NotIn" {
        report.error(format_args!("{path}.operator"), format_args!("must be In or NotIn, not {}", Quoted(operator)));
    }
    match values.as_deref() {
        Some([name]) => syntax::name(name).unwrap_or_else(|why| report.error(format_args!("{path}.values[0]"), why)),
        _ => report.error(format_args!("{path}.values"), "must hold exactly one node's name"),
    }
}

pub(super) fn node_term(selector: &v2::NodeSelector, path: &str, report: &mut FindingsBuilder) -> NodeSelectorTerm {
    let error = &mut |field, message| report.error(field, message);
    syntax::check_labels(&selector.match_labels, path, error);
    for (index, it) in selector.match_expressions.iter().enumerate() {
        let (path, values) = (format!("{path}.matchExpressions[{index}]"), it.values.as_deref().unwrap_or_default());
        syntax::check_expression(&it.key, &it.operator, values, &ON_NODE_LABELS, &path, error);
    }
    for (index, requirement) in selector.match_fields.iter().enumerate() {
        check_field(requirement, &format!("{path}.matchFields[{index}]"), report);
    }
    if *selector == v2::NodeSelector::default() {
        report.warn(path, "an empty entry matches no node; fill it in or remove it");
    }
    let labels = selector.match_labels.iter().map(|(key, value)| NodeSelectorRequirement {
        key: key.clone(),
        operator: "In".into(),
        values: Some(vec![value.clone()]),
    });
    let unless_empty = |list: Vec<_>| (!list.is_empty()).then_some(list);
    NodeSelectorTerm {
        match_expressions: unless_empty(labels.chain(selector.match_expressions.iter().cloned()).collect()),
        match_fields: unless_empty(selector.match_fields.clone()),
    }
}
