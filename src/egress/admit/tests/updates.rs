use super::*;
use crate::egress::admit::Proposal;

fn update(version: &str, old: &Value, new: &Value) -> Findings {
    let [old, new] = [old, new].map(|patch| cases::gateway(version, "case", patch));
    review(&new, Some(&old), &lab(), &Config::default())
}

fn cidrs(list: &[&str]) -> Value {
    json!({"sources": [{"cidrs": list}]})
}

#[test]
fn an_old_error_only_warns_even_after_it_moves() {
    let findings = update(V2, &cidrs(&["bad"]), &cidrs(&["10.16.8.0/24", "bad"]));
    assert_said(findings.errors(), &[]);
    assert_said(findings.warnings(), &[("spec.sources[0].cidrs[1]", "already so before this change")]);
}

#[test]
fn a_new_error_is_refused_beside_or_in_place_of_an_old_one() {
    assert_said(
        update(V1, &cidrs(&["bad"]), &cidrs(&["worse"])).errors(),
        &[("spec.policies[0].ipBlocks[0]", "worse")],
    );
    assert_said(update(V2, &cidrs(&["bad"]), &cidrs(&["bad", "bad"])).errors(), &[("spec.sources[0].cidrs[1]", "bad")]);
}

#[test]
fn vpc_and_prefix_are_immutable_only_in_our_group() {
    let changed = json!({"vpc": "other", "workload": {"prefix": "a-"}});
    assert_said(
        update(V1, &json!({}), &changed).errors(),
        &[("spec.vpc", r#"cannot change from "ovn-cluster" to "other""#), ("spec.prefix", "cannot change")],
    );
    assert_said(update(KUBE_OVN, &json!({}), &changed).errors(), &[]);
    assert_said(update(V2, &json!({}), &json!({"vpc": "ovn-cluster"})).iter(), &[]);
}

#[test]
fn nothing_blocks_or_alters_the_removal_of_a_finalizer() {
    let broken = gateway(&json!({"replicas": 99, "sources": [{}]}));
    let mut old = broken.clone();
    old["metadata"]["finalizers"] = json!(["example.com/hold"]);
    assert_said(review(&broken, Some(&old), &lab(), &Config::default()).errors(), &[]);

    let mut defaulted = broken.clone();
    defaults(&mut defaulted, Some(&old), &lab(), &Config::default());
    assert_eq!(defaulted, broken);

    old["metadata"]["deletionTimestamp"] = json!("2020-01-01T00:00:00Z");
    assert_said(review(&gateway(&json!({"vpc": "?"})), Some(&old), &lab(), &Config::default()).iter(), &[]);
}

/// The namespace selectors that defaulting leaves, with `old` stored.
fn defaulted_namespaces(mut new: Value, old: Option<&Value>) -> (Vec<Value>, Value) {
    defaults(&mut new, old, &lab(), &Config::default());
    let sources = new["spec"]["sources"].as_array().unwrap();
    (sources.iter().map(|source| source["pods"]["namespaceSelector"].clone()).collect(), new)
}

#[test]
fn a_new_source_means_its_own_namespace_and_a_stored_one_keeps_meaning_all() {
    let source = |app| json!({"pods": {"podSelector": {"matchLabels": {"app": app}}}});
    let own = json!({"matchLabels": {"kubernetes.io/metadata.name": "admission"}});
    let stored = gateway(&json!({"sources": [source("a")]}));
    assert_eq!(defaulted_namespaces(stored.clone(), None).0, std::slice::from_ref(&own));
    let edited = gateway(&json!({"sources": [source("b"), source("a")]}));
    assert_eq!(defaulted_namespaces(edited, Some(&stored)).0, [own, json!({})]);

    let (selectors, migrated) = defaulted_namespaces(stored.clone(), Some(&stored));
    assert_eq!(selectors, [json!({})]);
    assert!(
        !Proposal::new(&migrated, Some(&stored)).changes_spec(),
        "the controller would need an administrator's rights"
    );

    let applied_again = defaulted_namespaces(stored, Some(&migrated)).1;
    let findings = review(&applied_again, Some(&migrated), &lab(), &Config::default());
    let about_it = findings.warnings().filter(|it| it.field.ends_with("namespaceSelector"));
    assert_said(about_it, &[("spec.sources[0].pods.namespaceSelector", "write namespaceSelector: {} to keep them")]);
}
