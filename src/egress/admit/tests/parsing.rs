use super::*;
use crate::{
    api::{Key, crd, gateway::schema::V2_SPEC, net::Family},
    egress::{
        admit::{
            report::FindingsBuilder,
            shape::{self, Repair},
            syntax,
        },
        spec::{Addresses, Bfd},
    },
};

fn parse(patch: &Value) -> Spec {
    let (spec, findings) = validate_stored(&gateway(patch), &lab());
    spec.unwrap_or_else(|| panic!("{findings:#?}"))
}

#[test]
fn omitted_fields_get_their_defaults() {
    let spec = parse(&json!({"bfd": {"enabled": true}}));
    assert_eq!((spec.vpc.as_str(), spec.internal.subnet.as_str(), spec.replicas), ("ovn-cluster", "ovn-default", 1));
    assert_eq!(spec.bfd, Some(Bfd { min_rx: 1000, min_tx: 1000, multiplier: 3 }));
    assert_eq!(spec.destinations.networks(), Family::ALL.map(Family::everything));
    assert!(spec.untranslated.is_empty() && spec.workload.resources.is_none());
}

#[test]
fn single_addresses_are_paired_after_the_written_pairs() {
    let ips = ["2001:db8:1::a", "2001:DB8:1::B, 198.51.100.11", "198.51.100.10", "198.51.100.12"];
    let pods = [&["198.51.100.11", "2001:db8:1::b"][..], &["198.51.100.10", "2001:db8:1::a"], &["198.51.100.12"]];
    let pods = pods.map(|pod| pod.iter().map(|address| address.parse().unwrap()).collect());
    assert_eq!(parse(&json!({"external": {"ips": ips}})).external.addresses, Addresses::Static(pods.into()));
}

#[test]
fn sources_are_merged_and_lose_their_host_bits() {
    let spec = parse(&json!({"sources": [{"cidrs": ["10.16.8.7/24"]}, {"cidrs": ["10.16.9.0/24"], "snat": false}]}));
    assert_eq!(spec.ranges.cidrs.networks(), ["10.16.8.0/23".parse().unwrap()]);
    assert_eq!(spec.untranslated.cidrs.networks(), ["10.16.9.0/24".parse().unwrap()]);
}

#[test]
fn rates_are_rounded_up_to_whole_megabits() {
    let rates = ["7", "100M", "1.5G", "1Mi", "1Gi", ".1M", "9223372036854"].map(syntax::mbps);
    assert_eq!(rates, [7, 100, 1500, 2, 1074, 1, 9_223_372_036_854].map(Some));
    assert_eq!(["", "1.5", "1.G", "+1", "1k", "1e3", "9223372036855"].map(syntax::mbps), [None; 7]);
}

#[test]
fn quantities_compare_across_suffixes() {
    for (a, b) in [("1", "1000m"), ("1Ki", "1.024k"), ("+2e3", "2k"), ("1E", "1e18"), (".5", "5E-1"), ("0.1n", "1n")] {
        assert_eq!(syntax::quantity(a).unwrap(), syntax::quantity(b).unwrap(), "{a} and {b}");
    }
    assert_eq!(["", ".", "-1", "1KB", "1.2.3", "1e", "1 Gi"].map(syntax::quantity), [None; 7]);
}

#[test]
fn kube_ovns_gateways_are_cached_without_what_only_postern_has() {
    let mut manifest = cases::gateway(KUBE_OVN, "a", &json!({}));
    manifest["spec"]["precedence"] = json!("high");
    let mut cluster = Cluster::default();
    add(&mut cluster, [manifest]);
    let spec = &cluster.kube_ovn_gateways.get(&Key::new("admission", "a")).unwrap().spec;
    assert_eq!((spec.precedence, spec.external.subnet.as_str()), (0, "external"));
}

#[test]
fn the_crd_describes_every_field_and_prunes_no_status() {
    fn undescribed(schema: &Value, path: &str, found: &mut Vec<String>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            found.extend(field["description"].is_null().then(|| path.clone()));
            undescribed(field.get("items").unwrap_or(field), &path, found);
        }
    }
    for version in crd::definition("a", "b").spec.versions {
        let schema = version.schema.unwrap().open_api_v3_schema.unwrap();
        let mut found = Vec::new();
        undescribed(&json!(schema), &version.name, &mut found);
        assert_eq!(found, [""; 0]);

        let status = &schema.properties.as_ref().unwrap()["status"];
        let written = json!({"members": [{}], "conditions": [{"lastUpdateTime": "a", "lastTransitionTime": "a"}]});
        let mut written = json!(serde_json::from_value::<crate::api::gateway::status::Status>(written).unwrap());
        let mut report = FindingsBuilder::default();
        Repair { report: &mut report, strict: true }.value(&mut written, status, &"status");
        assert!(status.properties.is_some() && report.findings.is_empty(), "{:?}", report.findings);
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_spec_is_read_in_place_only_if_it_needs_no_repair(
        mut manifest in prop_oneof![fixtures::manifest(), fixtures::damaged()],
    ) {
        defaults(&mut manifest, None, &lab(), &Config::default());
        let (mut repaired, mut report) = (manifest["spec"].clone(), FindingsBuilder::default());
        Repair { report: &mut report, strict: true }.value(&mut repaired, &V2_SPEC, &"spec");
        shape::fill(&mut repaired, &V2_SPEC);
        let untouched = repaired == manifest["spec"] && report.findings.is_empty();
        prop_assert_eq!(shape::is_finished(&manifest["spec"], &V2_SPEC), untouched);
    }
}
