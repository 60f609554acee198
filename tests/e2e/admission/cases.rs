//! The table of admission cases. The unit tests run it too, so the module that includes this one supplies `convert`.
#![allow(clippy::unwrap_used, reason = "a table that cannot be read fails the test that asked for it")]

use std::{env, fs, path::PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::convert;

pub const WORLD: &str = include_str!("world.yaml");
pub const VERSIONS: [&str; 3] = ["postern.dev/v2", "postern.dev/v1", "kubeovn.io/v1"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Row {
    name: String,
    name_length: Option<usize>,
    namespace: Option<String>,
    spec: Option<Value>,
    v1: Option<Value>,
    #[serde(rename = "in")]
    versions: Vec<String>,
    errors: Vec<Vec<String>>,
    warnings: Vec<Vec<String>>,
    valid_once_stored: bool,
}

/// A field, and a part of what is said of it.
pub type Expected = (String, String);

/// One manifest, and all that admission says of it.
pub struct Case {
    pub name: String,
    pub manifest: Value,
    pub errors: Vec<Expected>,
    pub warnings: Vec<Expected>,
    /// Whether the controller only warns of its errors.
    #[allow(dead_code, reason = "only the unit tests judge stored gateways")]
    pub valid_once_stored: bool,
}

/// Every row of `cases.yaml`, in each API version that it applies to.
pub fn all() -> Vec<Case> {
    let rows: Vec<Row> = serde_saphyr::from_str(include_str!("cases.yaml")).unwrap();
    let mut cases = Vec::new();
    for row in rows {
        for (short, version) in ["v2", "v1", "kube-ovn"].into_iter().zip(VERSIONS) {
            if !row.versions.is_empty() && !row.versions.iter().any(|listed| listed == short) {
                continue;
            }
            let name = row.name_length.map_or("case".into(), |length| "a".repeat(length));
            let mut manifest = gateway(version, &name, row.spec.as_ref().unwrap_or(&json!({})));
            json_patch::merge(&mut manifest["spec"], row.v1.as_ref().unwrap_or(&json!({})));
            if let Some(namespace) = &row.namespace {
                manifest["metadata"]["namespace"] = namespace.as_str().into();
            }
            let expected = |list: &[Vec<String>]| {
                let field = |entry: &[String]| entry[if short == "v2" { 0 } else { entry.len() - 2 }].clone();
                list.iter().map(|entry| (field(entry), entry[entry.len() - 1].clone())).collect()
            };
            let (errors, warnings) = (expected(&row.errors), expected(&row.warnings));
            let name = format!("{} ({version})", row.name);
            cases.push(Case { name, manifest, errors, warnings, valid_once_stored: row.valid_once_stored });
        }
    }
    cases
}

/// A valid gateway in the namespace `admission`, with a merge patch in v2's layout, as `version` would say it.
pub fn gateway(version: &str, name: &str, patch: &Value) -> Value {
    // With ECMP, v1 needs no annotation.
    let mut spec =
        json!({"external": {"subnet": "external"}, "sources": [{"cidrs": ["10.16.8.0/24"]}], "balancing": "ECMP"});
    json_patch::merge(&mut spec, patch);
    let metadata = json!({"name": name, "namespace": "admission"});
    let manifest = json!({"apiVersion": VERSIONS[0], "kind": "VpcEgressGateway", "metadata": metadata, "spec": spec});
    let mut manifest = convert(manifest, VERSIONS[usize::from(version != VERSIONS[0])]).unwrap();
    if version == VERSIONS[2] {
        manifest["apiVersion"] = version.into();
        manifest["metadata"] = metadata;
    }
    manifest
}

pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(yaml).unwrap()
}

/// kube-ovn's published examples, if `POSTERN_UPSTREAM` is set: the objects that they refer to, and each gateway in
/// both groups with the warning that its flaw deserves.
pub fn examples() -> Option<(Vec<Value>, Vec<Case>)> {
    let folder = PathBuf::from(env::var_os("POSTERN_UPSTREAM")?).join("examples");
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let (mut others, mut cases) = (Vec::new(), Vec::new());
    for path in paths {
        let Some(name) = path.file_stem().unwrap().to_str().unwrap().strip_prefix("kube-ovn-") else { continue };
        for mut manifest in documents(&fs::read_to_string(&path).unwrap()) {
            if manifest["kind"] != "VpcEgressGateway" {
                others.push(manifest);
                continue;
            }
            let flaw = match name {
                "gateway-bfd" => Some(("spec.externalSubnet", "Subnet macvlan does not exist yet")),
                "gateway-static-ips" => Some(("spec.replicas", "can hold")),
                _ => None,
            };
            for version in &VERSIONS[1..] {
                manifest["apiVersion"] = (*version).into();
                let warnings = flaw.map(|(field, reason)| (field.into(), reason.into())).into_iter().collect();
                cases.push(Case {
                    name: format!("{name} ({version})"),
                    manifest: manifest.clone(),
                    errors: vec![],
                    warnings,
                    valid_once_stored: false,
                });
            }
        }
    }
    assert_eq!(cases.iter().filter(|case| !case.warnings.is_empty()).count(), 4, "the two flawed examples are missing");
    Some((others, cases))
}

/// Those of `expected` that no line of `said`, each `field: reason`, bears out.
pub fn missing<'a>(expected: &'a [Expected], said: &[String]) -> Vec<&'a Expected> {
    let bears_out = |line: &String, (field, reason): &Expected| {
        line.strip_prefix(&format!("{field}: ")).is_some_and(|message| message.contains(reason))
    };
    expected.iter().filter(|expected| !said.iter().any(|line| bears_out(line, expected))).collect()
}
