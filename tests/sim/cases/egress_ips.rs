//! The controller's part in egress addresses: their Vips, what the agents are told, and what their reports lead to.

use std::time::Duration;

use postern::api::{
    egress_pool::EgressPool,
    gateway::{ELECTS_LABEL, NAMESPACE_LABEL, PAUSED, REPORT, v2::Gateway},
    views::{BgpConf, Pod, Vip},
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
    let mut world = World::with(&batch(&json!({"egressIPs": [FIRST]})), &[11, 12]);
    for (host, held) in [(11, json!([FIRST])), (12, json!([]))] {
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
    assert_eq!(world.settings(&pod(11))["egress"]["addresses"], json!([]));
    reserve(&mut world);
    assert_eq!(world.settings(&pod(11))["egress"]["addresses"], json!([SECOND]));
    assert_eq!(world.settings(&pod(11))["egress"]["peers"][0]["internal"], json!(["10.16.9.12"]));
    assert!(world.condition("Ready").ends_with("waiting for a replica to report that it holds the egress addresses"));
    assert_eq!(asked(&mut world), [FIRST, SECOND]);

    report(&mut world, 11, &json!({"term": 1, "held": [SECOND]}));
    assert_eq!(asked(&mut world), [SECOND]);
    assert_starts(&world.condition("Ready"), "True");
}

#[test]
fn a_deleted_vip_is_made_again_and_its_address_stays_in_use() {
    let mut world = serving();
    let name = world.api.cluster.vips.keys().next().unwrap().name.clone();
    world.api.remove::<Vip>(&name);
    assert_eq!(asked(&mut world), [FIRST]);
    assert_eq!(world.settings(&pod(11))["egress"]["addresses"], json!([FIRST]));
}

#[test]
fn traffic_goes_to_the_holder_of_the_latest_term_and_without_one_to_any_replica() {
    let mut world = serving();
    assert_eq!((world.fate(SOURCE), holders(&mut world)), (via(&[11]), vec![json!("gw11")]));
    report(&mut world, 12, &json!({"term": 2, "held": [FIRST]}));
    assert_eq!((world.fate(SOURCE), holders(&mut world)), (via(&[12]), vec![json!("gw12")]));
    report(&mut world, 12, &json!({"term": 2, "fault": "the external interface net1 is down"}));
    assert_eq!((world.fate(SOURCE), holders(&mut world)), (via(&[11, 12]), vec![]));
    assert!(world.condition("Ready").ends_with("pod gw12: the external interface net1 is down"));
}

#[test]
fn a_pod_whose_own_address_its_successor_waits_for_is_deleted() {
    let mut world = World::with(&batch(&json!({"external": {"ips": [FIRST, SECOND]}})), &[60, 61]);
    world.api.gateway("shop/exit", &json!({"external": {"ips": []}, "egressIPs": [FIRST]}));
    assert_eq!(asked(&mut world), [""; 0]);
    assert_starts(&world.condition("Ready"), "False Processing: 198.51.100.60 is pod gw60's own address until");
    assert_eq!(world.settings(&pod(60))["egress"], Value::Null);

    world.delete_pod(&pod(61));
    world.replica("shop/exit", 11);
    elect(&mut world, 11);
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
    world.delete_pod(&pod(11));
    world.delete_pod(&pod(12));
    assert_eq!(asked(&mut world), [""; 0]);
}

#[test]
fn pods_whose_own_addresses_are_added_go_one_at_a_time() {
    let mut world = serving();
    world.api.terminate::<Pod>(&pod(12));
    world.api.gateway("shop/exit", &json!({"egressIPs": [FIRST, "198.51.100.11", "198.51.100.13"]}));
    let deletions = |world: &mut World| world.settle().iter().filter(|write| write.contains("delete Pod")).count();
    assert_eq!(deletions(&mut world), 0);
    world.delete_pod(&pod(12));
    world.replica("shop/exit", 13);
    elect(&mut world, 13);
    assert_eq!(deletions(&mut world), 1);
}

#[test]
fn a_gateway_that_gives_up_its_egress_addresses_uses_them_until_its_pods_are_replaced() {
    let mut world = serving();
    world.api.gateway("shop/exit", &json!({"egressIPs": []}));
    assert_eq!(world.settings(&pod(11))["egress"]["addresses"], json!([FIRST]));
    world.api.gateway("shop/exit", &json!({"external": {"ips": [FIRST, SECOND]}}));
    assert_eq!(world.settings(&pod(11))["egress"]["addresses"], json!([]));
}

#[test]
fn a_deleted_gateway_stays_until_its_vip_is_gone() {
    let mut world = serving();
    world.api.terminate::<Gateway>("shop/exit");
    world.run_for(Duration::from_mins(1));
    assert_eq!((asked(&mut world), world.api.cluster.gateways.len()), (vec![FIRST.into()], 1));
    world.delete_pod(&pod(11));
    world.delete_pod(&pod(12));
    assert_eq!((asked(&mut world), world.api.cluster.gateways.len()), (vec![], 0));
}

#[test]
fn a_deleted_gateway_does_not_wait_for_kube_ovn_which_is_reminded_to_finalize_its_vip() {
    let mut world = serving();
    let name = world.api.cluster.vips.keys().next().unwrap().name.clone();
    world.api.terminate::<Vip>(&name);
    world.api.terminate::<Gateway>("shop/exit");
    world.run_for(Duration::from_mins(1));
    assert_eq!((world.api.cluster.vips.len(), world.api.cluster.gateways.len()), (1, 0));
    let touches = world.written.iter().filter(|write| write.contains(&format!("update Vip {name}"))).count();
    assert!((3..=4).contains(&touches), "{:#?}", world.written);
}

#[test]
fn a_pause_does_not_keep_a_withdrawn_address_reserved() {
    let mut world = serving();
    world.api.patch::<Gateway>("shop/exit", &json!({"metadata": {"annotations": {PAUSED: "true"}}}));
    let pool =
        json!({"subnet": "external", "addresses": [FIRST], "namespaceSelector": {"matchLabels": {"team": "other"}}});
    world.api.patch::<EgressPool>("other", &json!({"spec": pool}));
    world.delete_pod(&pod(11));
    world.delete_pod(&pod(12));
    assert_eq!(asked(&mut world), [""; 0]);
}

#[test]
fn a_vip_gives_up_a_drawn_address_that_another_gateway_lists() {
    let mut world = serving();
    let name = world.api.cluster.vips.keys().next().unwrap().name.clone();
    // In a dual-stack subnet it would be of the other family.
    world.api.patch::<Vip>(&name, &json!({"status": {"v6ip": SECOND}}));
    world.api.gateway("shop/other", &json!({"egressIPs": [SECOND], "sources": [{"cidrs": ["10.16.7.0/24"]}]}));
    assert_eq!(asked(&mut world), [FIRST, SECOND]);
}

#[test]
fn an_announced_address_waits_for_the_pods_that_had_it_and_a_new_pod_gets_its_peers_from_the_others() {
    const ANNOUNCED: &str = "100.127.0.10";
    let mut world = World::new();
    let peers = json!({"spec": {"localASN": 65001, "peerASN": 65000, "neighbours": ["198.51.100.1"]}});
    world.api.patch::<BgpConf>("peers", &peers);
    let spec = batch(&json!({"egressIPs": [ANNOUNCED], "bgpConf": "peers"}));
    world.gateway("shop/exit", &spec, &[11]);
    elect(&mut world, 11);
    let told = |world: &mut World, host| world.settings(&pod(host))["egress"]["addresses"].clone();
    assert_eq!(told(&mut world, 11), json!([ANNOUNCED]));

    let pause = |to: Value| json!({"metadata": {"annotations": {PAUSED: to}}});
    world.api.patch::<Gateway>("shop/exit", &pause("true".into()));
    world.api.gateway("shop/exit", &json!({"egressIPs": ["100.127.0.11"]}));
    world.gateway("shop/next", &spec, &[21]);
    elect(&mut world, 21);
    assert_eq!(told(&mut world, 21), json!([]));
    assert_starts(&world.condition_of("shop/next", "Ready"), "False AddressNotReserved: waiting for another gateway's");
    world.api.patch::<Gateway>("shop/exit", &pause(Value::Null));
    assert_eq!(told(&mut world, 21), json!([ANNOUNCED]));

    world.api.remove::<BgpConf>("peers");
    world.replica("shop/next", 22);
    assert_eq!(world.settings(&pod(22))["bgp"]["localAsn"], 65001);
}
