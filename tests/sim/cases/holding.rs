//! New pods wait until they are routed.

use std::time::Duration;

use postern::api::{
    gateway::v2::Gateway,
    views::{MutatingWebhooks, Namespace, Pod, Subnet, Vpc},
};
use serde_json::{Value, json};
use sim::{Fate, WEBHOOKS, key};

use crate::world::{OUTSIDE, World, api_pods, assert_starts, via};

const POD: &str = "shop/new";
const ADDRESS: &str = "10.16.0.5";

fn ready(spec: &Value) -> World {
    let mut world = World::with(spec, &[10]);
    world.rolled_out("shop/exit", 0);
    assert_starts(&world.condition("Ready"), "True");
    world
}

fn allocate(world: &mut World) {
    world.api.patch::<Pod>(POD, &json!({"metadata": {"annotations": {"ovn.kubernetes.io/allocated": "true"}}}));
}

/// Creates a selected pod, and has kube-ovn make its port.
fn create(world: &mut World) {
    assert!(world.api.create_pod(POD, &json!({"app": "api"})));
    world.port("new.shop", ADDRESS);
    allocate(world);
}

fn is_held(world: &mut World) -> bool {
    world.settle();
    world.api.cluster.pods.get(&key(POD)).unwrap().held().is_some()
}

fn last_event(world: &World) -> &str {
    world.events.iter().rfind(|event| event.starts_with(POD)).map_or("", String::as_str)
}

fn pause(world: &mut World, on: bool) {
    world.api.patch::<Gateway>(
        "shop/exit",
        &json!({"metadata": {"annotations": {"postern.dev/paused": on.then_some("true")}}}),
    );
}

#[test]
fn a_pod_is_let_go_at_once_with_no_event_even_while_a_chassis_is_dead() {
    let mut world = ready(&api_pods());
    world.ovn.chassis[0].is_dead = true;
    create(&mut world);
    world.run_for(Duration::from_millis(200));
    assert!(world.api.cluster.pods.get(&key(POD)).unwrap().held().is_none());
    assert_eq!((world.fate(ADDRESS), last_event(&world)), (via(&[10]), ""));
}

#[test]
fn a_pod_waits_out_each_obstacle_and_says_which() {
    type Set = fn(&mut World, bool);
    let router: Set = |world, on| {
        world.api.patch::<Vpc>("ovn-cluster", &json!({"status": {"router": if on { "" } else { "ovn-cluster" }}}));
    };
    let obstacles: [(Set, &str); 5] = [
        (|world, on| world.faults.is_ovn_unreachable = on, "northbound database is unreachable"),
        (|world, on| world.faults.ovn_refuses = on, "its rows cannot be written"),
        (|world, on| world.ovn.is_northd_down = on, "check ovn-northd"),
        (pause, "gateway shop/exit selects it, and is paused"),
        (router, "is not in effect: waiting for kube-ovn to make the router"),
    ];
    for (set, reason) in obstacles {
        let mut world = ready(&api_pods());
        set(&mut world, true);
        create(&mut world);
        world.settle();
        assert!(is_held(&mut world), "{reason}");
        assert!(last_event(&world).contains(reason), "{reason}: {}", last_event(&world));
        set(&mut world, false);
        world.run_for(Duration::from_secs(40));
        assert!(!is_held(&mut world), "{reason}");
        assert_eq!(world.unaided(ADDRESS, OUTSIDE), via(&[10]));
    }
}

#[test]
fn the_port_of_an_earlier_pod_of_its_name_does_not_count() {
    let mut world = ready(&api_pods());
    world.port("new.shop", ADDRESS);
    assert!(world.api.create_pod(POD, &json!({"app": "api"})));
    assert!(is_held(&mut world));
    assert!(last_event(&world).contains("kube-ovn has not made its port yet"));
    allocate(&mut world);
    assert!(!is_held(&mut world));
}

#[test]
fn where_kube_ovn_is_not_the_primary_network_a_pod_without_an_attachment_waits_for_no_port() {
    let mut world = ready(&api_pods());
    world.config.non_primary_cni = true;
    world.restart();
    assert!(world.api.create_pod(POD, &json!({"app": "api"})));
    assert!(!is_held(&mut world));
}

#[test]
fn no_pod_stays_held_once_its_gateway_or_the_webhooks_are_gone() {
    let ends: [fn(&mut World); 3] = [
        |world| world.api.remove::<Gateway>("shop/exit"),
        |world| world.api.remove::<MutatingWebhooks>(WEBHOOKS),
        |world| {
            world.config.hold_webhooks = None;
            world.restart();
        },
    ];
    for end in ends {
        let mut world = ready(&api_pods());
        pause(&mut world, true);
        create(&mut world);
        assert!(is_held(&mut world));
        end(&mut world);
        assert!(!is_held(&mut world));
    }
}

