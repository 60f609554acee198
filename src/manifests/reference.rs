//! The API reference, written from the schemas that the CRD serves.

use std::fmt::Write;

use serde_json::Value;

use crate::api::gateway::schema;

const OPENING: &str = "\
# API reference

<!-- Generated from src/api/gateway. To rewrite: UPDATE_GENERATED=1 cargo test --test generated -->

The kind is `VpcEgressGateway`, namespaced, with the short name `pveg`. `postern.dev/v2` is stored, and
`postern.dev/v1` has kube-ovn's layout. [admission.md](admission.md) has the rules that a schema cannot state.
";

/// Kubernetes' own types, whose fields its own reference describes.
const CLOSED: [&str; 6] =
    ["namespaceSelector", "podSelector", "matchExpressions", "matchFields", "tolerations", "resources"];

/// The text of `docs/api.md`.
pub fn reference() -> anyhow::Result<String> {
    let [v2, v1] = [&schema::V2_SPEC, &schema::V1_SPEC].map(|spec| serde_json::to_value(schema::gateway(spec)));
    let (v2, v1) = (v2?, v1?);
    let mut page = OPENING.to_owned();
    for (title, root, field) in [("v2 spec", &v2, "spec"), ("v1 spec", &v1, "spec"), ("Status", &v2, "status")] {
        write!(page, "\n## {title}\n\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n")?;
        rows(&mut page, "", &root["properties"][field])?;
    }
    let pool = serde_json::to_value(schema::egress_pool())?;
    page += "\n## EgressPool\n\nIt is of `postern.dev/v2`, and has no namespace. See [tenants.md](tenants.md).\n";
    page += "\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n";
    rows(&mut page, "", &pool)?;
    Ok(page)
}

fn rows(page: &mut String, prefix: &str, object: &Value) -> std::fmt::Result {
    for (name, field) in object["properties"].as_object().into_iter().flatten() {
        let required = object["required"].as_array().is_some_and(|required| required.iter().any(|entry| entry == name));
        let default = match &field["default"] {
            Value::Null if required => "required".into(),
            Value::Null | Value::Object(_) => String::new(),
            value => format!("`{value}`").replace('"', ""),
        };
        let meaning = field["description"].as_str().unwrap_or_default().replace('\n', " ").replace('<', "\\<");
        writeln!(page, "| `{prefix}{name}` | {} | {default} | {meaning} |", kind(field))?;
        if !CLOSED.contains(&name.as_str()) {
            rows(page, &format!("{prefix}{name}."), field)?;
            rows(page, &format!("{prefix}{name}[]."), &field["items"])?;
        }
    }
    Ok(())
}

fn kind(field: &Value) -> String {
    match (field["enum"].as_array(), field["type"].as_str()) {
        (Some(choices), _) => {
            choices.iter().filter_map(Value::as_str).map(|choice| format!("`{choice}`")).collect::<Vec<_>>().join(", ")
        }
        (_, Some("array")) => format!("list of {}s", kind(&field["items"])),
        (_, Some(kind)) => kind.into(),
        (_, None) => "integer or string".into(),
    }
}
