//! Whether a stored object still holds what we applied, so that a restart or an idle hour writes nothing.

use serde_json::Value;

use crate::{api::Meta, egress::admit::syntax::quantity};

/// The API server rounds a resource up to thousandths. This is one, in the billionths of [`quantity`].
const ROUNDING: u128 = 1_000_000;

/// Fields that we never set, such as the API server's defaults, make no difference.
pub fn is_applied(wanted: &Value, metadata: &Meta, spec: &Value) -> bool {
    let mut labels = wanted["metadata"]["labels"].as_object().into_iter().flatten();
    labels.all(|(name, value)| metadata.labels.get(name) == value.as_str()) && holds(spec, &wanted["spec"], false)
}

fn holds(present: &Value, wanted: &Value, quantities: bool) -> bool {
    match (present, wanted) {
        (_, Value::Object(fields)) => {
            fields.iter().all(|(name, value)| holds(&present[name], value, quantities || name == "resources"))
        }
        (Value::Array(present), Value::Array(wanted)) => {
            // Lists of plain values are ours whole. Others may gain entries, such as an injected sidecar.
            let same_length = present.len() == wanted.len() || wanted.iter().all(Value::is_object);
            same_length && wanted.iter().all(|wanted| present.iter().any(|present| holds(present, wanted, quantities)))
        }
        // The API server leaves empty values out.
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        (Value::Null, Value::String(wanted)) => wanted.is_empty(),
        // It also rewrites quantities: 0.5 comes back as 500m.
        (Value::String(present), Value::String(wanted)) if quantities && present != wanted => {
            quantity(present).zip(quantity(wanted)).is_some_and(|(a, b)| a.abs_diff(b) < ROUNDING)
        }
        _ => present == wanted,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn defaults_additions_and_rewritten_quantities_are_no_drift() {
        let wanted = json!({"list": [{"key": "", "resources": {"cpu": "0.5", "memory": "1024Mi"}}], "empty": {}});
        let present = json!({"list": [{"name": "sidecar"}, {"resources": {"cpu": "500m", "memory": "1Gi"}}], "x": 1});
        assert!(holds(&present, &wanted, false));
        assert!(holds(&json!("2m"), &json!("1100u"), true) && !holds(&json!("2m"), &json!("1m"), true));
    }

    #[test]
    fn an_edited_value_argument_or_quantity_is_drift() {
        let wanted = json!({"replicas": 2, "command": ["postern", "agent"], "resources": {"cpu": "1"}});
        for (field, value) in [
            ("replicas", json!(0)),
            ("command", json!(["postern", "agent", "init"])),
            ("resources", json!({"cpu": "1m"})),
            ("resources", Value::Null),
        ] {
            let mut present = wanted.clone();
            present[field] = value;
            assert!(!holds(&present, &wanted, false), "{present}");
        }
    }
}
