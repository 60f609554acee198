//! The Deployment, and the rollout of the chart's agent values.

use postern::api::{
    gateway::v2::Gateway,
    views::{Attachment, Deployment},
};
use serde_json::{Value, json};
use sim::workload;

use crate::world::{World, batch};

fn template(world: &World, gateway: &str) -> Value {
    world.api.get::<Deployment>(&workload(gateway))["spec"]["template"].clone()
}

#[test]
fn addresses_and_bandwidth_become_kube_ovns_annotations() {
    let spec = json!({
        "replicas": 2,
        "internal": {"ips": ["10.16.9.10, FD00:10:16::A", "10.16.9.11,fd00:10:16::b"]},
        "external": {"ips": ["198.51.100.10", "198.51.100.11"]},
        "workload": {"bandwidth": {"ingress": 100, "egress": "1G"}},
    });
    let annotations = &template(&World::with(&batch(&spec), &[]), "shop/exit")["metadata"]["annotations"];
    for (name, value) in [
        ("k8s.v1.cni.cncf.io/networks", "kube-system/external"),
        ("ovn.kubernetes.io/logical_switch", "ovn-default"),
        ("ovn.kubernetes.io/ip_pool", "10.16.9.10,fd00:10:16::a;10.16.9.11,fd00:10:16::b"),
        ("external.kube-system.kubernetes.io/ip_pool", "198.51.100.10;198.51.100.11"),
        ("ovn.kubernetes.io/egress_rate", "100"),
        ("ovn.kubernetes.io/ingress_rate", "1000"),
    ] {
        assert_eq!(annotations[name], value, "{name}");
    }
}

#[test]
fn where_kube_ovn_is_not_the_primary_network_the_inside_is_an_attachment_too() {
    let mut world = World::new();
    world.api.subnet("inside", &json!({"cidrBlock": "10.30.0.0/24", "provider": "inside.net.ovn"}));
    world.api.patch::<Attachment>("net/inside", &json!({}));
    world.gateway("shop/exit", &batch(&json!({"internal": {"subnet": "inside"}})), &[]);
    let annotations = &template(&world, "shop/exit")["metadata"]["annotations"];
    assert_eq!(annotations["k8s.v1.cni.cncf.io/networks"], "net/inside,kube-system/external");
    assert_eq!(annotations["inside.net.ovn.kubernetes.io/logical_switch"], "inside");
}

#[test]
fn an_edited_deployment_is_put_back() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    world.api.patch::<Deployment>(&workload("shop/exit"), &json!({"spec": {"replicas": 5}}));
    world.settle();
    assert_eq!(world.api.get::<Deployment>(&workload("shop/exit"))["spec"]["replicas"], 1);
}

#[test]
fn a_new_agent_image_reaches_one_gateway_at_a_time_and_stops_at_a_failure() {
    let (mut world, gateways) = (World::new(), ["shop/a", "shop/b", "shop/c"]);
    for gateway in gateways {
        world.gateway(gateway, &batch(&json!({})), &[]);
        world.rolled_out(gateway, 0);
    }
    let upgrade = |world: &mut World, image: &str| {
        world.config.agent.image = image.into();
        world.restart();
        world.settle();
    };
    let images = |world: &World| gateways.map(|name| template(world, name)["spec"]["containers"][0]["image"].clone());
    upgrade(&mut world, "postern:2");
    assert_eq!(images(&world), ["postern:2", "postern:1", "postern:1"]);
    world.rolled_out("shop/a", 0);
    world.rolled_out("shop/b", 1);
    upgrade(&mut world, "postern:2");
    assert_eq!(images(&world), ["postern:2", "postern:2", "postern:1"]);

    upgrade(&mut world, "postern:1");
    assert_eq!(images(&world), ["postern:2", "postern:1", "postern:1"], "the gateway that failed goes back first");
    world.rolled_out("shop/b", 0);
    assert_eq!(images(&world), ["postern:1"; 3]);
}

#[test]
fn any_agent_value_is_tried_first_and_reaches_one_gateway_at_a_time_whatever_its_image() {
    let (mut world, gateways) = (World::new(), ["shop/a", "shop/b", "shop/down"]);
    for (gateway, image, unavailable) in [("shop/a", "", 0), ("shop/b", "own:1", 0), ("shop/down", "", 2)] {
        world.gateway(gateway, &batch(&json!({"workload": {"image": image}})), &[]);
        world.rolled_out(gateway, unavailable);
    }
    let change = |world: &mut World, class: &str| {
        world.config.agent.priority_class = Some(class.into());
        world.restart();
        world.settle();
    };
    let changed = |world: &World| gateways.map(|name| template(world, name)["spec"]["priorityClassName"].is_string());
    world.faults.missing_priority_class = Some("hihg");
    change(&mut world, "hihg");
    assert_eq!(changed(&world), [false; 3]);
    assert!(world.condition_of("shop/a", "AgentCurrent").ends_with("no PriorityClass with name hihg"));

    change(&mut world, "high");
    assert_eq!(changed(&world), [true, false, false]);
    world.rolled_out("shop/a", 0);
    assert_eq!(changed(&world), [true; 3], "one that is down takes what has worked elsewhere at once");
}

/// Puts a mirror before each image, and a sidecar before the agent.
fn mirror_and_inject(deployment: &mut Value) {
    let containers = deployment["spec"]["template"]["spec"]["containers"].as_array_mut().unwrap();
    containers[0]["image"] = format!("mirror/{}", containers[0]["image"].as_str().unwrap()).into();
    containers.insert(0, json!({"name": "sidecar", "image": "proxy:1"}));
}

#[test]
fn a_deployment_that_webhooks_change_is_ready_and_quiet_and_keeps_its_image_until_its_turn() {
    let mut world = World::new();
    world.api.mutate_deployment = Some(mirror_and_inject);
    for (gateway, host) in [("mall/exit", 20), ("shop/exit", 10)] {
        world.gateway(gateway, &batch(&json!({})), &[host]);
        world.rolled_out(gateway, 0);
    }
    assert!(world.condition("Ready").starts_with("True"));
    world.restart();
    assert_eq!(world.settle(), [""; 0]);

    let before = template(&world, "shop/exit");
    world.config.agent.image = "postern:2".into();
    world.restart();
    assert!(world.condition("Init").contains("takes the new agent values once"));
    assert_eq!(template(&world, "shop/exit"), before);
}

#[test]
fn a_gateway_that_is_paused_in_its_turn_holds_up_no_other() {
    let mut world = World::new();
    for gateway in ["shop/a", "shop/b"] {
        world.gateway(gateway, &batch(&json!({})), &[]);
        world.rolled_out(gateway, 0);
    }
    world.config.agent.image = "postern:2".into();
    world.restart();
    world.settle();
    world.api.patch::<Gateway>("shop/a", &json!({"metadata": {"annotations": {"postern.dev/paused": "true"}}}));
    world.settle();
    assert_eq!(template(&world, "shop/b")["spec"]["containers"][0]["image"], "postern:2");
}
