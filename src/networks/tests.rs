use serde_json::{Value, json};

use super::{
    ROUTER,
    admit::{self, World},
    plan::{self, Backend},
};
use crate::{
    api::{Cluster, Key, Severity},
    ovn::NetworkCache,
};
use ovsdb::Replica;

fn manifest(namespace: &str, name: &str, spec: &Value) -> Value {
    let mut whole = json!({"cniType": "ovn4nfv", "ipv4Subnets": [{"subnet": "10.1.0.0/24"}]});
    json_patch::merge(&mut whole, spec);
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": "k8s.plugin.opnfv.org/v1alpha1", "kind": "Network", "metadata": metadata, "spec": whole})
}

fn v4(subnet: &str, gateway: &str, excluded: &str) -> Value {
    json!({"ipv4Subnets": [{"subnet": subnet, "gateway": gateway, "excludeIps": excluded}]})
}

fn v6(subnet: &str, excluded: &str) -> Value {
    json!({"ipv6Subnets": [{"subnet": subnet, "excludeIps": excluded}]})
}

fn cluster() -> Cluster {
    let mut cluster = Cluster::default();
    let spec = json!({"ipv4Subnets": [{"subnet": "10.9.0.0/16"}], "ipv6Subnets": [{"subnet": "fd00:9::/64"}]});
    cluster.insert_manifest(&manifest("other", "red", &spec)).unwrap();
    let subnet = json!({"apiVersion": "kubeovn.io/v1", "kind": "Subnet", "metadata": {"name": "join"}});
    cluster.insert_manifest(&subnet).unwrap();
    cluster
}

#[track_caller]
fn assert_only(object: &Value, old: Option<&Value>, severity: Severity, text: &str) {
    let findings = admit::review(object, old, World { cluster: &cluster(), router: ROUTER, cache: None });
    let fits = matches!(&findings[..], [only] if only.severity == severity && only.to_string().contains(text));
    assert!(fits, "expected only {text:?}, and got {findings:?}");
}

#[test]
fn each_mistake_is_refused_on_its_field() {
    for (spec, text) in [
        (json!({"cniType": "calico"}), "spec.cniType: \"calico\" is not supported"),
        (json!({"ipv4Subnets": []}), "spec.ipv4Subnets: a Network needs a subnet"),
        (json!({"ipv4Subnets": [{"subnet": 7}]}), "spec.ipv4Subnets[0].subnet: invalid type"),
        (v4("10.1.0.0", "", ""), "[0].subnet: \"10.1.0.0\" is not an IPv4 CIDR"),
        (v4("fd00::/64", "", ""), "[0].subnet: \"fd00::/64\" is not an IPv4 CIDR"),
        (v4("10.1.0.0/31", "", ""), "must be from 8 to 30"),
        (v4("0.0.0.0/0", "", ""), "must be from 8 to 30"),
        (v4("10.1.0.0/24", "first", ""), "[0].gateway: \"first\" is not an address"),
        (v4("10.1.0.0/24", "10.2.0.1", ""), "[0].gateway: 10.2.0.1 is not a host address"),
        (v4("10.1.0.0/24", "10.1.0.0", ""), "10.1.0.0 is not a host address"),
        (v4("10.1.0.0/24", "10.1.0.255", ""), "10.1.0.255 is not a host address"),
        (v4("10.1.0.0/24", "", "10.1.0.2,10.1.0.3"), "separate entries with spaces"),
        (v4("10.1.0.0/24", "", "fd00::1"), "[0].excludeIps: \"fd00::1\" is not an IPv4 address"),
        (v4("10.1.0.0/24", "", "10.1.0.9..10.1.0.2"), "runs backwards"),
        (v4("10.1.0.0/24", "", "10.1.0.2 10.1.0.9..10.1.1.2"), "10.1.0.9..10.1.1.2 is not within 10.1.0.0/24"),
        (json!({"dns": {"domain": "example.com"}}), "spec.dns: is not supported"),
        (json!({"routes": [{"dst": "0.0.0.0/0"}]}), "spec.routes: is not supported"),
        (json!({"ipv4Subnets": [{"subnet": "10.1.0.0/24"}, {"subnet": "x"}]}), "spec.ipv4Subnets[1]: only one subnet"),
        (v6("fd00:1::/64", "fd00:1::2"), "spec.ipv6Subnets[0].excludeIps: is not supported"),
        (v4("10.9.1.0/24", "", ""), "overlaps 10.9.0.0/16 of the Network other/red"),
        (v6("fd00:9::/48", ""), "spec.ipv6Subnets[0].subnet: fd00:9::/48 overlaps fd00:9::/64"),
    ] {
        assert_only(&manifest("own", "blue", &spec), None, Severity::Error, text);
    }
}

