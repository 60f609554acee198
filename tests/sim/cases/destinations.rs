//! Ports, names, and what becomes of the rest.

use postern::api::views::Service;
use serde_json::json;

use sim::Fate;

use crate::world::{World, assert_starts, batch, via};

const SOURCE: &str = "10.17.0.5";

#[test]
fn each_port_goes_to_its_gateway_until_one_takes_the_rest_to_drop_it() {
    let mut world = World::with(&batch(&json!({"destinations": {"ports": [{"port": 443}]}})), &[10]);
    world.gateway("mall/exit", &batch(&json!({"destinations": {"ports": [{"port": 80, "endPort": 90}]}})), &[20]);
    let fates = |world: &World| [443, 90, 91].map(|port| world.unaided(SOURCE, &format!("203.0.113.7:{port}")));
    assert_eq!(fates(&world), [via(&[10]), via(&[20]), Fate::Node]);
    assert_starts(&world.condition_of("mall/exit", "Shadowed"), "False");

    world.api.gateway("mall/exit", &json!({"destinations": {"otherwise": "Drop"}}));
    world.settle();
    assert_eq!(fates(&world), [via(&[10]), via(&[20]), via(&[20])]);
    assert_starts(&world.condition_of("mall/exit", "Shadowed"), "True");
}

#[test]
fn lookups_follow_the_name_servers_service_and_nothing_leaks_while_there_is_none() {
    let mut world = World::with(&batch(&json!({"destinations": {"names": ["a.example"], "otherwise": "Drop"}})), &[10]);
    assert_starts(&world.condition("Ready"), "False NoResolver");
    assert_ne!(world.fate(SOURCE), Fate::Node);
    for address in ["10.96.0.10", "10.96.0.11"] {
        world.api.patch::<Service>("kube-system/kube-dns", &json!({"spec": {"clusterIPs": [address]}}));
        let resolvers = json!([{"address": address, "isOutside": false}]);
        assert_eq!(world.settings("postern-system/gw10")["dns"]["resolvers"], resolvers);
    }
}

#[test]
fn a_listed_resolver_that_no_service_has_is_reported_until_one_does() {
    let destinations = json!({"names": ["a.example"], "resolvers": ["10.96.0.53"], "otherwise": "Drop"});
    let mut world = World::with(&batch(&json!({"destinations": destinations})), &[10]);
    let is_reported = |world: &mut World| world.condition("Ready").contains("no Service has the address 10.96.0.53");
    assert!(is_reported(&mut world));
    world.api.patch::<Service>("shop/dns", &json!({"spec": {"clusterIPs": ["10.96.0.53"]}}));
    assert!(!is_reported(&mut world));
    world.api.remove::<Service>("shop/dns");
    assert!(is_reported(&mut world));
}
