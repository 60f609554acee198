//! The Deployment, and the rollout of a new agent image.

use postern::api::views::{Attachment, Deployment};
use serde_json::{Value, json};

use crate::world::{World, batch};

fn template(world: &World, gateway: &str) -> Value {
    world.kube.get::<Deployment>(&format!("{gateway}-gateway"))["spec"]["template"].clone()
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
    world.kube.subnet("inside", &json!({"cidrBlock": "10.30.0.0/24", "provider": "inside.net.ovn"}));
    world.kube.patch::<Attachment>("net/inside", &json!({}));
    world.gateway("shop/exit", &batch(&json!({"internal": {"subnet": "inside"}})), &[]);
    let annotations = &template(&world, "shop/exit")["metadata"]["annotations"];
    assert_eq!(annotations["k8s.v1.cni.cncf.io/networks"], "net/inside,kube-system/external");
    assert_eq!(annotations["inside.net.ovn.kubernetes.io/logical_switch"], "inside");
}

#[test]
fn an_edited_deployment_is_put_back() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    world.kube.patch::<Deployment>("shop/exit-gateway", &json!({"spec": {"replicas": 5}}));
    world.settle();
    assert_eq!(world.kube.get::<Deployment>("shop/exit-gateway")["spec"]["replicas"], 1);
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