#[test]
fn a_name_whose_switch_is_spoken_for_is_refused() {
    for (name, text) in [
        ("red", "metadata.name: the switch \"red\" is that of the Network other/red"),
        ("redv6", "metadata.name: the switch \"redv6\" is that of the Network other/red"),
        ("join", "metadata.name: the switch \"join\" is that of a kube-ovn Subnet"),
        ("ovn4nfvk8s-default-nw", "metadata.name: ovn4nfv keeps a switch of this name"),
    ] {
        assert_only(&manifest("own", name, &json!({})), None, Severity::Error, text);
    }
}

#[test]
fn what_is_read_in_another_way_gets_a_warning() {
    for (spec, text) in [
        (v4("10.1.0.7/24", "", ""), "is read as 10.1.0.0/24"),
        (v4("10.1.0.0/24", "10.1.0.9/", ""), "is read as 10.1.0.9/24"),
        (v6("fd00:1::/112", ""), "each port needs a static one"),
    ] {
        assert_only(&manifest("own", "blue", &spec), None, Severity::Warning, text);
    }
}

#[test]
fn an_update_is_refused_only_for_what_is_new_and_warns_of_what_pods_would_feel() {
    let blue = |spec| manifest("own", "blue", &spec);
    let (old, overlapping) = (blue(json!({})), blue(v4("10.9.1.0/24", "", "")));
    assert_only(&blue(v4("10.9.1.0/24", "", "10.9.1.2")), Some(&overlapping), Severity::Warning, "overlaps");
    assert_only(&blue(v4("10.1.0.0/24", "", "x")), Some(&old), Severity::Error, "excludeIps");
    let world = World { cluster: &cluster(), router: ROUTER, cache: None };
    let said = admit::review(&blue(v4("10.1.0.0/23", "", "")), Some(&old), world);
    assert!(said[0].message.contains("10.1.0.0/24 stays in place") && !said.has_errors(), "{said:?}");
    assert!(said[1].to_string().contains("subnet: Nodus remembers a switch's gateway and prefix length"), "{said:?}");
}

