use serde_json::{Value, json};

use super::hold::{hold, review};
use crate::{
    api::{Cluster, gateway::V2},
    egress::admit::{
        Config,
        fixtures::{add, cases, lab},
    },
};

const NORTH: &str = "ovn.kubernetes.io/north_gateway";

fn cluster(sources: &Value) -> Cluster {
    let mut cluster = lab();
    add(&mut cluster, [cases::gateway(V2, "exit", &json!({"sources": sources}))]);
    cluster
}

fn by_label() -> Value {
    json!([{"pods": {"namespaceSelector": {}, "podSelector": {"matchLabels": {"app": "api"}}}}])
}

fn pod(app: &str, annotation: &str) -> Value {
    json!({"metadata": {"labels": {"app": app}, "annotations": {annotation: "100.64.0.2"}}, "spec": {}})
}

fn refusal(pod: &Value, old: Option<&Value>, cluster: &Cluster) -> String {
    review("shop", pod, old, cluster, &Config::default()).errors().map(ToString::to_string).collect()
}

#[test]
fn a_pod_with_a_node_keeps_that_node_in_every_affinity_term_and_keeps_its_other_gates() {
    let zone = |name| json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": [name]}]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone("a"), zone("b")]}}});
    for (affinity, terms) in [(Value::Null, 1), (affinity, 2)] {
        let mut pod =
            json!({"spec": {"nodeName": "node1", "affinity": affinity, "schedulingGates": [{"name": "other"}]}});
        hold(&mut pod);
        let (once, spec) = (pod.clone(), &pod["spec"]);
        assert_eq!(spec["schedulingGates"], json!([{"name": "other"}, {"name": "postern.dev/routed"}]));
        assert_eq!((&spec["nodeName"], &spec["tolerations"][0]["effect"]), (&Value::Null, &json!("NoSchedule")));
        let all =
            &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
        let nodes: Vec<_> = all.as_array().unwrap().iter().map(|term| &term["matchFields"][0]["values"][0]).collect();
        assert_eq!(nodes, vec!["node1"; terms]);
        hold(&mut pod);
        assert_eq!(pod, once);
    }
}

#[test]
fn a_static_pod_is_left_as_it_is_and_refused_only_where_it_would_have_to_be_held() {
    let mirror = |app| pod(app, "kubernetes.io/config.mirror");
    let mut held = mirror("api");
    hold(&mut held);
    assert_eq!(held, mirror("api"));
    assert!(refusal(&held, None, &cluster(&by_label())).contains("run it from a DaemonSet"));
    assert_eq!(refusal(&mirror("other"), None, &cluster(&by_label())), "");
    assert_eq!(refusal(&held, None, &cluster(&json!([{"subnets": ["ovn-default"]}]))), "");
}

#[test]
fn a_selected_pod_gets_no_route_of_its_own_however_it_is_selected() {
    let except = json!([{"podSelector": {"matchLabels": {"app": "other"}}}]);
    for sources in
        [by_label(), json!([{"subnets": ["ovn-default"], "except": except}]), json!([{"cidrs": ["10.0.0.0/8"]}])]
    {
        for annotation in [NORTH, "ovn.kubernetes.io/eip", "ovn.kubernetes.io/snat"] {
            let said = refusal(&pod("api", annotation), None, &cluster(&sources));
            assert!(
                said.contains(annotation) && said.contains("an egress gateway selects this pod"),
                "{sources}: {said}"
            );
        }
        let is_left_out = sources[0]["cidrs"].is_null();
        assert_eq!(refusal(&pod("other", NORTH), None, &cluster(&sources)).is_empty(), is_left_out, "{sources}");
    }
}

#[test]
fn an_update_is_refused_only_if_it_brings_a_route_and_a_gateway_together() {
    let (cluster, routed) = (cluster(&by_label()), pod("api", NORTH));
    for old in [pod("api", "example.com/note"), pod("other", NORTH)] {
        assert!(refusal(&routed, Some(&old), &cluster).contains("past the gateway"), "{old}");
        assert_eq!(refusal(&old, Some(&routed), &cluster), "");
    }
    let mut relabelled = routed.clone();
    relabelled["metadata"]["labels"]["tier"] = "web".into();
    assert_eq!(refusal(&relabelled, Some(&routed), &cluster), "");
}
