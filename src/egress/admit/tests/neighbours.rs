use std::net::Ipv4Addr;

use super::*;
use crate::egress::admit::AddressSharing;

fn born(year: u16, name: &str, patch: &Value) -> Value {
    let mut manifest = cases::gateway(V2, name, patch);
    manifest["metadata"]["creationTimestamp"] = format!("{year}-01-01T00:00:00Z").into();
    manifest
}

fn lab_with(manifests: impl IntoIterator<Item = Value>) -> Cluster {
    let mut cluster = lab();
    add(&mut cluster, manifests);
    cluster
}

fn pods(labels: &Value) -> Value {
    json!({"sources": [{"pods": {"podSelector": {"matchLabels": labels}}}]})
}

#[test]
fn a_paused_gateway_is_not_said_to_lose() {
    let mut paused = born(2020, "old", &json!({}));
    paused["metadata"]["annotations"] = json!({crate::api::gateway::PAUSED: "true"});
    let findings = create(&gateway(&json!({"precedence": 1})), &lab_with([paused]));
    assert_said(findings.warnings(), &[("spec.sources[0].cidrs[0]", "that gateway is paused")]);
}

#[test]
fn a_winner_without_replicas_is_not_said_to_keep_the_traffic_from_one_that_has_some() {
    let (idle, working) = (json!({"replicas": 0, "precedence": 1}), json!({"replicas": 1}));
    for (new, old, who) in [(&idle, &working, "this"), (&working, &idle, "that")] {
        let findings = create(&gateway(new), &lab_with([born(2020, "old", old)]));
        let words = format!("{who} gateway wins, because its precedence is higher, but it has no replicas");
        assert_said(findings.warnings(), &[("spec.sources[0].cidrs[0]", &words)]);
    }
}

#[test]
fn of_two_stored_gateways_with_one_address_the_younger_waits_until_the_elder_is_deleted() {
    let address = json!({"external": {"ips": ["198.51.100.9"]}});
    let (mut elder, younger) = (born(2020, "z", &address), born(2021, "a", &address));
    let holder = |of: &Value, cluster: &Cluster| {
        let sharing = AddressSharing::of(&serde_json::from_value(of.clone()).unwrap(), cluster, &Config::default());
        sharing.holder.map(|(key, _)| key.name)
    };
    let cluster = lab_with([elder.clone(), younger.clone()]);
    assert!(validate_stored(&elder, &cluster).0.is_some() && validate_stored(&younger, &cluster).0.is_some());
    assert_eq!((holder(&elder, &cluster), holder(&younger, &cluster)), (None, Some("z".into())));

    elder["metadata"]["deletionTimestamp"] = json!("2022-01-01T00:00:00Z");
    assert_eq!(holder(&younger, &lab_with([elder.clone(), younger.clone()])), None);
    elder["metadata"]["annotations"] = json!({crate::api::gateway::PAUSED: "true"});
    assert_eq!(holder(&younger, &lab_with([elder, younger.clone()])), Some("z".into()), "a paused one keeps its pods");
}

#[test]
fn an_edit_cannot_take_a_younger_gateways_address() {
    let address = json!({"internal": {"ips": ["10.16.9.9"]}});
    let (old, new) = (born(2020, "a", &json!({})), born(2020, "a", &address));
    let cluster = lab_with([old.clone(), born(2021, "b", &address)]);
    let findings = review(&new, Some(&old), &cluster, &Config::default());
    assert_said(findings.errors(), &[("spec.internal.ips[0]", "also listed by gateway admission/b")]);
}

#[test]
fn one_address_in_two_subnets_is_no_clash() {
    let in_subnet = |subnet| json!({"external": {"subnet": subnet, "ips": ["198.51.100.9"]}});
    let cluster = lab_with([born(2020, "a", &in_subnet("elsewhere"))]);
    assert_said(create(&gateway(&in_subnet("external")), &cluster).errors(), &[]);
}

#[test]
fn gateways_with_other_destinations_or_vpcs_do_not_overlap() {
    let to = |cidr| json!({"destinations": {"include": [cidr]}});
    let cluster = lab_with([born(2020, "a", &to("203.0.113.0/25")), born(2020, "b", &json!({"vpc": "other"}))]);
    assert_said(create(&gateway(&to("203.0.113.128/25")), &cluster).iter(), &[]);
    assert_said(create(&gateway(&to("203.0.113.9")), &cluster).iter(), &[("spec.sources[0].cidrs[0]", "admission/a")]);
}

#[test]
fn unrelated_selectors_overlap_once_a_pod_matches_both() {
    let (mine, mut cluster) =
        (gateway(&pods(&json!({"app": "a"}))), lab_with([born(2020, "b", &pods(&json!({"team": "b"})))]));
    assert_said(create(&mine, &cluster).iter(), &[]);
    let metadata = json!({"name": "both", "namespace": "shop", "labels": {"app": "a", "team": "b"}});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}});
    add(&mut cluster, [namespace, json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata})]);
    assert_said(create(&mine, &cluster).iter(), &[("spec.sources[0].pods", "gateway admission/b in pod shop/both")]);
}

