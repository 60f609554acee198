use serde_json::{Value, json};

use super::review;
use crate::{
    api::{
        Cluster, Findings,
        gateway::{KUBE_OVN, LABEL, NAMESPACE_LABEL, V2},
    },
    egress::{
        admit::{
            Config,
            fixtures::{add, cases, lab},
        },
        names,
    },
};

/// Where gateways have their pods.
const HOME: &str = "postern-system";
const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";
const ADDRESS: &str = "external.kube-system.kubernetes.io/ip_address";
const POOL: &str = "external.kube-system.kubernetes.io/ip_pool";
const ALLOCATED: &str = "external.kube-system.kubernetes.io/allocated";
const KUBE_OVN_LABEL: &str = "ovn.kubernetes.io/vpc-egress-gateway";
const LISTED: &str = "198.51.100.10";
/// Known only from the status.
const HELD: &str = "198.51.100.150";
const RESERVED: &str = "198.51.100.10 of subnet external is reserved";

fn gateway(version: &str, key: &str, year: u16, patch: &Value) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    let mut manifest = cases::gateway(version, name, patch);
    manifest["metadata"]["namespace"] = namespace.into();
    manifest["metadata"]["creationTimestamp"] = format!("{year}-01-01T00:00:00Z").into();
    manifest
}

fn listing(address: &str) -> Value {
    json!({"external": {"ips": [address]}})
}

/// The gateway `shop/exit` of 2020 lists an address, and `shop/drawn` has been given one.
fn cluster(more: impl IntoIterator<Item = Value>) -> Cluster {
    let mut drawn = gateway(V2, "shop/drawn", 2020, &json!({}));
    drawn["status"] = json!({"members": [{"externalIPs": [HELD]}]});
    let mut cluster = lab();
    add(&mut cluster, [gateway(V2, "shop/exit", 2020, &listing("198.51.100.10,2001:db8:1::a")), drawn]);
    add(&mut cluster, more);
    cluster
}

fn pod(annotations: &Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}

fn labelled(key: &str, value: &str, annotations: &Value) -> Value {
    json!({"metadata": {"labels": {key: value}, "annotations": annotations}})
}

fn replica(namespace: &str, gateway: &str, annotations: &Value) -> Value {
    json!({"metadata": {"labels": {LABEL: gateway, NAMESPACE_LABEL: namespace}, "annotations": annotations}})
}

fn create(namespace: &str, pod: &Value, cluster: &Cluster) -> Findings {
    review(namespace, pod, None, cluster, &Config::default())
}

fn update(old: &Value, new: &Value) -> Findings {
    review("tenant", &pod(new), Some(&pod(old)), &cluster([]), &Config::default())
}

#[track_caller]
fn assert_refused(findings: &Findings, annotation: &str, reason: &str) {
    let [finding] = &findings[..] else { panic!("{annotation}: {findings:#?}") };
    assert_eq!(finding.field, format!("metadata.annotations[{annotation}]"));
    assert!(findings.has_errors() && finding.message.contains(reason), "{finding}");
}

#[track_caller]
fn assert_allowed(findings: &Findings) {
    assert!(findings.is_empty(), "{findings:#?}");
}

