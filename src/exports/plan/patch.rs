//! Merge patches.

use serde_json::Value;

/// A merge patch that makes the object `old` into `new`, where neither nests objects with optional fields.
pub(super) fn replacing(old: &Value, mut new: Value) -> Value {
    if let (Some(old), Some(new)) = (old.as_object(), new.as_object_mut()) {
        for key in old.keys() {
            new.entry(key).or_insert(Value::Null);
        }
    }
    new
}
