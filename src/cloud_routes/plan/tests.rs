use serde_json::json;

use super::*;

const MAC: &str = "fa:16:3e:00:00:01";

fn node(name: &str, cidr: &str, addresses: &[&str]) -> Node {
    let addresses = addresses.iter().map(|address| address.parse().unwrap()).collect();
    Node { name: name.into(), uid: name.into(), cidrs: vec![cidr.parse().unwrap()], addresses }
}

/// Named after its address.
fn port(address: &str, pairs: &[&str]) -> Port {
    let pairs: Vec<_> = pairs.iter().map(|pair| json!({"ip_address": pair, "mac_address": MAC})).collect();
    let fixed = json!([{"subnet_id": "nodes", "ip_address": address}]);
    serde_json::from_value(
        json!({"id": address, "mac_address": MAC, "fixed_ips": fixed, "allowed_address_pairs": pairs}),
    )
    .unwrap()
}

fn cloud(routes: &[(&str, &str)], ports: Vec<Port>) -> Cloud {
    let routes = routes.iter().map(|(net, hop)| Route { destination: (*net).into(), nexthop: (*hop).into() }).collect();
    Cloud { features: Features { atomic_routes: true, pairs: true }, routes, subnets: ["nodes".into()].into(), ports }
}

fn record(routes: &[(&str, &str)]) -> Routes {
    routes.iter().map(|(net, hop)| (net.parse().unwrap(), hop.parse().unwrap())).collect()
}

fn with_record(nodes: &[Node], cloud: &Cloud, recorded: &[(&str, &str)]) -> Plan {
    plan(nodes, cloud, &record(recorded), &["10.0.0.0/16".parse().unwrap(), "fd00::/48".parse().unwrap()])
}

/// Every route is on record.
fn planned(nodes: &[Node], routes: &[(&str, &str)], ports: Vec<Port>) -> Plan {
    with_record(nodes, &cloud(routes, ports), routes)
}

#[test]
fn only_a_route_on_record_is_removed() {
    let routes = ["0.0.0.0/0", "10.0.0.0/15", "10.0.7.0/24", "nonsense", "10.0.255.0/24"].map(|net| (net, "192.0.2.9"));
    let plan = with_record(&[], &cloud(&routes, vec![]), &routes[4..]);
    assert_eq!(plan.changes(), ["remove the route to 10.0.255.0/24 via 192.0.2.9"]);
}

#[test]
fn a_nodes_route_is_adopted_and_one_to_someone_elses_machine_is_reported() {
    let (nodes, ports) = ([node("a", "10.0.1.0/24", &["192.0.2.1"])], || {
        vec![port("192.0.2.1", &["10.0.1.0/24"]), port("192.0.2.9", &[])]
    });
    let [own, dead, foreign] = ["192.0.2.1", "192.0.2.7", "192.0.2.9"].map(|hop| ("10.0.1.0/24", hop));
    let plan = with_record(&nodes, &cloud(&[own, dead], ports()), &[]);
    assert_eq!(plan.changes(), ["remove the route to 10.0.1.0/24 via 192.0.2.7"]);
    assert_eq!(plan.record, Some(record(&[own, dead])));

    let plan = with_record(&nodes, &cloud(&[foreign], ports()), &[]);
    assert_eq!((plan.changes(), &plan.record), (vec![], &None));
    assert!(plan.problems["a"][0].contains("a route via 192.0.2.9, which Postern did not make"));
}

#[test]
fn a_live_node_keeps_its_route_whatever_addresses_it_lists() {
    let planned = |node| planned(&[node], &[("10.0.1.0/24", "192.0.2.1")], vec![port("192.0.2.1", &["10.0.1.0/24"])]);
    assert_eq!(planned(node("a", "10.0.1.0/24", &[])), Plan::default());
    let detached = planned(node("a", "10.0.1.0/24", &["198.51.100.1"]));
    assert_eq!(detached.changes(), [""; 0]);
    assert!(detached.problems["a"][0].contains("has no next hop"));
}

