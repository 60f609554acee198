//! What the controller makes of tenants' gateways, which no webhook has seen.

use postern::api::{
    egress_pool::EgressPool,
    gateway::v2::Gateway,
    views::{Deployment, Namespace, Pod},
};
use serde_json::{Value, json};
use sim::{Fate, key, workload};

use crate::world::{World, assert_starts, via};

const ADDRESS: &str = "198.51.100.10";

/// Every spec is a tenant's from now on. The pool `shop` grants that namespace 198.51.100.8/29.
fn with_tenants(mut world: World) -> World {
    world.config.admit.checks_approvals = true;
    world.restart();
    world.api.patch::<Namespace>("shop", &json!({"metadata": {"labels": {"team": "shop"}}}));
    let spec = json!({"subnet": "external", "addresses": ["198.51.100.8/29"], "namespaceSelector": {"matchLabels": {"team": "shop"}}});
    world.api.patch::<EgressPool>("shop", &json!({"spec": spec}));
    world.pod("shop/api", &json!({"app": "api"}), "10.16.0.5");
    world
}

fn own_pods(namespace: &str, address: &str) -> Value {
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
    json!({"external": {"ips": [address]}, "sources": [{"pods": {"namespaceSelector": selector}}]})
}

fn uses(world: &mut World) -> Value {
    world.settle();
    world.api.get::<EgressPool>("shop")["status"]["uses"].clone()
}

#[test]
fn a_spec_beyond_a_tenants_rights_gets_no_pods_and_drops_only_the_tenants_own() {
    let mut world = with_tenants(World::new());
    world.pod("mall/web", &json!({}), "10.16.0.6");
    let mut spec = own_pods("shop", ADDRESS);
    spec["sources"].as_array_mut().unwrap().extend([json!({"cidrs": ["0.0.0.0/0"]}), json!({"pods": {}})]);
    world.gateway("shop/exit", &spec, &[]);
    let refusal = world.condition("Validated");
    assert_starts(&refusal, "False NotPermitted");
    assert!(refusal.contains("spec.sources[1].cidrs: can take other namespaces' traffic"), "{refusal}");
    assert!(world.api.get::<Deployment>(&workload("shop/exit")).is_null());
    assert_eq!((world.fate("10.16.0.5"), world.fate("10.16.0.6")), (Fate::Dropped, Fate::Node));
    assert!(!world.api.create_pod("mall/new", &json!({})), "another namespace's pods depend on it");
}

#[test]
fn an_edit_beyond_a_tenants_rights_is_not_followed_and_an_administrators_gateway_keeps_its_approval() {
    let mut world = World::new();
    world.gateway("mall/wide", &json!({"sources": [{"subnets": ["batch"]}]}), &[20]);
    let mut world = with_tenants(world);
    world.gateway("shop/exit", &own_pods("shop", ADDRESS), &[10]);
    world.api.gateway("shop/exit", &json!({"precedence": 9, "sources": [{"subnets": ["batch"]}]}));
    world.api.gateway("mall/wide", &json!({"replicas": 5}));
    assert_starts(&world.condition("Validated"), "False NotPermitted");
    assert_starts(&world.condition_of("mall/wide", "Validated"), "True");
    assert_eq!((world.fate("10.16.0.5"), world.fate("10.17.0.5")), (via(&[10]), via(&[20])));
}

#[test]
fn a_withdrawn_address_stops_the_gateway_even_if_it_is_paused_and_a_new_grant_starts_it() {
    for paused in ["false", "true"] {
        let mut world = with_tenants(World::new());
        world.gateway("shop/exit", &own_pods("shop", ADDRESS), &[10]);
        assert_eq!(uses(&mut world), json!([{"address": ADDRESS, "gateway": "shop/exit", "state": "InUse"}]));
        let pause = |value| json!({"metadata": {"annotations": {"postern.dev/paused": value}}});
        world.api.patch::<Gateway>("shop/exit", &pause(paused));
        let replicas = |world: &World| world.api.get::<Deployment>(&workload("shop/exit"))["spec"]["replicas"].clone();

        world.api.patch::<Namespace>("shop", &json!({"metadata": {"labels": {"team": "none"}}}));
        assert_eq!((uses(&mut world)[0]["state"].clone(), replicas(&world)), (json!("Refused"), json!(0)));
        world.api.patch::<Gateway>("shop/exit", &pause("false"));
        assert_starts(&world.condition("Ready"), "False AddressWithdrawn");
        assert_eq!(world.fate("10.16.0.5"), Fate::Dropped);

        world
            .api
            .patch::<EgressPool>("shop", &json!({"spec": {"namespaceSelector": {"matchLabels": {"team": "none"}}}}));
        assert_eq!((world.fate("10.16.0.5"), replicas(&world)), (via(&[10]), json!(1)));
        world.api.remove::<EgressPool>("shop");
        assert_eq!((world.fate("10.16.0.5"), replicas(&world)), (Fate::Dropped, json!(0)));
    }
}

#[test]
fn a_replica_cannot_keep_a_withdrawn_address_while_its_gateway_waits_for_another() {
    let mut world = with_tenants(World::new());
    world.gateway("shop/elder", &own_pods("shop", "198.51.100.11"), &[]);
    world.gateway("shop/exit", &own_pods("shop", ADDRESS), &[10]);
    world.api.gateway("shop/exit", &own_pods("shop", "198.51.100.11"));
    assert_starts(&world.condition("Ready"), "False AddressInUse");
    let replicas = |world: &World| world.api.get::<Deployment>(&workload("shop/exit"))["spec"]["replicas"].clone();
    assert_eq!(replicas(&world), 1);
    world.api.patch::<EgressPool>("shop", &json!({"spec": {"addresses": ["198.51.100.11"]}}));
    world.settle();
    assert_eq!(replicas(&world), 0);
}

