use serde_json::{Value, json};

use super::{
    choice::{Config, Precedence},
    plan::plan,
};
use crate::{
    api::{ApiWrite, Cluster, views::Candidacy},
    runtime::step::Plan,
};

fn config() -> Config {
    let service_cidr = "10.96.0.0/12".parse().ok();
    Config { namespace: "kube-system".into(), precedence: Precedence::Internal, service_cidr, node_selector: [].into() }
}

fn node(name: &str, ready: &str, internal: &[&str]) -> Value {
    let addresses: Vec<_> = internal.iter().map(|it| json!({"type": "InternalIP", "address": it})).collect();
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "annotations": {"multicluster.antrea.io/gateway": "true"}},
        "status": {"addresses": addresses, "conditions": [{"type": "Ready", "status": ready}]},
    })
}

fn gateway(name: &str, address: &str) -> Value {
    json!({
        "apiVersion": "multicluster.crd.antrea.io/v1alpha1", "kind": "Gateway",
        "metadata": {"namespace": "kube-system", "name": name},
        "gatewayIP": address, "internalIP": address, "serviceCIDR": "10.96.0.0/12",
    })
}

fn planned(objects: &[Value], config: &Config, holder: Option<&str>) -> Plan<ApiWrite> {
    let mut cluster = Cluster::default();
    for object in objects {
        assert!(cluster.insert_manifest(object).unwrap());
    }
    plan(&cluster, config, holder)
}

fn steps(objects: &[Value], config: &Config) -> Vec<String> {
    planned(objects, config, None).steps.iter().map(ToString::to_string).collect()
}

#[test]
fn the_lowest_ready_name_is_chosen_unless_another_held_the_place() {
    let nodes =
        [node("a", "Unknown", &["10.0.0.1"]), node("b", "True", &["10.0.0.2"]), node("c", "True", &["10.0.0.3"])];
    assert_eq!(steps(&nodes, &config()), ["create Gateway kube-system/b"]);
    assert_eq!(planned(&nodes, &config(), Some("c")).steps[0].key.name, "c");
}

#[test]
fn gateways_left_from_one_for_each_node_are_removed() {
    let objects = [
        node("a", "True", &["10.0.0.1"]),
        node("b", "True", &["10.0.0.2"]),
        gateway("a", "10.0.0.1"),
        gateway("b", "10.0.0.2"),
        gateway("gone", "10.0.0.3"),
    ];
    assert_eq!(steps(&objects, &config()), ["delete Gateway kube-system/b", "delete Gateway kube-system/gone"]);
}

#[test]
fn a_dual_stack_node_uses_its_last_ipv4_address() {
    let plan = planned(&[node("a", "True", &["10.0.0.1", "10.0.0.2", "fd00::1"])], &config(), None);
    assert_eq!([&plan.steps[0].body["gatewayIP"], &plan.steps[0].body["internalIP"]], ["10.0.0.2"; 2]);
}

#[test]
fn a_terminating_gateway_is_neither_updated_nor_joined_by_another() {
    let mut leaving = gateway("a", "10.0.0.9");
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    for name in ["a", "b"] {
        let plan = planned(&[node(name, "True", &["10.0.0.1"]), leaving.clone()], &config(), None);
        assert_eq!((plan.steps.len(), &*plan.events[0].notice.reason), (0, "GatewayTerminating"));
    }
}

#[test]
fn an_invalid_node_loses_its_gateway() {
    let config = Config { precedence: Precedence::External, ..config() };
    let plan = planned(&[node("a", "True", &["10.0.0.1"]), gateway("a", "10.0.0.1")], &config, None);
    assert_eq!(plan.steps[0].to_string(), "delete Gateway kube-system/a");
    assert!(plan.events[0].notice.message.contains("the node has no ExternalIP; set the annotation"));
}

#[test]
fn an_unknown_service_range_makes_no_gateway_and_spoils_none() {
    let (config, node) = (Config { service_cidr: None, ..config() }, node("a", "True", &["10.0.0.1"]));
    assert_eq!(steps(std::slice::from_ref(&node), &config), [""; 0]);
    let plan = planned(&[node, gateway("a", "10.0.0.9")], &config, None);
    assert_eq!(plan.steps[0].body["serviceCIDR"], "10.96.0.0/12");
}

#[test]
fn neither_a_node_that_says_false_nor_one_without_ipv4_is_elected() {
    let mut retired = node("a", "True", &["10.0.0.1"]);
    retired["metadata"]["annotations"][Candidacy::ANNOTATION] = "False".into();
    let plan = planned(&[retired, node("b", "True", &["fd00::2"]), node("c", "True", &["10.0.0.3"])], &config(), None);
    assert_eq!(plan.steps[0].key.name, "c");
    assert!(plan.events[0].notice.message.contains("carry only IPv4"));
}

#[test]
fn a_selector_moves_the_annotation_and_writes_no_gateway() {
    let config = Config { node_selector: [("edge".into(), "yes".into())].into(), ..config() };
    let labelled = |name, ready, addresses, annotation: Option<&str>| {
        let mut node = node(name, ready, addresses);
        node["metadata"]["labels"] = json!({"edge": "yes"});
        node["metadata"]["annotations"][Candidacy::ANNOTATION] = annotation.into();
        node
    };
    let annotations = |objects: &[Value]| {
        let value = |write: &ApiWrite| write.body["metadata"]["annotations"][Candidacy::ANNOTATION].to_string();
        planned(objects, &config, None).steps.iter().map(|it| format!("{} {}", it.key, value(it))).collect::<Vec<_>>()
    };
    let dual_stack = labelled("a", "True", &["10.0.0.1", "fd00::1"], None);
    let (failed, spare) =
        (labelled("b", "False", &["10.0.0.2"], Some("true")), labelled("c", "True", &["10.0.0.3"], None));
    let objects = [dual_stack, failed, gateway("b", "10.0.0.2"), spare];
    assert_eq!(annotations(&objects), ["c \"true\"", "b null"]);
    assert_eq!(annotations(&objects[..3]), [""; 0], "with no successor, the last node keeps it");
    assert_eq!(annotations(&[objects[3].clone(), labelled("d", "True", &["10.0.0.4"], Some("true"))]), [""; 0]);
}
