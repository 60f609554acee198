//! What the API server checks before any webhook is asked: the kind, and the fields that every object has.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::{
    kinds::ADMITTED,
    layouts::{self, unknown},
};
use crate::{
    api::{Findings, View, gateway::v2::Gateway, syntax, views::AntreaGateway},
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
    layouts::check(document, object, &mut findings);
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