#[test]
fn the_default_subnet_overlaps_selected_pods_either_way() {
    let (subnet, selected) = (json!({"sources": [{"subnets": ["ovn-default"]}]}), pods(&json!({"app": "a"})));
    for (mine, theirs, field) in [(&subnet, &selected, "subnets[0]"), (&selected, &subnet, "pods")] {
        let findings = create(&gateway(mine), &lab_with([born(2020, "b", theirs)]));
        assert_said(
            findings.iter(),
            &[(&format!("spec.sources[0].{field}"), "any selected pod of subnet ovn-default")],
        );
    }
}

#[test]
fn one_overlap_is_found_between_two_lists_of_ten_thousand() {
    let list = |offset: u32| (0..10_000).map(|n| Ipv4Addr::from(0x0a00_0000 + 4 * n + offset)).collect::<Vec<_>>();
    let (mine, mut theirs) = (list(0), list(2));
    theirs.push(mine[9_999]);
    let cluster = lab_with([born(2020, "b", &json!({"sources": [{"cidrs": theirs}]}))]);
    let findings = create(&gateway(&json!({"sources": [{"cidrs": mine}]})), &cluster);
    assert_said(findings.iter(), &[("spec.sources[0].cidrs[9999]", "overlaps gateway admission/b in 10.0.156.60/32")]);
}

#[test]
fn of_five_hundred_overlapping_gateways_eight_are_named() {
    let cluster = lab_with((0..500).map(|n| born(2020, &format!("g{n}"), &json!({}))));
    let said = lines(create(&gateway(&json!({})), &cluster).warnings());
    assert_eq!(said[8..], ["spec.sources: overlaps still more gateways, which are not listed"]);
}

/// The lab with the VPCs `a` and `b`, whose subnets, of the same names, have the same ranges.
fn two_vpcs(gateways: impl IntoIterator<Item = Value>) -> Cluster {
    let object =
        |kind, name, spec| json!({"apiVersion": KUBE_OVN, "kind": kind, "metadata": {"name": name}, "spec": spec});
    let subnet = |name| object("Subnet", name, json!({"vpc": name, "cidrBlock": "192.168.0.0/24,fd00::/64"}));
    let vpcs = ["a", "b"].into_iter().flat_map(|name| [object("Vpc", name, json!({})), subnet(name)]);
    lab_with(vpcs.chain(gateways))
}

fn untranslated(year: u16, vpc: &str, patch: &Value) -> Value {
    let mut spec = json!({"vpc": vpc, "internal": {"subnet": vpc}, "sources": [{"subnets": [vpc], "snat": false}]});
    json_patch::merge(&mut spec, patch);
    born(year, &format!("of-{year}"), &spec)
}

#[test]
fn of_two_vpcs_that_send_one_range_untranslated_only_the_younger_gateway_fails() {
    let (elder, younger) = (untranslated(2020, "a", &json!({})), untranslated(2021, "b", &json!({})));
    let (cluster, field) = (two_vpcs([elder.clone(), younger.clone()]), "spec.sources[0].subnets[0]");

    let (spec, findings) = validate_stored(&elder, &cluster);
    assert!(spec.is_some());
    assert_said(findings.warnings(), &[(field, "this gateway is older")]);
    let (spec, findings) = validate_stored(&younger, &cluster);
    assert!(spec.is_none());
    assert_said(findings.errors(), &[(field, "admission/of-2020 of VPC a also sends 192.168.0.0/24 untranslated")]);

    let translated = untranslated(2020, "a", &json!({"sources": [{"subnets": ["a"]}]}));
    let findings = review(&elder, Some(&translated), &cluster, &Config::default());
    assert_said(findings.errors(), &[(field, "set snat: true on one of them")]);
}

#[test]
fn one_range_is_no_clash_if_translated_in_one_vpc_or_on_another_external_subnet() {
    let cluster = two_vpcs([untranslated(2020, "a", &json!({}))]);
    for (vpc, patch) in [
        ("a", json!({})),
        ("b", json!({"sources": [{"subnets": ["b"]}, {"cidrs": ["192.168.1.0/24"], "snat": false}]})),
        ("b", json!({"external": {"subnet": "elsewhere"}})),
    ] {
        assert_said(create(&untranslated(2021, vpc, &patch), &cluster).errors(), &[]);
    }
}

#[test]
fn a_range_of_a_family_that_the_external_subnet_lacks_is_no_clash() {
    let patch = json!({"sources": [{"cidrs": ["fd00::/64"], "snat": false}]});
    let (mine, mut cluster) = (untranslated(2021, "b", &patch), two_vpcs([untranslated(2020, "a", &json!({}))]));
    assert_said(create(&mine, &cluster).errors(), &[("spec.sources[0].cidrs[0]", "also sends fd00::/64")]);
    let spec = json!({"provider": "external.kube-system", "cidrBlock": "198.51.100.0/24"});
    add(
        &mut cluster,
        [json!({"apiVersion": KUBE_OVN, "kind": "Subnet", "metadata": {"name": "external"}, "spec": spec})],
    );
    assert_said(create(&mine, &cluster).errors(), &[]);
}
