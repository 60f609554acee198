use serde_json::json;

use crate::{gateway, postern};

/// As `kubectl get -o yaml` prints it.
const STORED: &str = r#"apiVersion: v1
kind: List
metadata: {resourceVersion: ""}
items:
- apiVersion: kubeovn.io/v1
  kind: VpcEgressGateway
  metadata:
    annotations: {kubectl.kubernetes.io/last-applied-configuration: "{}"}
    creationTimestamp: "2026-01-01T00:00:00Z"
    finalizers: [kubeovn.io/kube-ovn-controller]
    generation: 3
    labels: {team: shop}
    name: old
    namespace: shop
    resourceVersion: "12"
    uid: 7e1b
  spec:
    bgpConf: peers
    evpnConf: fabric
    externalSubnet: external
    image: kubeovn/kube-ovn:v1.16.0
    observability: {conntrack: {log: {enabled: false, events: [end]}}}
    policies: [{subnets: [batch]}]
    replicas: 1
    resources: {}
  status: {phase: Completed, ready: true}
"#;

#[test]
fn a_stored_kube_ovn_gateway_becomes_a_new_manifest_that_drops_from_creation() {
    let expected = json!({
        "apiVersion": "postern.dev/v2",
        "kind": "VpcEgressGateway",
        "metadata": {"name": "old", "namespace": "shop", "labels": {"team": "shop"}},
        "spec": {
            "balancing": "ECMP",
            "bgpConf": "peers",
            "external": {"subnet": "external"},
            "flowLogs": {"enabled": false},
            "replicas": 1,
            "sources": [{"subnets": ["batch"], "snat": false}],
            "whenUnavailable": "DropFromCreation",
            "workload": {"resources": {}},
        },
    });
    let ran = postern("convert --to v2 -o json -", STORED);
    assert_eq!((ran.code, ran.json()), (0, json!({"apiVersion": "v1", "kind": "List", "items": [expected]})));
    let v1 = postern("convert --to v1 -", STORED).out;
    assert!(v1.contains("apiVersion: postern.dev/v1") && postern("check --strict -", &v1).code == 0, "{v1}");
    assert_eq!(
        postern("convert --to v2 -o json -", v1).json()["items"][0]["spec"]["whenUnavailable"],
        "DropFromCreation"
    );
}

#[test]
fn what_cannot_move_is_named_at_its_line() {
    let ran = postern("convert --to v2 -", STORED);
    for (field, line) in [("evpnConf", 19), ("image", 21), ("observability.conntrack.log.events", 22)] {
        let (_, rest) = ran.err.split_once(&format!("warning: spec.{field}: left out")).unwrap();
        assert!(rest.lines().nth(1).unwrap().contains(&format!("<stdin>:{line}:")), "{}", ran.err);
    }
    let strict = postern("convert --strict --to v2 -", STORED);
    assert_eq!((strict.code, strict.out.as_str()), (1, ""));
}

#[test]
fn a_field_that_conversion_would_lose_stops_it() {
    for input in [STORED.replace("replicas", "replica"), gateway("a", "replica: 2")] {
        let ran = postern("convert --to v1 -", input);
        assert!(ran.code == 1 && ran.out.is_empty() && ran.err.contains("did you mean replicas?"), "{ran:?}");
    }
}

#[test]
fn the_other_kinds_that_postern_admits_pass_through() {
    let ran = postern("convert --strict --to v2 examples/ovn4nfv-network.yaml examples/service-export.yaml", "");
    assert!(ran.code == 0 && ran.out.contains("kind: Network") && ran.out.contains("kind: ServiceExport"), "{ran:?}");
}

#[test]
fn the_examples_come_back_from_v1_with_the_same_plan() {
    let v2 = postern("convert --to v2 examples", "").out;
    let v1 = postern("convert --to v1 -", &v2).out;
    assert!(!v1.contains("postern.dev/v2\nkind: VpcEgressGateway") && v1.contains("kind: Subnet"), "{v1}");
    let plan = postern("plan -o json -", v2).json();
    assert!(plan["items"].as_array().unwrap().len() >= 6);
    assert_eq!(postern("plan -o json -", &v1).json(), plan);
    assert_eq!(postern("plan -o json -", postern("convert --to v2 -", &v1).out).json(), plan);
}
