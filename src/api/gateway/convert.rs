//! Conversion between v1 and v2. It never validates and needs no cache. Both versions have the same status.

use serde_json::Value;

use super::{
    CONVERSION, V1, V2,
    v1::{self, Object},
};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a version of VpcEgressGateway; the versions are {V1} and {V2}")]
pub struct UnknownVersion(String);

/// Returns a gateway as `api_version`, which may be the version that it has.
pub fn convert(mut gateway: Value, api_version: &str) -> Result<Value, UnknownVersion> {
    let translate = match (gateway["apiVersion"].as_str().unwrap_or_default(), api_version) {
        (V1, V1) | (V2, V2) => return Ok(gateway),
        (V1, V2) => v1::up,
        (V2, V1) => v1::down,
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