#[test]
fn a_gateway_is_ready_only_while_its_webhooks_are_in_use_and_they_are_put_back() {
    let mut world = ready(&api_pods());
    world.api.remove::<MutatingWebhooks>(WEBHOOKS);
    world.run_for(Duration::from_millis(300));
    assert_eq!(world.api.get::<Gateway>("shop/exit")["status"]["ready"], false);
    assert_starts(&world.condition("Ready"), "False PodsNotHeld");
    world.api.install_webhooks();
    assert_starts(&world.condition("Ready"), "True");
    let whole = world.api.get::<MutatingWebhooks>(WEBHOOKS)["webhooks"].clone();
    world.api.install_webhooks();
    assert_eq!(world.settle(), [format!("{WEBHOOKS}: update MutatingWebhookConfiguration {WEBHOOKS}")]);
    assert_eq!(world.api.get::<MutatingWebhooks>(WEBHOOKS)["webhooks"], whole);
}

#[test]
fn a_pause_takes_ready_back_and_writes_nothing_else() {
    let mut world = ready(&api_pods());
    let status = |world: &World| world.api.get::<Gateway>("shop/exit")["status"].clone();
    let mut before = status(&world);
    pause(&mut world, true);
    assert_eq!(world.settle(), ["shop/exit: update the status of VpcEgressGateway shop/exit"]);
    assert_starts(&world.condition("Ready"), "False Paused");
    (before["ready"], before["conditions"]) = (false.into(), status(&world)["conditions"].take());
    assert_eq!(status(&world), before);
    pause(&mut world, false);
    assert_starts(&world.condition("Ready"), "True");
}

#[test]
fn only_pods_that_may_be_selected_one_by_one_depend_on_the_webhook() {
    let except = json!([{"podSelector": {"matchLabels": {"app": "dns"}}}]);
    for (spec, wanted) in [
        (api_pods(), [true, false, true]),
        (json!({"sources": [{"subnets": ["ovn-default"]}]}), [false; 3]),
        (json!({"sources": [{"subnets": ["ovn-default"], "except": except}]}), [true, false, true]),
        (json!({"sources": [{"subnets": ["batch"], "except": except}]}), [false, false, true]),
        (json!({"sources": [{"pods": {"namespaceSelector": {}}}], "whenUnavailable": "Bypass"}), [false; 3]),
    ] {
        let mut world = World::new();
        world.api.patch::<Subnet>("batch", &json!({"spec": {"namespaces": ["mall"]}}));
        world.gateway("shop/exit", &spec, &[]);
        let pods = [("shop/a", "api"), ("shop/b", "dns"), ("mall/c", "api")];
        assert_eq!(pods.map(|(name, app)| world.api.create_pod(name, &json!({"app": app}))), wanted, "{spec}");
        let impostor = json!({"app": "api", "postern.dev/gateway": "exit"});
        assert_eq!(world.api.create_pod("shop/impostor", &impostor), wanted[0], "the label is no way around it");
    }
}

#[test]
fn a_subnet_with_exceptions_takes_its_other_pods_only() {
    let except = json!([{"podSelector": {"matchLabels": {"app": "dns"}}}]);
    let mut world = World::with(&json!({"sources": [{"cidrs": ["10.16.0.0/24"], "except": except}]}), &[10]);
    let pods = [("shop/a", "api", "10.16.0.5"), ("shop/b", "dns", "10.16.0.6"), ("shop/c", "api", "10.16.1.5")];
    for (name, app, address) in pods {
        world.pod(name, &json!({"app": app}), address);
    }
    assert_eq!(pods.map(|(.., address)| world.fate(address)), [via(&[10]), Fate::Node, Fate::Node]);
}

#[test]
fn the_pods_of_a_restored_namespace_wait_until_its_gateways_are_back_or_for_ten_minutes() {
    for is_gateway_restored in [true, false] {
        let spec = json!({"sources": [{"subnets": ["ovn-default"]}]});
        let mut world = World::with(&spec, &[]);
        assert!(!world.api.create_pod("shop/before", &json!({})), "a living namespace's pods depend on Postern");
        let labels = world.api.get::<Namespace>("shop")["metadata"]["labels"].clone();
        world.api.remove::<Gateway>("shop/exit");
        world.api.remove::<Namespace>("shop");
        world.settle();

        let created = k8s_openapi::jiff::Timestamp::UNIX_EPOCH + world.now.0;
        world.api.patch::<Namespace>("shop", &json!({"metadata": {"labels": labels, "creationTimestamp": created}}));
        assert!(world.api.create_pod("shop/restored", &json!({})), "it is held with no help from the controller");
        let is_held = |world: &World| world.api.cluster.pods.get(&sim::key("shop/restored")).unwrap().held().is_some();
        world.run_for(Duration::from_mins(9));
        assert!(is_held(&world) && world.events.iter().any(|it| it.contains("restored from a backup")));
        if is_gateway_restored {
            world.gateway("shop/exit", &spec, &[]);
            assert_eq!(world.unaided("10.16.0.5", crate::world::OUTSIDE), Fate::Dropped);
        } else {
            world.run_for(Duration::from_mins(1) + Duration::from_secs(5));
        }
        assert!(!is_held(&world) && !world.api.create_pod("shop/after", &json!({})));
    }
}