#[test]
fn a_new_gateway_is_refused_while_ports_are_attached() {
    let [old, new] = ["10.1.0.1", "10.1.0.9"].map(|gateway| manifest("own", "blue", &v4("10.1.0.0/24", gateway, "")));
    let uuid = |row: u8| format!("00000000-0000-0000-0000-{row:012}");
    let apply = |cache: &mut NetworkCache, table: &str, row, change: Value| {
        cache.apply(table, uuid(row).parse().unwrap(), serde_json::from_str(&change.to_string()).unwrap());
    };
    let said = |cache: &NetworkCache| {
        let world = World { cluster: &cluster(), router: ROUTER, cache: Some(cache) };
        admit::review(&new, Some(&old), world).errors().map(ToString::to_string).collect::<Vec<_>>()
    };
    let mut cache = NetworkCache::default();
    let marks =
        json!(["map", [["vendor", "postern"], ["postern.dev/network", "own/blue"], ["gateway_ip", "10.1.0.1/24"]]]);
    let switch = json!({"name": "blue", "ports": ["uuid", uuid(2)], "external_ids": marks});
    apply(&mut cache, "Logical_Switch", 1, json!({"insert": switch}));
    apply(&mut cache, "Logical_Switch_Port", 2, json!({"insert": {"name": "stor-blue"}}));
    apply(
        &mut cache,
        "Logical_Router_Port",
        4,
        json!({"insert": {"name": "rtos-blue", "networks": "10.1.0.1/24", "external_ids": marks}}),
    );
    assert_eq!(said(&cache), [""; 0]);
    apply(&mut cache, "Logical_Switch_Port", 3, json!({"insert": {"name": "pod"}}));
    apply(&mut cache, "Logical_Switch", 1, json!({"modify": {"ports": ["uuid", uuid(3)]}}));
    let wanted = r#"[0].gateway: the switch "blue" has ports attached, such as "pod", whose pods use 10.1.0.1"#;
    assert!(matches!(&said(&cache)[..], [only] if only.contains(wanted)), "{:?}", said(&cache));
}

#[test]
fn a_default_gateway_follows_its_subnet_only_when_it_is_left_outside() {
    let old = manifest("own", "blue", &v4("10.1.1.0/24", "10.1.1.1/24", ""));
    for (subnet, given, wanted) in [
        ("10.1.1.0/24", "", "10.1.1.1/24"),
        ("10.2.0.0/24", "10.1.1.1/24", "10.2.0.1/24"),
        ("10.1.0.0/16", "10.1.1.1/24", "10.1.1.1/24"),
        ("10.2.0.0/24", "10.1.1.9", "10.1.1.9"),
        ("garbled", "", ""),
    ] {
        let mut object = manifest("own", "blue", &v4(subnet, given, ""));
        admit::defaults(&mut object, Some(&old));
        assert_eq!(object["spec"]["ipv4Subnets"][0]["gateway"], wanted);
    }
}

#[test]
fn the_finalizer_precedes_the_rows_and_a_refused_transaction_is_reported_and_retried() {
    let (key, cache, mut cluster) = (Key::new("own", "blue"), NetworkCache::default(), cluster());
    let steps = |cluster: &Cluster, refusal| {
        let plan = plan::plan(&key, cluster, ROUTER, Backend::Up { cache: &cache, refusal, is_swept: false });
        plan.steps.iter().map(ToString::to_string).collect::<Vec<_>>()
    };
    let rows = "create Logical_Switch_Port stor-blue; create Logical_Switch blue; \
                create Logical_Router_Port rtos-blue; create Logical_Router ovn4nfv-master";
    let mut object = manifest("own", "blue", &json!({}));
    cluster.insert_manifest(&object).unwrap();
    assert_eq!(steps(&cluster, None), ["set the finalizers of Network own/blue", rows]);
    object["metadata"]["finalizers"] = json!(["nfnCleanUpNetwork"]);
    cluster.insert_manifest(&object).unwrap();
    assert_eq!(steps(&cluster, Some("not allowed")), ["update the status of Network own/blue", rows]);
    cluster.networks.undecodable.insert(key.clone(), "wrong type".into());
    assert_eq!(steps(&cluster, None), [""; 0]);
}

#[test]
fn a_stored_network_with_an_unsupported_field_gets_its_rows_and_an_event() {
    let (key, cache, mut cluster) = (Key::new("own", "blue"), NetworkCache::default(), cluster());
    cluster.insert_manifest(&manifest("own", "blue", &json!({"routes": [{"dst": "0.0.0.0/0"}]}))).unwrap();
    let plan = plan::plan(&key, &cluster, ROUTER, Backend::Up { cache: &cache, refusal: None, is_swept: false });
    assert!(plan.steps[1].to_string().contains("create Logical_Switch blue"));
    assert!(plan.events[0].notice.message.starts_with("spec.routes: is not supported"));
}
