//! What the API server checks before any webhook is asked: the kind, the fields that every object has, and the
//! layout of other projects' kinds.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::kinds::ADMITTED;
use crate::{
    api::{
        Findings, Unknown, View,
        gateway::v2::Gateway,
        syntax,
        views::{AntreaGateway, Network, ServiceExport},
    },
    input::Document,
};

const TOP: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
const ANTREA_TOP: [&str; 7] = ["apiVersion", "kind", "metadata", "gatewayIP", "internalIP", "serviceCIDR", "wireGuard"];
const METADATA: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// An object within a manifest: its path, in which `[]` is each entry of a list, then its required and optional fields.
type Layout = (&'static str, &'static [&'static str], &'static [&'static str]);

const NETWORK: &[Layout] = &[
    ("spec", &[], &["cniType", "dns", "ipv4Subnets", "ipv6Subnets", "routes"]),
    ("spec.dns", &[], &["domain", "nameservers", "options", "search"]),
    ("spec.ipv4Subnets.[]", &["name"], &["excludeIps", "gateway", "subnet"]),
    ("spec.ipv6Subnets.[]", &["name"], &["excludeIps", "gateway", "subnet"]),
    ("spec.routes.[]", &["dst"], &["gw"]),
];
const EXPORT: &[Layout] = &[
    ("spec", &[], &["aliases", "ingressEnabled", "ports", "selector", "slice"]),
    ("spec.ports.[]", &[], &["containerPort", "name", "protocol", "servicePort", "serviceProtocol"]),
    ("spec.selector", &[], &["matchExpressions", "matchLabels"]),
    ("spec.selector.matchExpressions.[]", &[], &["key", "operator", "values"]),
];
/// By API group. A field is required here only if the kind's own rules would not miss it.
const LAYOUTS: [(&str, &[Layout]); 3] = [
    (Network::KIND.group, NETWORK),
    (ServiceExport::KIND.group, EXPORT),
    (AntreaGateway::KIND.group, &[("wireGuard", &[], &["publicKey"])]),
];

/// Whether a document of no admitted kind was meant to be of one, and so must not be skipped.
pub fn near_miss(document: &Document) -> Findings {
    let mut findings = Findings::default();
    let (group, name) = (document.api_version().split('/').next().unwrap_or_default(), document.kind());
    let edits = |a: &str, b: &str| strsim::levenshtein(&a.to_lowercase(), &b.to_lowercase());
    // KubeSlice has this kind too, two letters away from the one that Postern admits.
    let mut kinds = ADMITTED.iter().map(|admitted| admitted.loader.kind).filter(|_| name != "ServiceImport");
    let meant = kinds.find(|kind| edits(kind.group, group) <= 2 && edits(kind.name, name) <= 2);
    match meant.or((group == Gateway::KIND.group || name == Gateway::KIND.name).then_some(Gateway::KIND)) {
        Some(kind) if kind.name == name && kind.group == document.group() => {}
        Some(kind) if kind.name == name => {
            findings.error("apiVersion", format!("no such API; did you mean {}?", kind.api_version()));
        }
        Some(kind) => findings.error("kind", format!("no such kind; did you mean {}?", kind.name)),
        None => {}
    }
    findings
}

pub fn has_readable_metadata(object: &Value) -> bool {
    Option::<ObjectMeta>::deserialize(&object["metadata"]).is_ok()
}

/// `object` is the document without its nulls.
pub fn check(document: &Document, object: &Value) -> Findings {
    let mut findings = Findings::default();
    for field in document.repeated() {
        findings.warn(field, "is written twice, and only this one counts; remove one");
    }
    let metadata = &object["metadata"];
    let top: &[&str] = if document.group() == AntreaGateway::KIND.group { &ANTREA_TOP } else { &TOP };
    unknown(object, "", top, &mut findings);
    unknown(metadata, "metadata.", &METADATA, &mut findings);
    for layout in LAYOUTS.iter().filter(|(group, _)| *group == document.group()).flat_map(|(_, layouts)| *layouts) {
        check_layout(object, layout, &mut findings);
    }
    if let Err(error) = serde_path_to_error::deserialize::<_, Option<ObjectMeta>>(metadata) {
        let field = format!("metadata.{}", error.path());
        let is_text = field.split('.').nth(1).is_some_and(|name| ["name", "namespace", "generateName"].contains(&name))
            || ["metadata.labels.", "metadata.annotations.", "metadata.finalizers["]
                .iter()
                .any(|it| field.starts_with(it));
        let hint = if is_text { "; put it in quotes" } else { "" };
        findings.error(field.trim_end_matches('.'), format!("{}{hint}", error.inner()));
        return findings;
    }
    if metadata["name"].is_null() && metadata["generateName"].is_null() {
        findings.error("metadata.name", "is required");
    }
    for field in ["name", "namespace"] {
        let given = metadata[field].as_str().filter(|text| field == "name" || !text.is_empty());
        if let Some(Err(reason)) = given.map(syntax::name) {
            findings.error(format!("metadata.{field}"), reason);
        }
    }
    findings
}

fn check_layout(manifest: &Value, (path, required, optional): &Layout, findings: &mut Findings) {
    let mut found = vec![(String::new(), manifest)];
    for step in path.split('.') {
        for (prefix, value) in std::mem::take(&mut found) {
            if step == "[]" {
                let (list, entries) = (prefix.trim_end_matches('.'), value.as_array().into_iter().flatten());
                found.extend(entries.enumerate().map(|(index, entry)| (format!("{list}[{index}]."), entry)));
            } else {
                found.push((format!("{prefix}{step}."), &value[step]));
            }
        }
    }
    for (prefix, object) in found.into_iter().filter(|(_, value)| value.is_object()) {
        unknown(object, &prefix, &[*required, *optional].concat(), findings);
        for name in required.iter().filter(|name| object[**name].is_null()) {
            findings.error(format!("{prefix}{name}"), "is required");
        }
    }
}

fn unknown(object: &Value, prefix: &str, known: &[&str], findings: &mut Findings) {
    let fields = object.as_object().into_iter().flatten();
    for (name, value) in fields.filter(|(name, _)| !known.contains(&name.as_str())) {
        let field = Unknown::new(name, value);
        findings.error(format!("{prefix}{}", field.name), Unknown::message(field.guess(known, 2)));
    }
}
