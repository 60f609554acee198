//! Imports point one way.

#![allow(clippy::unwrap_used, reason = "helpers fail the test that calls them")]

mod graph;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

type Graph = BTreeMap<String, BTreeSet<String>>;

/// Each folder may import from those on earlier lines, and from no other on its own.
const POSTERN: &[&str] = &[
    "api",
    "ovn",
    "input",
    "webhook",
    "runtime",
    "egress cloud_routes networks gateway_node exports",
    "manifests",
    "cli",
];
const EGRESS: &[&str] =
    &["names problem", "spec", "admit", "resolve", "index", "assign", "render", "reconcile", "explain flows", "module"];
const AGENT: &[&str] =
    &["family name_pattern ports", "buckets flows settings", "protocol", "report", "dataplane", "linux"];

fn imports(package: &str) -> Graph {
    graph::imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join(package).join("src"))
}

/// The imports between the folders below `prefix` that go against `layers`.
fn against(graph: &Graph, prefix: &str, layers: &[&str]) -> Vec<String> {
    let folder =
        |file: &str| Some(file.strip_prefix(prefix)?.split("::").next()?.to_owned()).filter(|it| !it.is_empty());
    let layer = |folder: &str| layers.iter().position(|line| line.split(' ').any(|it| it == folder));
    let is_wrong =
        |from: String, to: String| from != to && layer(&from).zip(layer(&to)).is_none_or(|(from, to)| to >= from);
    let edges = graph.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
    let wrong = edges.filter(|(from, to)| folder(from).zip(folder(to)).is_some_and(|(from, to)| is_wrong(from, to)));
    wrong.map(|(from, to)| format!("{from} imports {to}")).collect()
}

/// The imports that are part of a cycle.
fn cycles(graph: &Graph) -> Vec<String> {
    let reaches = |first: &String, goal: &String| {
        let (mut seen, mut open) = (BTreeSet::from([first]), vec![first]);
        while let Some(file) = open.pop() {
            open.extend(graph[file].iter().filter(|it| seen.insert(it)));
        }
        seen.contains(goal)
    };
    let edges = graph.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to)));
    edges.filter(|(from, to)| reaches(to, from)).map(|(from, to)| format!("{from} imports {to}")).collect()
}

#[test]
fn folders_import_only_from_earlier_layers() {
    let postern = imports(".");
    let wrong = [
        against(&postern, "", POSTERN),
        against(&postern, "egress::", EGRESS),
        against(&imports("crates/agent"), "", AGENT),
    ];
    assert_eq!(wrong.concat(), [""; 0]);
}

#[test]
fn no_files_import_each_other() {
    let found =
        [".", "crates/agent", "crates/ovsdb", "webhook-certs"].map(|package| cycles(&imports(package))).concat();
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_cycle_is_found_through_a_re_export_and_in_a_macro() {
    let source = tempfile::tempdir().unwrap();
    fs::create_dir(source.path().join("low")).unwrap();
    for (name, text) in [
        ("lib.rs", "mod low; mod high;"),
        ("low/mod.rs", "mod inner; pub use inner::Low;"),
        ("low/inner.rs", "pub struct Low; fn f() { dbg!(crate::high::High); }"),
        ("high.rs", "use crate::low::Low; pub struct High(Low);"),
    ] {
        fs::write(source.path().join(name), text).unwrap();
    }
    let graph = graph::imports(source.path());
    assert_eq!(cycles(&graph), ["high imports low::inner", "low::inner imports high"]);
    assert_eq!(against(&graph, "", &["low", "high"]), ["low::inner imports high"]);
}
