use super::*;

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