#[test]
fn every_way_to_ask_for_a_listed_address_is_refused() {
    let network = r#"[{"name": "a"}, {"name": "external", "namespace": "kube-system", "ips": ["198.51.100.10/24"]}]"#;
    let v6 = "2001:db8:1::a of subnet external is reserved";
    for (annotation, value, reason) in [
        (ADDRESS, LISTED, RESERVED),
        (ADDRESS, "::ffff:198.51.100.10", RESERVED),
        (ADDRESS, "198.51.100.77,2001:DB8:1:0:0:0:0:000A", v6),
        (ADDRESS, "2001:db8:1::0.0.0.10", v6),
        ("external.kube-system.kubernetes.io/ip_address.net1", LISTED, RESERVED),
        ("external.kube-system.net1.kubernetes.io/ip_address", LISTED, RESERVED),
        (POOL, "198.51.100.77, 198.51.100.10", RESERVED),
        (POOL, "198.51.100.77,2001:db8:1::77;198.51.100.78,2001:db8:1::a", v6),
        (NETWORKS, network, RESERVED),
        (NETWORKS, &network.replace("ips", "IPs"), RESERVED),
        ("v1.multus-cni.io/default-network", network, RESERVED),
    ] {
        assert_refused(&create("tenant", &pod(&json!({annotation: value})), &cluster([])), annotation, reason);
    }
    let nearby = pod(&json!({NETWORKS: r#"[{"name": "external", "ips": ["198.51.100.10"]}]"#}));
    assert_refused(&create("kube-system", &nearby, &cluster([])), NETWORKS, RESERVED);
    assert_allowed(&create("tenant", &nearby, &cluster([])));
}

#[test]
fn a_network_that_names_the_subnet_is_on_it() {
    for (annotation, provider) in [
        ("ovn.kubernetes.io/ip_address", "ovn"),
        ("ovn.kubernetes.io/ip_pool", "ovn"),
        ("mine.tenant.ovn.kubernetes.io/ip_address", "mine.tenant.ovn"),
        ("mine.tenant.kubernetes.io/ip_address.net2", "mine.tenant.ovn.net2"),
    ] {
        let on = |subnet| pod(&json!({annotation: LISTED, format!("{provider}.kubernetes.io/logical_switch"): subnet}));
        assert_refused(&create("tenant", &on("external"), &cluster([])), annotation, RESERVED);
        assert_allowed(&create("tenant", &on("other"), &cluster([])));
    }
}

#[test]
fn only_an_ovn_network_can_choose_another_subnet_of_its_provider() {
    let elsewhere = json!({ADDRESS: LISTED, "external.kube-system.kubernetes.io/logical_switch": "other"});
    assert_refused(&create("tenant", &pod(&elsewhere), &cluster([])), ADDRESS, RESERVED);

    let spec = json!({"provider": "vlan.net.ovn", "cidrBlock": "192.0.2.0/24"});
    let subnet = json!({"apiVersion": "kubeovn.io/v1", "kind": "Subnet", "metadata": {"name": "vlan"}, "spec": spec});
    let on_it = json!({"external": {"subnet": "vlan", "ips": ["192.0.2.10"]}});
    let cluster = cluster([subnet, gateway(V2, "shop/vlan", 2020, &on_it)]);
    for (annotation, provider) in [
        ("vlan.net.ovn.kubernetes.io/ip_address", "vlan.net.ovn"),
        ("vlan.net.ovn.net1.kubernetes.io/ip_address", "vlan.net.ovn.net1"),
        ("vlan.net.kubernetes.io/ip_address.net1", "vlan.net.ovn"),
    ] {
        let mut annotations = json!({annotation: "192.0.2.10"});
        assert_refused(&create("tenant", &pod(&annotations), &cluster), annotation, "192.0.2.10 of subnet vlan");
        annotations[format!("{provider}.kubernetes.io/logical_switch")] = "other".into();
        assert_allowed(&create("tenant", &pod(&annotations), &cluster));
    }
}

#[test]
fn other_addresses_other_networks_and_nonsense_pass() {
    for annotations in [
        Value::Null,
        json!({ADDRESS: "198.51.100.11", POOL: "a-pool"}),
        json!({"ovn.kubernetes.io/ip_address": LISTED}),
        json!({"other.kube-system.kubernetes.io/ip_address": LISTED}),
        json!({"external.kube-system-2.kubernetes.io/ip_address": LISTED}),
        json!({"external.kube-system.kubernetes.io/gateway": LISTED}),
        json!({NETWORKS: r#"[null, 7, {"ips": 7}, {"name": "other", "ips": ["198.51.100.10"]}]"#, ADDRESS: 7}),
        json!({NETWORKS: "kube-system/external@net1"}),
    ] {
        assert_allowed(&create("tenant", &pod(&annotations), &cluster([])));
    }
}

#[test]
fn the_refusal_names_the_gateway_only_in_its_own_namespace() {
    let said = |namespace| create(namespace, &pod(&json!({ADDRESS: LISTED})), &cluster([]))[0].message.clone();
    assert_eq!(said("shop"), format!("{RESERVED} for gateway shop/exit; ask for another address"));
    assert_eq!(said("tenant"), format!("{RESERVED} for an egress gateway; ask for another address"));
}

#[test]
fn an_update_is_refused_for_a_new_name_or_a_new_allocation() {
    let (asks, has) = (json!({ADDRESS: LISTED}), json!({ADDRESS: LISTED, ALLOCATED: "true"}));
    assert_refused(&update(&json!({}), &asks), ADDRESS, "ask for another address");
    assert_refused(&update(&json!({ADDRESS: "198.51.100.77", ALLOCATED: "true"}), &has), ADDRESS, RESERVED);
    assert_refused(&update(&asks, &has), ADDRESS, "delete this pod, and ask for another address");
    assert_refused(&update(&json!({}), &has), ADDRESS, "add the address to the subnet's excludeIps");

    assert_allowed(&update(&asks, &json!({ADDRESS: LISTED, "note": "a"})));
    assert_allowed(&update(&has, &json!({ADDRESS: LISTED, ALLOCATED: "true", POOL: LISTED})));
    assert_allowed(&update(&has, &json!({})));
    let choices = "198.51.100.10;198.51.100.77";
    let given_the_other = json!({POOL: choices, ADDRESS: "198.51.100.77", ALLOCATED: "true"});
    assert_allowed(&update(&json!({POOL: choices}), &given_the_other));
}

#[test]
fn a_gateways_label_counts_only_where_its_pods_are() {
    let long = "a".repeat(100);
    let mut unmoved = gateway(V2, "shop/unmoved", 2020, &listing("198.51.100.12"));
    unmoved["status"] = json!({"workload": {"name": "unmoved-gateway"}});
    let cluster = cluster([gateway(V2, &format!("shop/{long}"), 2020, &listing("198.51.100.11")), unmoved]);
    let asks = json!({POOL: LISTED});
    assert_allowed(&create(HOME, &replica("shop", "exit", &asks), &cluster));
    assert_allowed(&create(HOME, &replica("shop", &names::label(&long), &json!({POOL: "198.51.100.11"})), &cluster));
    assert_allowed(&create("shop", &labelled(LABEL, "unmoved", &json!({POOL: "198.51.100.12"})), &cluster));
    for (namespace, pod) in [
        ("shop", labelled(LABEL, "exit", &asks)),
        ("shop", replica("shop", "exit", &asks)),
        ("tenant", replica("shop", "exit", &asks)),
        (HOME, replica("tenant", "exit", &asks)),
        (HOME, replica("shop", "drawn", &asks)),
    ] {
        assert_refused(&create(namespace, &pod, &cluster), POOL, RESERVED);
    }
}

#[test]
fn a_pools_address_goes_only_to_gateways_of_the_namespaces_that_it_admits() {
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": "shop"}});
    let spec = json!({"subnet": "external", "addresses": ["198.51.100.16/30"], "namespaceSelector": selector});
    let pool = json!({"apiVersion": V2, "kind": "EgressPool", "metadata": {"name": "shop"}, "spec": spec});
    // It is the oldest that lists the address, and has no right to.
    let cluster = cluster([pool, gateway(V2, "a/thief", 2019, &listing("198.51.100.17"))]);
    let (asks, reserved) = (json!({POOL: "198.51.100.17"}), "198.51.100.17 of subnet external is reserved");
    assert_allowed(&create(HOME, &replica("shop", "drawn", &asks), &cluster));
    assert_refused(&create(HOME, &replica("a", "thief", &asks), &cluster), POOL, reserved);
    assert_refused(&create("shop", &pod(&asks), &cluster), POOL, reserved);
}

#[test]
fn of_two_gateways_that_list_an_address_only_the_elders_pods_take_it() {
    let mut elder = listing(LISTED);
    elder["replicas"] = 99.into();
    let cluster = cluster([gateway(V2, "a/elder", 2019, &elder), gateway(V2, "a/younger", 2021, &listing(LISTED))]);
    assert_allowed(&create(HOME, &replica("a", "elder", &json!({POOL: LISTED})), &cluster));
    assert_refused(&create(HOME, &replica("a", "younger", &json!({POOL: LISTED})), &cluster), POOL, RESERVED);
}

#[test]
fn a_kube_ovn_gateway_shares_an_address_if_it_is_older_or_in_the_same_namespace() {
    let (long, shortened) = ("a".repeat(64), format!("{}-ffe054fe", "a".repeat(54)));
    for (namespace, (name, label), year, address, allowed) in [
        ("shop", ("old", "old"), 2021, LISTED, true),
        ("tenant", ("old", "old"), 2019, LISTED, true),
        ("tenant", (&long, &shortened), 2019, LISTED, true),
        ("tenant", ("old", "old"), 2021, LISTED, false),
        ("shop", ("old", "old"), 2019, "198.51.100.77", false),
        ("shop", ("old", "other"), 2019, LISTED, false),
    ] {
        let cluster = cluster([gateway(KUBE_OVN, &format!("{namespace}/{name}"), year, &listing(address))]);
        let findings = create(namespace, &labelled(KUBE_OVN_LABEL, label, &json!({POOL: LISTED})), &cluster);
        if allowed { assert_allowed(&findings) } else { assert_refused(&findings, POOL, RESERVED) }
    }
}

#[test]
fn an_address_known_only_from_a_status_stops_only_a_stranger_that_asks() {
    let (asks, has) = (json!({ADDRESS: HELD}), json!({ADDRESS: HELD, ALLOCATED: "true"}));
    let reserved = "198.51.100.150 of subnet external is reserved";
    assert_refused(&create("tenant", &pod(&asks), &cluster([])), ADDRESS, reserved);
    assert_refused(&create("tenant", &pod(&has), &cluster([])), ADDRESS, reserved);
    assert_refused(&update(&asks, &has), ADDRESS, reserved);
    assert_allowed(&update(&json!({}), &has));

    let cluster =
        cluster([gateway(V2, "a/new", 2021, &listing(HELD)), gateway(KUBE_OVN, "a/theirs", 2021, &listing(HELD))]);
    assert_allowed(&create(HOME, &replica("a", "new", &asks), &cluster));
    let [old, new] = [&asks, &has].map(|annotations| labelled(KUBE_OVN_LABEL, "theirs", annotations));
    assert_allowed(&review("a", &new, Some(&old), &cluster, &Config::default()));
}
