//! The webhooks that hold new pods. The chart makes one that matches no pod, and the others are copies of it.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde_json::{Value, json};

use super::HoldEntry;
use crate::api::{Operator, Requirement, gateway::INCARNATION_LABEL, hash};

pub const TEMPLATE: &str = "template.hold.postern.dev";
/// It is called for a dry run on a `ConfigMap` whose label [`PROBE_LABEL`] has the revision of the list. That tells when
/// the API server has begun to use the list.
pub const PROBE: &str = "probe.hold.postern.dev";
pub const PROBE_LABEL: &str = "postern.dev/probe";
/// On the `ConfigMap` that Helm creates before it uninstalls Postern, or takes it out of mode `manage`.
const REMOVAL_LABEL: &str = "postern.dev/stops-managing";
/// Helm prints this name if no replica answers.
const REMOVAL: &str = "delete-the-gateways-first.postern.dev";
const ANNOTATED: &str = "object.metadata.?annotations.orValue({}).exists(key, \
    key in ['k8s.v1.cni.cncf.io/networks', 'v1.multus-cni.io/default-network'] || \
    key.endsWith('.kubernetes.io/logical_switch') || key.endsWith('.kubernetes.io/ip_pool'))";

/// The name of a release's configuration.
pub fn name(release: &str) -> String {
    format!("{release}-pods")
}

/// The revision and the whole list, in the form in which the API server returns it.
pub(crate) fn render(
    template: &Value,
    (entries, incarnations): (impl Iterator<Item = HoldEntry>, &BTreeSet<String>),
    has_gateways: bool,
) -> (String, Vec<Value>) {
    let mut list = vec![template.clone()];
    list.extend(HoldEntry::merged(entries).into_iter().map(|entry| for_pods(template, entry)));
    list.push(for_pods(template, of_restored_namespaces(incarnations)));
    if has_gateways {
        let labelled = json!({"matchExpressions": [{"key": REMOVAL_LABEL, "operator": "Exists"}]});
        let mut webhook = for_config_maps(template, REMOVAL, "CREATE", labelled);
        let path = &mut webhook["clientConfig"]["service"]["path"];
        *path = path.as_str().unwrap_or("/").replace("/egress-hold", "/egress-removal").into();
        list.push(webhook);
    }
    let revision = hash(&json!(list).to_string(), 8);
    list.push(for_config_maps(template, PROBE, "UPDATE", json!({"matchLabels": {PROBE_LABEL: revision}})));
    (revision, list)
}

fn of_restored_namespaces(incarnations: &BTreeSet<String>) -> HoldEntry {
    let operators = [Some(Operator::Exists), (!incarnations.is_empty()).then(|| Operator::NotIn(incarnations.clone()))];
    let mut entry = HoldEntry::default();
    let requirements =
        operators.into_iter().flatten().map(|operator| Requirement { key: INCARNATION_LABEL.into(), operator });
    entry.selector.namespaces.0.extend(requirements);
    entry
}

fn for_pods(template: &Value, HoldEntry { selector, is_for_annotated }: HoldEntry) -> Value {
    let mut webhook = template.clone();
    webhook["name"] = format!("{}.hold.postern.dev", hash(&format!("{selector:?}{is_for_annotated}"), 8)).into();
    webhook["namespaceSelector"] = json!(LabelSelector::from(&selector.namespaces));
    webhook["objectSelector"] = json!(LabelSelector::from(&selector.pods));
    if let Some(conditions) = webhook["matchConditions"].as_array_mut().filter(|_| is_for_annotated) {
        conditions.push(json!({"name": "chooses-a-subnet", "expression": ANNOTATED}));
    }
    webhook
}

fn for_config_maps(template: &Value, name: &str, operation: &str, selector: Value) -> Value {
    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": [operation], "scope": "Namespaced",
    });
    let mut webhook = template.clone();
    json_patch::merge(&mut webhook, &json!({"name": name, "rules": [rule], "matchConditions": null}));
    (webhook["namespaceSelector"], webhook["objectSelector"]) = (json!({}), selector);
    webhook
}
