//! One object's part of a plan.

use serde::Serialize;
use serde_json::Value;

use super::change::Change;
use crate::api::{Key, Kind};

/// What would happen for one object.
#[derive(Serialize)]
pub struct Section {
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    /// What it would wait for.
    pub obstacles: Vec<String>,
    pub changes: Vec<Change>,
    /// The Kubernetes objects that it would have, whole.
    pub objects: Vec<Value>,
    /// The OVN rows that it would have, whole.
    pub rows: Value,
}

impl Section {
    pub fn new(kind: Kind, key: &Key) -> Self {
        let Key { namespace, name } = key.clone();
        let (obstacles, changes, objects) = Default::default();
        Self { kind: kind.name, namespace, name, obstacles, changes, objects, rows: Value::Null }
    }
}
