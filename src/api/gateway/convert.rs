//! Conversion between v1 and v2. It never validates and needs no cache. Both versions have the same status.

use serde_json::{Value, json};

use super::{
    CONVERSION, V1, V2,
    v1::{self, Object},
};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a version of VpcEgressGateway; the versions are {V1} and {V2}")]
pub struct UnknownVersion(String);

/// Returns a gateway as `api_version`, which may be the version that it has.
pub fn convert(mut gateway: Value, api_version: &str) -> Result<Value, UnknownVersion> {
    let translate: fn(Object, Object) -> (Object, Object) =
        match (gateway["apiVersion"].as_str().unwrap_or_default(), api_version) {
            (V1, V1) | (V2, V2) => return Ok(gateway),
            (V1, V2) => up,
            (V2, V1) => down,
            (V1 | V2, unknown) | (unknown, _) => return Err(UnknownVersion(unknown.into())),
        };
    gateway["apiVersion"] = api_version.into();
    // One object with a damaged note must not fail every list that holds it.
    let note = note(&gateway).unwrap_or_default();
    if let Some(Value::Object(spec)) = gateway.get_mut("spec") {
        let left;
        (*spec, left) = translate(std::mem::take(spec), note);
        set_note(&mut gateway, left);
    }
    Ok(gateway)
}

pub const NAMESPACE_SELECTOR: &str = "namespaceSelector";
/// In a note: which of v1's selectors have `namespaceSelector: {}` written out.
const WRITTEN_OUT: &str = "emptyNamespaceSelectors";

/// The `pods` of each source in a v2 spec.
pub fn pod_sources(v2: &mut Object) -> impl Iterator<Item = &mut Object> {
    let sources = v2.get_mut("sources").and_then(Value::as_array_mut).into_iter().flatten();
    sources.filter_map(|source| source.get_mut("pods")?.as_object_mut())
}

fn selectors(v1: &mut Object) -> impl Iterator<Item = &mut Object> {
    v1.get_mut("selectors").and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

/// Returns whether there was one.
fn remove_empty_selector(pods: &mut Object) -> bool {
    pods.get(NAMESPACE_SELECTOR) == Some(&json!({})) && pods.remove(NAMESPACE_SELECTOR).is_some()
}

/// Every namespace is no selector in v1, and an empty one in v2, where defaulting would narrow an absent one.
pub fn up(mut v1: Object, note: Object) -> (Object, Object) {
    let written: Vec<usize> =
        selectors(&mut v1).enumerate().filter_map(|(at, pods)| remove_empty_selector(pods).then_some(at)).collect();
    let (mut v2, mut left) = v1::up(v1, note);
    for pods in pod_sources(&mut v2) {
        pods.entry(NAMESPACE_SELECTOR).or_insert_with(|| json!({}));
    }
    left.extend((!written.is_empty()).then(|| (WRITTEN_OUT.into(), written.into())));
    (v2, left)
}

fn down(mut v2: Object, mut note: Object) -> (Object, Object) {
    for pods in pod_sources(&mut v2) {
        remove_empty_selector(pods);
    }
    let written: Vec<usize> =
        note.remove(WRITTEN_OUT).and_then(|it| serde_json::from_value(it).ok()).unwrap_or_default();
    let (mut v1, left) = v1::down(v2, note);
    for (_, pods) in selectors(&mut v1).enumerate().filter(|(at, _)| written.contains(at)) {
        pods.entry(NAMESPACE_SELECTOR).or_insert_with(|| json!({}));
    }
    (v1, left)
}

/// What a gateway's conversion annotation holds. Empty if it has none.
pub fn note(gateway: &Value) -> Result<Object, serde_json::Error> {
    gateway["metadata"]["annotations"][CONVERSION].as_str().map_or_else(|| Ok(Object::new()), serde_json::from_str)
}

fn set_note(gateway: &mut Value, note: Object) {
    let Some(Value::Object(metadata)) = gateway.get_mut("metadata") else { return };
    let mut annotations = match metadata.remove("annotations") {
        Some(Value::Object(annotations)) => annotations,
        _ => Object::new(),
    };
    annotations.remove(CONVERSION);
    if !note.is_empty() {
        annotations.insert(CONVERSION.into(), Value::from(note).to_string().into());
    }
    if !annotations.is_empty() {
        metadata.insert("annotations".into(), annotations.into());
    }
}
