//! A manifest of any of the three API versions, read into the v2 form that the rules check.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    report::{FindingsBuilder, Layout, Quoted, annotation},
    shape::{self, Repair},
};
use crate::api::{
    Findings,
    gateway::{
        self, KUBE_OVN, V1, V2, limits, observability,
        schema::{V1_SPEC, V2_SPEC},
        v1::{self, Object},
        v2::{self, Gateway},
    },
};

/// Whose gateway it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Group {
    #[default]
    Postern,
    KubeOvn,
}

#[derive(Debug, Default)]
pub(super) struct Manifest {
    pub gateway: Gateway,
    pub group: Group,
    pub layout: Layout,
    /// What was wrong with the form of the manifest. Those parts are missing from `gateway`.
    pub schema_errors: Findings,
    /// Whether `gateway` has a spec at all.
    pub readable: bool,
}

impl Manifest {
    pub fn read(object: &Value) -> Self {
        let mut manifest = Self::default();
        manifest.gateway.metadata = Deserialize::deserialize(&object["metadata"]).unwrap_or_default();
        let version = object["apiVersion"].as_str().unwrap_or_default();
        if ![V1, V2, KUBE_OVN].contains(&version) {
            manifest
                .schema_errors
                .error("apiVersion", format!("must be {V2}, {V1} or {KUBE_OVN}, not {}", Quoted(version)));
            return manifest;
        }
        manifest.group = if version == KUBE_OVN { Group::KubeOvn } else { Group::Postern };
        let ours = manifest.group == Group::Postern;

        let mut report = FindingsBuilder::default();
        if ours && is_huge(&object["spec"], version == V2, &mut report) {
            return Self { schema_errors: report.findings, ..manifest };
        }
        let note = if ours { note(object, &mut report) } else { Object::new() };
        let spec = if version == V2 {
            unsupported(&note, |_| annotation(), &mut report);
            read_v2(&object["spec"], ours, &mut report)
        } else {
            fit(&object["spec"], &V1_SPEC, ours, &mut report).and_then(|spec| {
                if ours {
                    unsupported(&spec, |field| format!("spec.{field}"), &mut report);
                    for (field, why) in spec.get(observability::FIELD).into_iter().flat_map(observability::ignored) {
                        report.warn(format_args!("spec.{field}"), format_args!("has no effect: {why}"));
                    }
                }
                let (spec, left) = if ours { gateway::up(spec, note) } else { v1::up(spec, note) };
                if left.contains_key(v1::EXCEPT) {
                    let message = format!("holds the except list of a source that this edit changes; edit it as {V2}");
                    report.error(annotation(), message);
                }
                let spec = Value::from(spec);
                let sources = spec["sources"].as_array().into_iter().flatten();
                report.layout = Layout::v1(sources.map(|source| source.get("pods").is_some()));
                // What the annotation added has passed no schema yet.
                read_v2(&spec, ours, &mut report)
            })
        };
        manifest.readable = spec.is_some();
        manifest.gateway.spec = spec.unwrap_or_default();
        if ours {
            annotation_size(object, &mut report);
        }
        Self { layout: report.layout, schema_errors: report.findings, ..manifest }
    }
}

/// Counting is far quicker than parsing, which would hold up other reviews.
fn is_huge(spec: &Value, is_v2: bool, report: &mut FindingsBuilder) -> bool {
    let (list, cidrs, schema) =
        if is_v2 { ("sources", "cidrs", &*V2_SPEC) } else { ("policies", "ipBlocks", &*V1_SPEC) };
    let lists = spec[list].as_array().into_iter().flatten().flat_map(|source| [&source["subnets"], &source[cidrs]]);
    let ranges = lists.filter_map(Value::as_array).map(Vec::len).sum();
    !report.at_most(format_args!("spec.{list}"), ranges, limits::RANGES, "subnets and CIDRs")
        || shape::has_huge_list(spec, schema, &"spec", report)
}

/// Whether Postern's CRD would refuse a manifest, before the API server asks the validating webhook.
pub fn fails_schema(object: &Value) -> bool {
    let schema = match object["apiVersion"].as_str() {
        Some(V2) => &V2_SPEC,
        Some(V1) => &V1_SPEC,
        _ => return false,
    };
    !shape::passes(&object["spec"], schema)
}

fn read_v2(spec: &Value, strict: bool, report: &mut FindingsBuilder) -> Option<v2::Spec> {
    // Nearly every review takes this way, which makes no copy.
    if shape::is_finished(spec, &V2_SPEC)
        && let Ok(spec) = Deserialize::deserialize(spec)
    {
        return Some(spec);
    }
    let spec = serde_path_to_error::deserialize(Value::from(fit(spec, &V2_SPEC, strict, report)?));
    spec.map_err(|error| report.error(format_args!("spec.{}", error.path()), error.inner())).ok()
}

fn fit(spec: &Value, schema: &JSONSchemaProps, strict: bool, report: &mut FindingsBuilder) -> Option<Object> {
    let mut spec = if spec.is_null() { json!({}) } else { spec.clone() };
    Repair { report, strict }.value(&mut spec, schema, &"spec");
    shape::fill(&mut spec, schema);
    if let Value::Object(spec) = spec { Some(spec) } else { None }
}

fn note(object: &Value, report: &mut FindingsBuilder) -> Object {
    gateway::note(object).unwrap_or_else(|_| {
        report.error(annotation(), "is not the JSON object that Postern wrote; restore it or remove it");
        Object::new()
    })
}

pub(super) fn unsupported(fields: &Object, path: impl Fn(&str) -> String, report: &mut FindingsBuilder) {
    for field in v1::UNSUPPORTED.into_iter().filter(|field| fields.get(*field).is_some_and(|value| value != "")) {
        report.error(path(field), format_args!("Postern does not support {field}; remove it, or stay on {KUBE_OVN}"));
    }
}

/// The API server refuses a converted object whose annotations are too large, and with it every list that holds it.
fn annotation_size(object: &Value, report: &mut FindingsBuilder) {
    // Conversion keeps parts of the spec there, which cannot make anything this small that large.
    let mut room = [0; limits::ANNOTATION_BYTES / 64];
    if serde_json::to_writer(&mut room[..], &(&object["spec"], &object["metadata"]["annotations"])).is_ok() {
        return;
    }
    let slim = json!({
        "apiVersion": object["apiVersion"],
        "metadata": {"annotations": object["metadata"]["annotations"]},
        "spec": object["spec"],
    });
    let Ok(other) = gateway::convert(slim, if object["apiVersion"] == V1 { V2 } else { V1 }) else { return };
    let annotations = other["metadata"]["annotations"].as_object().into_iter().flatten();
    let size: usize = annotations.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum();
    if size > limits::ANNOTATION_BYTES {
        let message = "with the fields that conversion keeps there, the annotations would pass 256 KiB; \
                       shorten them, or use kubectl apply --server-side, which stores no copy of the manifest";
        report.error("metadata.annotations", message);
    }
}
