use proptest::{collection::vec, prelude::*};

use super::*;

fn to(version: &str, manifest: &Value) -> Value {
    convert(manifest.clone(), version).unwrap()
}

/// A v1 gateway as the API server holds it, with what only v1 can say.
fn v1_gateway() -> impl Strategy<Value = Value> {
    (fixtures::gateway(), any::<[bool; 3]>()).prop_map(|(gateway, [bare, empty_lists, unsupported])| {
        let mut gateway = to(V1, &gateway);
        if bare {
            gateway["metadata"].as_object_mut().unwrap().remove("annotations");
        }
        for list in ["selectors", "policies"].into_iter().filter(|_| empty_lists) {
            gateway["spec"].as_object_mut().unwrap().entry(list).or_insert(json!([]));
        }
        if unsupported {
            json_patch::merge(
                &mut gateway["spec"],
                &json!({"bgpConf": "a", "evpnConf": "b", "observability": {"logs": true}}),
            );
        }
        gateway
    })
}

fn sources() -> impl Strategy<Value = Value> {
    vec(fixtures::source(), 1..5).prop_map(|sources| {
        let mut gateway = gateway(&json!({"sources": sources}));
        defaults(&mut gateway, None, &Cluster::default(), &Config::default());
        gateway
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn v2_survives_a_round_trip_with_its_status(mut gateway in fixtures::gateway()) {
        gateway["status"] = json!({"ready": true, "served": true, "members": [{"pod": "a", "bfd": "Up"}]});
        prop_assert_eq!(to(V2, &to(V1, &gateway)), gateway);
    }

    #[test]
    fn v1_survives_a_round_trip(gateway in v1_gateway()) {
        prop_assert_eq!(to(V1, &to(V2, &gateway)), gateway);
    }

    #[test]
    fn an_edit_through_v1_wins_and_keeps_what_only_v2_says(gateway in fixtures::gateway(), donor in sources()) {
        let (mut edited, donor) = (to(V1, &gateway), to(V1, &donor));
        for field in ["selectors", "policies", "externalIPs", "replicas"] {
            json_patch::merge(&mut edited["spec"], &json!({field: donor["spec"][field]}));
        }
        let stored = to(V2, &edited);
        prop_assert_eq!(&to(V1, &stored)["spec"], &edited["spec"]);
        for field in ["destinations", "precedence", "balancing", "whenUnavailable"] {
            prop_assert_eq!(&stored["spec"][field], &gateway["spec"][field]);
        }
    }

    #[test]
    fn an_edit_through_v2_wins_and_keeps_what_only_v1_says(gateway in v1_gateway(), donor in fixtures::gateway()) {
        let mut edited = to(V2, &gateway);
        edited["spec"] = donor["spec"].clone();
        let shown = to(V1, &edited);
        prop_assert_eq!(&to(V2, &shown)["spec"], &donor["spec"]);
        prop_assert_eq!(&shown["spec"]["observability"]["logs"], &gateway["spec"]["observability"]["logs"]);
    }
}

#[test]
fn each_versions_defaults_are_written_out_for_the_other() {
    let manifest = |version, spec| json!({"apiVersion": version, "metadata": {}, "spec": spec});
    let up = to(V2, &manifest(V1, json!({"policies": [{"subnets": ["a"]}], "selectors": [{}]})));
    assert_eq!(
        up["spec"]["sources"],
        json!([{"pods": {"namespaceSelector": {}}, "snat": true}, {"subnets": ["a"], "snat": false}])
    );
    assert_eq!((&up["spec"]["balancing"], &up["metadata"]), (&json!("ECMP"), &json!({})));

    let down = to(V1, &manifest(V2, json!({"sources": [{"cidrs": ["10.0.0.0/8"]}]})));
    assert_eq!(down["spec"], json!({"policies": [{"ipBlocks": ["10.0.0.0/8"], "snat": true}]}));
    assert_eq!(down["metadata"]["annotations"], json!({CONVERSION: r#"{"balancing":"PerSource"}"#}));
}

#[test]
fn the_annotation_cannot_set_a_field_that_v1_has() {
    let mut manifest = cases::gateway(V1, "case", &json!({}));
    let plain = to(V2, &manifest);
    let note = json!({"workload": {"image": "a"}, "sources": [{"pods": {}}], "order": [{"pods": {}}]});
    for note in [note.to_string(), "not JSON".into()] {
        manifest["metadata"]["annotations"] = json!({CONVERSION: note});
        assert_eq!(to(V2, &manifest), plain);
    }
}

#[test]
fn an_exception_follows_its_source_through_v1_and_an_edit_that_would_lose_it_is_refused() {
    let except = json!([{"podSelector": {"matchLabels": {"app": "dns"}}}]);
    let sources = json!([{"cidrs": ["10.16.8.0/24"], "except": except}, {"cidrs": ["10.16.9.0/24"]}]);
    let old = to(V1, &gateway(&json!({"sources": sources})));
    let mut edited = old.clone();
    edited["spec"]["policies"].as_array_mut().unwrap().reverse();
    let stored = &to(V2, &edited)["spec"]["sources"];
    assert_eq!((&stored[0]["except"], &stored[1]["except"]), (&Value::Null, &except));

    edited["spec"]["policies"][1]["ipBlocks"][0] = json!("10.16.0.0/20");
    let findings = review(&edited, Some(&old), &lab(), &Config::default());
    assert_said(findings.errors(), &[("metadata.annotations[postern.dev/conversion]", "holds the except list")]);
}

#[test]
fn an_unknown_version_is_named() {
    let error = convert(gateway(&json!({})), "postern.dev/v3").unwrap_err();
    assert!(error.to_string().starts_with(r#""postern.dev/v3" is not a version"#), "{error}");
}