#[test]
fn a_gateway_of_format_1_that_is_paused_and_scaled_keeps_its_approval_for_that_spec_alone() {
    for (edit, verdict) in [(json!({"replicas": 2}), "True"), (json!({"precedence": 9}), "False NotPermitted")] {
        let mut world = with_tenants(World::new());
        let pause = |value| json!({"metadata": {"annotations": {"postern.dev/paused": value}}});
        world.api.gateway("shop/exit", &json!({"sources": [{"subnets": ["batch"]}]}));
        world.api.gateway("shop/exit", &json!({"replicas": 3}));
        world.api.patch::<Gateway>("shop/exit", &json!({"status": {"observedGeneration": 1}}));
        world.api.patch::<Gateway>("shop/exit", &pause("true"));
        world.settle();
        world.api.gateway("shop/exit", &edit);
        world.api.patch::<Gateway>("shop/exit", &pause("false"));
        assert_starts(&world.condition("Validated"), verdict);
    }
}

#[test]
fn an_older_gateway_takes_no_address_by_listing_it_and_learns_no_name() {
    for is_admitted in [false, true] {
        let mut world = with_tenants(World::new());
        world.api.patch::<Namespace>("mall", &json!({"metadata": {"labels": {"team": is_admitted.then_some("shop")}}}));
        world.gateway("mall/elder", &own_pods("mall", "198.51.100.11"), &[]);
        world.gateway("shop/exit", &own_pods("shop", ADDRESS), &[10]);
        world.api.gateway("mall/elder", &own_pods("mall", ADDRESS));
        let refusal = world.condition_of("mall/elder", "Validated");
        let reason = if is_admitted { "is also listed by a gateway of another namespace" } else { "is not yours" };
        assert!(refusal.starts_with("False") && refusal.contains(reason) && !refusal.contains("shop"), "{refusal}");
        world.restart();
        assert_starts(&world.condition("Init"), "True");
    }
}

#[test]
fn no_number_of_tenants_gateways_paused_or_not_moves_an_administrators() {
    let priorities = |world: &World, name| -> Vec<u16> {
        world.ovn.rows[&key(name)].policies.iter().map(|it| it.priority).collect()
    };
    let everything = |precedence| json!({"precedence": precedence, "sources": [{"subnets": ["ovn-default"]}]});
    for (precedence, is_paused) in [(0, true), (-1, true), (-1, false)] {
        let mut alone = World::new();
        alone.gateway("mall/wide", &everything(precedence), &[40]);

        let mut world = World::new();
        world.pod("shop/api", &json!({}), "10.16.0.5");
        for host in 10..35 {
            let name = format!("shop/t{host}");
            world.gateway(&name, &own_pods("shop", &format!("198.51.100.{host}")), &[host]);
            world.api.patch::<Gateway>(
                &name,
                &json!({"metadata": {"annotations": {"postern.dev/paused": is_paused.to_string()}}}),
            );
        }
        world.gateway("mall/wide", &everything(precedence), &[40]);
        assert_eq!(priorities(&world, "mall/wide"), priorities(&alone, "mall/wide"));
        assert_eq!(world.fate("10.16.0.6"), via(&[40]));
        assert_eq!(world.fate("10.16.0.5"), via(&[if precedence < 0 { 10 } else { 40 }]));
    }
}

#[test]
fn a_later_pod_that_asks_for_a_reserved_address_is_deleted_and_an_earlier_one_is_not() {
    let mut world = World::new();
    let ask = |world: &mut World, name: &str, address: &str, created: &str| {
        let annotations = json!({
            "k8s.v1.cni.cncf.io/networks": "kube-system/external", "external.kube-system.kubernetes.io/ip_address": address,
        });
        world.api.patch::<Pod>(name, &json!({"metadata": {"annotations": annotations, "creationTimestamp": created}}));
    };
    ask(&mut world, "mall/earlier", "198.51.100.9", "1970-01-01T00:00:00Z");
    world.settle();
    world.gateway(
        "mall/wide",
        &json!({"external": {"ips": ["198.51.100.20"]}, "sources": [{"subnets": ["batch"]}]}),
        &[20],
    );
    let mut world = with_tenants(world);
    world.settle();
    for (name, address) in
        [("mall/pooled", "198.51.100.12"), ("mall/listed", "198.51.100.20"), ("mall/free", "198.51.100.30")]
    {
        ask(&mut world, name, address, "1970-01-02T00:00:00Z");
    }
    // Its address comes to be listed, by an edit that makes no new pod.
    ask(&mut world, "mall/first", "198.51.100.21", "1970-01-02T00:00:00Z");
    world.settle();
    world.api.patch::<Gateway>("mall/wide", &json!({"metadata": {"annotations": {"postern.dev/paused": "true"}}}));
    world.api.gateway("mall/wide", &json!({"external": {"ips": ["198.51.100.21"]}}));
    world.restart();
    world.settle();
    let left: Vec<_> = world.api.cluster.pods.in_namespace("mall").map(|(key, _)| key.name.as_str()).collect();
    assert_eq!(left, ["earlier", "first", "free"]);
    assert!(
        world.events.iter().any(|it| it.starts_with("mall/listed AddressReserved: deleted, because 198.51.100.20"))
    );
}