#[test]
fn without_pairs_no_port_is_written() {
    let (nodes, stale) = ([node("a", "10.0.1.0/24", &["192.0.2.1"])], [("10.0.2.0/24", "192.0.2.1")]);
    let mut cloud = cloud(&stale, vec![port("192.0.2.1", &["10.0.2.0/24"])]);
    cloud.features.pairs = false;
    let wanted = ["remove the route to 10.0.2.0/24 via 192.0.2.1", "add the route to 10.0.1.0/24 via 192.0.2.1"];
    assert_eq!(with_record(&nodes, &cloud, &stale).changes(), wanted);
}

#[test]
fn another_spelling_of_the_wanted_route_and_pair_is_left_as_it_is() {
    let nodes = [node("a", "fd00:0:0:1::/64", &["2001:db8::1"])];
    let ports = vec![port("2001:db8::1", &["FD00:0:0:0001::/64"])];
    assert_eq!(planned(&nodes, &[("FD00:0000:0:1::/64", "2001:db8::1")], ports).changes(), [""; 0]);
}

#[test]
fn of_two_next_hops_only_the_stale_one_goes() {
    let nodes = [node("a", "10.0.1.0/24", &["192.0.2.2"])];
    let ports = vec![port("192.0.2.1", &["10.0.1.0/24"]), port("192.0.2.2", &["10.0.1.0/24"])];
    let plan = planned(&nodes, &[("10.0.1.0/24", "192.0.2.1"), ("10.0.1.0/24", "192.0.2.2")], ports);
    let wanted = ["remove the route to 10.0.1.0/24 via 192.0.2.1", "remove the pair 10.0.1.0/24 from port 192.0.2.1"];
    assert_eq!(plan.changes(), wanted);
    assert_eq!(plan.stale_routes[0].after, None, "it takes half of the node's traffic, so it waits for nothing");
}

#[test]
fn a_blackhole_outlives_its_pair() {
    let plan = planned(&[], &[("10.0.1.0/24", "192.0.2.1")], vec![port("192.0.2.1", &["10.0.1.0/24", "10.0.2.0/24"])]);
    assert_eq!(plan.stale_routes[0].after.as_deref(), Some("192.0.2.1"));
    assert_eq!(plan.stale_pairs["192.0.2.1"], ["10.0.1.0/24".parse().unwrap()].into());
}

#[test]
fn a_working_route_stays_when_addresses_are_reordered_or_its_port_is_hidden() {
    let nodes = [node("a", "10.0.1.0/24", &["192.0.2.1", "192.0.2.2"])];
    for ports in [vec![port("192.0.2.1", &[]), port("192.0.2.2", &["10.0.1.0/24"])], vec![]] {
        let plan = planned(&nodes, &[("10.0.1.0/24", "192.0.2.2")], ports);
        assert_eq!((plan.changes(), &plan.problems["a"]), (vec![], &vec![]));
    }
}

#[test]
fn of_two_nodes_with_one_cidr_the_routed_one_keeps_it() {
    let nodes = [node("a", "10.0.1.0/24", &["192.0.2.1"]), node("b", "10.0.1.0/24", &["192.0.2.2"])];
    let ports = vec![port("192.0.2.1", &[]), port("192.0.2.2", &["10.0.1.0/24"])];
    let plan = planned(&nodes, &[("10.0.1.0/24", "192.0.2.2")], ports);
    assert_eq!(plan.changes(), [""; 0]);
    assert!(plan.problems["a"][0].contains("also the pod CIDR of b"));
}

#[test]
fn an_address_of_the_other_family_is_no_next_hop() {
    let plan = planned(&[node("a", "10.0.1.0/24", &["2001:db8::1"])], &[], vec![port("2001:db8::1", &[])]);
    assert_eq!(plan.gaps, []);
    assert!(plan.problems["a"][0].contains("no IPv4 address of the node"));
}

#[test]
fn a_pair_for_another_mac_address_neither_counts_nor_goes() {
    let mut port = port("192.0.2.1", &["10.0.1.0/24"]);
    port.allowed_address_pairs[0].mac_address = Some("fa:16:3e:00:00:02".into());
    let (theirs, cidrs) = (port.allowed_address_pairs[0].clone(), ["10.0.1.0/24".parse().unwrap()].into());
    assert_eq!(pairs_with(&port, &cidrs), [theirs.clone(), Pair { mac_address: None, ..theirs.clone() }]);
    assert_eq!(pairs_without(&port, &cidrs), [theirs]);
}
