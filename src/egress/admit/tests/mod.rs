//! The table in `tests/e2e/admission` holds one case for each rule. These add what a table cannot say.

mod approval;
mod bgp;
mod conversion;
mod destinations;
mod egress_pools;
mod neighbours;
mod parsing;
mod subnets;
mod updates;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    Config, defaults,
    fixtures::{
        self, add,
        cases::{self, Case, VERSIONS},
        lab, seeded, world,
    },
    review, stored,
};
use crate::{
    api::{
        Cluster, Finding, Findings, Key,
        gateway::{CONVERSION, KUBE_OVN, V1, V2, convert, status::Approval},
    },
    egress::spec::Spec,
};

fn gateway(patch: &Value) -> Value {
    cases::gateway(V2, "case", patch)
}

fn create(manifest: &Value, cluster: &Cluster) -> Findings {
    review(manifest, None, cluster, &Config::default())
}

fn validate_stored(manifest: &Value, cluster: &Cluster) -> (Option<Spec>, Findings) {
    stored(&serde_json::from_value(manifest.clone()).unwrap(), Approval::Administrator, cluster, &Config::default())
}

fn lines<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<String> {
    findings.map(ToString::to_string).collect()
}

/// Asserts that the findings are exactly those expected, each a field and a part of the reason.
#[track_caller]
fn assert_said<'a>(findings: impl Iterator<Item = &'a Finding>, expected: &[(&str, &str)]) {
    let said = lines(findings);
    let expected: Vec<_> = expected.iter().map(|(field, reason)| ((*field).into(), (*reason).into())).collect();
    assert!(said.len() == expected.len() && cases::missing(&expected, &said).is_empty(), "{said:#?}");
}

