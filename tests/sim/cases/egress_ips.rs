//! The controller's part in egress addresses: their Vips, what the agents are told, and what their reports lead to.

use std::time::Duration;

use postern::api::{
    gateway::{ELECTS_LABEL, NAMESPACE_LABEL, PAUSED, REPORT, v2::Gateway},
    views::{Pod, Vip},
};
use serde_json::{Value, json};
use sim::NAMESPACE;

use crate::world::{World, assert_starts, batch, via};

const FIRST: &str = "198.51.100.60";
const SECOND: &str = "198.51.100.61";
const SOURCE: &str = "10.17.0.5";

fn pod(host: u8) -> String {
    format!("{NAMESPACE}/gw{host}")
}

fn elect(world: &mut World, host: u8) {
    let running = json!([{"name": "agent", "state": {"running": {}}}]);
    let labels = json!({ELECTS_LABEL: "true", NAMESPACE_LABEL: "shop"});
    world
        .api
        .patch::<Pod>(&pod(host), &json!({"metadata": {"labels": labels}, "status": {"containerStatuses": running}}));
}

fn report(world: &mut World, host: u8, report: &Value) {
    world.api.patch::<Pod>(&pod(host), &json!({"metadata": {"annotations": {REPORT: report.to_string()}}}));
}

/// The addresses that Vips ask for, once the controller has caught up.
fn asked(world: &mut World) -> Vec<String> {
    world.settle();
    let mut all: Vec<_> =
        world.api.cluster.vips.iter().flat_map(|(_, vip)| &vip.asked).map(ToString::to_string).collect();
    all.sort();
    all
}

/// Plays kube-ovn.
fn reserve(world: &mut World) {
    world.settle();
    for (name, address) in
        world.api.cluster.vips.iter().map(|(key, it)| (key.name.clone(), it.asked[0])).collect::<Vec<_>>()
    {
        world.api.patch::<Vip>(&name, &json!({"status": {"v4ip": address}}));
    }
}

/// Two replicas, of which the first holds.
fn serving() -> World {
    let mut world = World::with(&batch(&json!({"egressIPs": [FIRST]})), &[1, 2]);
    for (host, held) in [(1, json!([FIRST])), (2, json!([]))] {
        elect(&mut world, host);
        report(&mut world, host, &json!({"term": 1, "held": held}));
    }
    reserve(&mut world);
    world.rolled_out("shop/exit", 0);
    assert_starts(&world.condition("Ready"), "True");
    world
}

fn holders(world: &mut World) -> Vec<Value> {
    world.settle();
    let members = world.api.get::<Gateway>("shop/exit")["status"]["members"].as_array().unwrap();
    members.iter().filter(|member| member["egressIPs"].is_array()).map(|member| member["pod"].clone()).collect()
}

#[test]
fn agents_learn_of_an_address_once_it_is_reserved_and_it_is_released_once_they_have_let_go() {
    let mut world = serving();
    world.api.gateway("shop/exit", &json!({"egressIPs": [SECOND]}));
    assert_starts(&world.condition("Ready"), "False AddressNotReserved: waiting for kube-ovn to reserve 198.51.100.61");
    assert_eq!(world.settings(&pod(1))["egress"]["addresses"], json!([]));
    reserve(&mut world);
    assert_eq!(world.settings(&pod(1))["egress"]["addresses"], json!([SECOND]));
    assert_eq!(world.settings(&pod(1))["egress"]["peers"][0]["internal"], json!(["10.16.9.2"]));
    assert!(world.condition("Ready").ends_with("waiting for a replica to report that it holds the egress addresses"));
    assert_eq!(asked(&mut world), [FIRST, SECOND]);

    report(&mut world, 1, &json!({"term": 1, "held": [SECOND]}));
    assert_eq!(asked(&mut world), [SECOND]);
    assert_starts(&world.condition("Ready"), "True");
}

#[test]
fn a_deleted_vip_is_made_again_and_its_address_stays_in_use() {
    let mut world = serving();
    let name = world.api.cluster.vips.keys().next().unwrap().name.clone();
    world.api.remove::<Vip>(&name);
    assert_eq!(asked(&mut world), [FIRST]);
    assert_eq!(world.settings(&pod(1))["egress"]["addresses"], json!([FIRST]));
}

#[test]
fn traffic_goes_to_the_holder_of_the_latest_term_and_without_one_to_any_replica() {
    let mut world = serving();
    assert_eq!((world.fate(SOURCE), holders(&mut world)), (via(&[1]), vec![json!("gw1")]));
    report(&mut world, 2, &json!({"term": 2, "held": [FIRST]}));
    assert_eq!((world.fate(SOURCE), holders(&mut world)), (via(&[2]), vec![json!("gw2")]));
    report(&mut world, 2, &json!({"term": 2, "fault": "the external interface net1 is down"}));
    assert_eq!((world.fate(SOURCE), holders(&mut world)), (via(&[1, 2]), vec![]));
    assert!(world.condition("Ready").ends_with("pod gw2: the external interface net1 is down"));
}

#[test]
fn a_pod_whose_own_address_its_successor_waits_for_is_deleted() {
    let mut world = World::with(&batch(&json!({"external": {"ips": [FIRST, SECOND]}})), &[60, 61]);
    world.api.gateway("shop/exit", &json!({"external": {"ips": null}, "egressIPs": [FIRST]}));
    assert_eq!(asked(&mut world), [""; 0]);
    assert!(world.condition("Ready").ends_with("is pod gw60's own address until that pod is replaced"));
    assert_eq!(world.settings(&pod(60))["egress"], Value::Null);

    world.delete_pod(&pod(61));
    world.replica("shop/exit", 1);
    elect(&mut world, 1);
    assert!(world.settle().iter().any(|write| write.contains(&format!("delete Pod {}", pod(60)))));
}

#[test]
fn a_paused_gateway_keeps_its_vip_and_one_that_is_gone_keeps_it_for_as_long_as_its_pods() {
    let mut world = serving();
    world.api.patch::<Gateway>("shop/exit", &json!({"metadata": {"annotations": {PAUSED: "true"}}}));
    world.api.gateway("shop/exit", &json!({"egressIPs": [SECOND]}));
    assert_eq!(asked(&mut world), [FIRST]);
    world.api.remove::<Gateway>("shop/exit");
    world.run_for(Duration::from_mins(1));
    assert_eq!(asked(&mut world), [FIRST]);
    world.delete_pod(&pod(1));
    world.delete_pod(&pod(2));
    assert_eq!(asked(&mut world), [""; 0]);
}