#[test]
fn every_case_of_the_table_gets_exactly_its_findings() {
    let (cluster, mut failures) = (world(), Vec::new());
    for Case { name, mut manifest, errors, warnings, .. } in cases::all() {
        let as_written = create(&manifest, &cluster);
        defaults(&mut manifest, None, &cluster, &Config::default());
        let findings = create(&manifest, &cluster);
        assert_eq!(findings, as_written, "{name}: defaults changed the verdict");
        for (expected, said) in [(errors, lines(findings.errors())), (warnings, lines(findings.warnings()))] {
            if said.len() != expected.len() || !cases::missing(&expected, &said).is_empty() {
                failures.push(format!("{name}: wanted {expected:#?}, got {said:#?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn each_carried_family_that_the_bfd_port_lacks_is_warned_of() {
    let (v4, v6) = ("10.255.255.255", "fd00:ff::1");
    let both = json!({"subnets": ["ovn-default"]});
    for (port, source, enabled, lacking) in [
        (v4, &both, true, Some("has no IPv6 address")),
        (v6, &both, true, Some("has no IPv4 address")),
        (v4, &json!({"pods": {}}), true, Some("has no IPv6 address")),
        (v4, &json!({"cidrs": ["10.16.8.0/24"]}), true, None),
        (v4, &both, false, None),
        ("10.255.255.255,fd00:ff::1", &both, true, None),
    ] {
        let mut cluster = lab();
        let status = json!({"defaultLogicalSwitch": "ovn-default", "bfdPort": {"name": "bfd", "ip": port}});
        cluster.vpcs.insert(Key::global("ovn-cluster"), serde_json::from_value(json!({"status": status})).unwrap());
        let findings = create(&gateway(&json!({"sources": [source], "bfd": {"enabled": enabled}})), &cluster);
        assert_said(findings.warnings(), lacking.map(|reason| ("spec.bfd.enabled", reason)).as_slice());
    }
}

#[test]
fn what_keeps_pods_from_serving_in_posterns_own_namespace_is_warned_of() {
    for (namespace, reason) in [
        ("admission-baseline", "namespace admission-baseline enforces the Pod Security level baseline"),
        ("admission-closed", "NetworkPolicy admission-closed/deny-all restricts the egress"),
    ] {
        let config = Config { namespace: namespace.into(), ..Config::default() };
        assert_said(
            review(&gateway(&json!({})), None, &world(), &config).warnings(),
            &[("metadata.namespace", reason)],
        );
    }
}

#[test]
fn the_controller_finds_the_errors_that_the_webhook_finds() {
    let cluster = world();
    let decodable =
        |case: &Case| serde_json::from_value::<crate::api::gateway::v2::Gateway>(case.manifest.clone()).is_ok();
    for case in cases::all().iter().filter(|case| case.manifest["apiVersion"] == V2 && decodable(case)) {
        let (spec, findings) = validate_stored(&case.manifest, &cluster);
        let found = if case.valid_once_stored { lines(findings.warnings()) } else { lines(findings.errors()) };
        assert_eq!(found, lines(create(&case.manifest, &cluster).errors()), "{}", case.name);
        assert_eq!(spec.is_some(), case.errors.is_empty() || case.valid_once_stored, "{}", case.name);
    }
}

#[test]
fn kube_ovns_examples_are_admitted_and_the_flawed_ones_warned_of() {
    let Some((others, examples)) = cases::examples() else { return eprintln!("skipped: POSTERN_UPSTREAM is not set") };
    let mut cluster = lab();
    add(&mut cluster, others);
    for Case { name, manifest, warnings, .. } in examples {
        let findings = create(&manifest, &cluster);
        let said = lines(findings.warnings());
        assert!(!findings.has_errors() && cases::missing(&warnings, &said).is_empty(), "{name}: {findings:#?}");
    }
}

#[test]
fn a_table_that_is_not_whole_proves_nothing_missing() {
    assert_said(create(&gateway(&json!({"external": {"ipPool": "a"}})), &Cluster::default()).iter(), &[]);
}

#[test]
fn pinned_replicas_are_warned_of_with_no_list_of_nodes() {
    let pinned =
        json!({"replicas": 2, "workload": {"nodeSelector": [{"matchLabels": {"kubernetes.io/hostname": "a"}}]}});
    assert_said(
        create(&gateway(&pinned), &Cluster::default()).iter(),
        &[("spec.replicas", "only 1 node can hold one")],
    );
}

#[test]
fn a_tainted_node_holds_only_replicas_that_tolerate_it() {
    let mut cluster = lab();
    let taints = json!([{"key": "edge", "value": "yes", "effect": "NoSchedule"}]);
    add(
        &mut cluster,
        [json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "edge"}, "spec": {"taints": taints}})],
    );
    let tolerating = |value| json!({"replicas": 4, "workload": {"tolerations": [{"key": "edge", "value": value}]}});
    assert_said(
        create(&gateway(&tolerating("no")), &cluster).iter(),
        &[("spec.replicas", "only 3 nodes can hold one")],
    );
    assert_said(create(&gateway(&tolerating("yes")), &cluster).iter(), &[]);
}

#[test]
fn an_unknown_field_is_a_mistake_only_in_our_group() {
    let with_typo = |version| {
        let mut manifest = cases::gateway(version, "case", &json!({}));
        manifest["spec"]["replica"] = json!(2);
        create(&manifest, &lab())
    };
    assert_said(with_typo(V1).errors(), &[("spec.replica", "unknown field; did you mean replicas?")]);
    assert_said(with_typo(KUBE_OVN).iter(), &[]);
}

#[test]
fn lists_are_bounded() {
    let cidrs = |count: u32| (0..count).map(|n| std::net::Ipv4Addr::from(0x0a00_0000 + 2 * n)).collect::<Vec<_>>();
    let validate = |patch: Value| create(&gateway(&patch), &lab());
    assert_said(
        validate(json!({"sources": [{"cidrs": cidrs(4000), "snat": false}, {"cidrs": cidrs(16_000)}]})).iter(),
        &[],
    );
    assert_said(
        validate(json!({"sources": [{"cidrs": cidrs(4000), "subnets": ["ovn-default"], "snat": false}]})).errors(),
        &[("spec.sources", "4001 subnets and CIDRs with snat: false are more than the 4000")],
    );
    assert_said(
        validate(json!({"sources": [{"cidrs": cidrs(20_001)}]})).errors(),
        &[("spec.sources", "than the 20000")],
    );
    assert_said(
        validate(json!({"sources": vec![json!({"pods": {}}); 1001]})).errors(),
        &[("spec.sources", "than the 1000")],
    );
    assert_said(
        validate(json!({"destinations": {"exclude": cidrs(1001)}})).errors(),
        &[("spec.destinations.exclude", "than the 1000")],
    );
}

#[test]
fn annotations_must_leave_room_for_conversion() {
    let mut manifest = gateway(&json!({"precedence": 1}));
    manifest["metadata"]["annotations"] = json!({"a": "x".repeat((256 << 10) - 10)});
    assert_said(create(&manifest, &lab()).errors(), &[("metadata.annotations", "would pass 256 KiB")]);
}

#[test]
fn the_conversion_annotation_is_held_to_every_rule() {
    let field = format!("metadata.annotations[{CONVERSION}]");
    let with_note = |version, note: &str| {
        let mut manifest = cases::gateway(version, "case", &json!({"sources": [{"pods": {}}]}));
        manifest["metadata"]["annotations"] = json!({CONVERSION: note});
        manifest
    };
    for (version, note, reason) in [
        (V1, "{", "is not the JSON object that Postern wrote"),
        (V1, r#"{"balancing": "Random"}"#, "spec.balancing of v2: must be one of PerSource, ECMP"),
        (V1, r#"{"order": [{"snat": false}]}"#, "pods are always translated"),
        (V2, r#"{"evpnConf": "a"}"#, "does not support evpnConf"),
    ] {
        assert_said(create(&with_note(version, note), &lab()).errors(), &[(&field, reason)]);
    }
    assert_said(validate_stored(&with_note(V2, r#"{"evpnConf": "a"}"#), &lab()).1.errors(), &[(&field, "evpnConf")]);
    assert_said(create(&with_note(KUBE_OVN, "{"), &lab()).iter(), &[]);
}

#[test]
fn defaults_name_the_vpc_and_its_subnet_and_keep_zero_replicas() {
    let defaulted = |version| {
        let mut manifest = cases::gateway(version, "case", &json!({"replicas": 0}));
        manifest["spec"]["future"] = json!({"a": 1});
        let before = manifest["spec"].clone();
        defaults(&mut manifest, None, &lab(), &Config::default());
        assert_eq!((&manifest["spec"]["replicas"], &manifest["spec"]["future"]), (&json!(0), &json!({"a": 1})));
        assert_eq!(manifest["spec"]["vpc"], "ovn-cluster");
        (json_patch::diff(&before, &manifest["spec"]).len(), manifest["spec"].take())
    };
    assert_eq!(defaulted(V2).1["internal"]["subnet"], "ovn-default");
    assert_eq!(defaulted(V1).1["internalSubnet"], "ovn-default");
    assert_eq!(defaulted(KUBE_OVN).0, 1, "kube-ovn's gateways get nothing but the VPC");
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_generated_gateway_is_accepted_in_both_versions_and_by_the_controller(manifest in fixtures::manifest()) {
        let cluster = lab();
        for version in &VERSIONS[..2] {
            let findings = create(&convert(manifest.clone(), version).unwrap(), &cluster);
            prop_assert!(!findings.has_errors(), "{findings:#?}");
        }
        // The one default that a stored gateway does not share.
        let mut defaulted = manifest;
        super::namespace_selectors::fill(&mut defaulted["spec"], None, "admission");
        let spec = validate_stored(&defaulted, &cluster).0;
        defaults(&mut defaulted, None, &cluster, &Config::default());
        prop_assert!(spec.is_some());
        prop_assert_eq!(validate_stored(&defaulted, &cluster).0, spec, "the schema's defaults differ from the rules'");
    }

    #[test]
    fn defaulting_twice_changes_nothing(mut manifest in prop_oneof![fixtures::manifest(), fixtures::damaged()]) {
        let cluster = lab();
        defaults(&mut manifest, None, &cluster, &Config::default());
        let once = manifest.clone();
        defaults(&mut manifest, None, &cluster, &Config::default());
        prop_assert_eq!(manifest, once);
    }
}
