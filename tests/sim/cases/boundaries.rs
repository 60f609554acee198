//! What a gateway must leave alone, and what it cannot carry.

use postern::api::views::{EndpointSlice, Node, Pod, Pool, Service, Subnet, Vpc};
use serde_json::{Value, json};

use sim::Fate;

use crate::world::{World, api_pods, assert_starts, batch, via};

fn api_server_at(world: &mut World, address: &str) {
    world.api.patch::<EndpointSlice>("default/kubernetes", &json!({"endpoints": [{"addresses": [address]}]}));
    world.settle();
}

#[test]
fn the_api_server_and_link_local_addresses_are_never_captured() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    api_server_at(&mut world, "192.0.2.10");
    assert_eq!(["192.0.2.10", "169.254.20.10"].map(|to| world.unaided("10.17.0.5", to)), [Fate::Node, Fate::Node]);
    api_server_at(&mut world, "192.0.2.20");
    assert_eq!(["192.0.2.10", "192.0.2.20"].map(|to| world.unaided("10.17.0.5", to)), [via(&[10]), Fate::Node]);
}

#[test]
fn a_custom_vpcs_destinations_lack_the_cluster_as_it_grows_unless_that_is_opened() {
    let mut world = World::new();
    world.api.patch::<Vpc>("tenant", &json!({"status": {"router": "tenant", "defaultLogicalSwitch": "own"}}));
    world.api.subnet("own", &json!({"vpc": "tenant", "cidrBlock": "192.168.0.0/24"}));
    world.gateway(
        "shop/exit",
        &json!({"vpc": "tenant", "whenUnavailable": "Drop", "sources": [{"subnets": ["own"]}]}),
        &[],
    );
    api_server_at(&mut world, "192.0.2.10");
    world
        .api
        .patch::<Node>("node1", &json!({"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.11"}]}}));
    let captured = |world: &mut World| {
        world.settle();
        let sets = &world.rows().address_sets;
        let (_, set) = sets.iter().find(|(name, _)| name.ends_with("destinations.ip4")).unwrap();
        let holds = |to: &str| set.iter().any(|network| network.contains(&to.parse::<std::net::IpAddr>().unwrap()));
        ["192.0.2.10", "192.0.2.11", "10.17.0.5", "10.96.0.1", "198.51.100.1", "192.0.2.12"].map(holds)
    };
    assert_eq!(captured(&mut world), [false, false, false, false, true, true]);
    world.config.open_to_custom_vpcs = ["192.0.2.11/32", "10.0.0.0/8"].iter().map(|it| it.parse().unwrap()).collect();
    world.restart();
    assert_eq!(captured(&mut world), [false, true, true, false, true, true]);
}

#[test]
fn only_ports_that_a_node_delivers_to_pods_are_exempt() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    let mut exempt = |patch: Value| {
        world.api.patch::<Service>("mall/web", &patch);
        world.settle();
        let marks = &world.rows().marks;
        marks.iter().find(|mark| mark.name == "services").map(|mark| mark.expression.clone())
    };
    let spec =
        json!({"clusterIPs": ["10.96.0.9"], "externalIPs": ["203.0.113.9", "2001:db8::9"], "ports": [{"port": 443}]});
    assert_eq!(exempt(json!({"spec": spec})), None, "without a selector its endpoints can be outside");
    let selecting = exempt(json!({"spec": {"selector": {"app": "web"}}}));
    assert_eq!(selecting.unwrap(), "(ip4.dst == {203.0.113.9} && tcp.dst == 443)");
    let ingress =
        json!([{"ip": "203.0.113.10", "ipMode": "Proxy"}, {"ip": "203.0.113.11"}, {"hostname": "web.example"}]);
    let balanced = exempt(json!({"status": {"loadBalancer": {"ingress": ingress}}}));
    assert_eq!(balanced.unwrap(), "(ip4.dst == {203.0.113.9, 203.0.113.11} && tcp.dst == 443)");
}

#[test]
fn agents_are_told_of_sources_that_leave_and_of_no_other_pod() {
    let mut spec = api_pods();
    spec["sources"].as_array_mut().unwrap().push(json!({"cidrs": ["10.16.2.0/24"]}));
    let mut world = World::with(&spec, &[10]);
    for (name, app, address) in
        [("a", "api", "10.16.1.1"), ("b", "api", "10.16.1.2"), ("c", "", "10.16.2.3"), ("d", "", "10.16.1.4")]
    {
        world.pod(&format!("shop/{name}"), &json!({"app": app}), address);
    }
    assert!(world.settings("postern-system/gw10")["departed"].is_null());
    let [first, second, _] = ["shop/a", "shop/c", "shop/d"].map(|name| world.delete_pod(name));
    let departed = json!([{"at": first, "source": "10.16.1.1/32"}, {"at": second, "source": "10.16.2.3/32"}]);
    assert_eq!(world.settings("postern-system/gw10")["departed"], departed);
    world.restart();
    assert_eq!(world.settle(), [""; 0]);

    world.pod("shop/e", &json!({}), "10.16.1.5");
    world.run_for(std::time::Duration::from_mins(1));
    world.delete_pod("shop/e");
    let now = world.now.0.as_millis();
    world.api.patch::<Pod>("shop/b", &json!({"metadata": {"labels": {"app": "other"}}}));
    assert_eq!(world.settings("postern-system/gw10")["departed"], json!([{"at": now, "source": "10.16.1.2/32"}]));
}

#[test]
fn a_subnet_that_bypasses_the_router_selects_nothing_and_the_status_says_so() {
    let mut spec = api_pods();
    spec["internal"] = json!({"subnet": "ovn-default"});
    let mut world = World::with(&spec, &[10]);
    world.pod("shop/api", &json!({"app": "api"}), "10.17.0.5");
    world.ovn.add_port("api.shop", "batch", "10.17.0.5", None);
    assert_eq!(world.fate("10.17.0.5"), via(&[10]));
    world.api.subnet("batch", &json!({"vlan": "vlan7"}));
    world.settle();
    assert_eq!(world.api.get::<postern::api::gateway::v2::Gateway>("shop/exit")["status"]["selectedPods"], 0);

    world.api.gateway("shop/exit", &batch(&json!({})));
    assert_starts(&world.condition("Ready"), "False SubnetNotRouted: source Subnet batch has no port");
    world.api.subnet("ovn-default", &json!({"vlan": "vlan8"}));
    assert!(world.condition("Ready").contains("internal Subnet ovn-default has no port"));
}

#[test]
fn an_interconnected_internal_subnet_is_entered_by_the_routers_address() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    let spec = json!({"vlan": "vlan8", "u2oInterconnection": true});
    world.api.patch::<Subnet>("ovn-default", &json!({"spec": spec, "status": {"u2oInterconnectionIP": "10.16.0.9"}}));
    assert_eq!(world.settings("postern-system/gw10")["families"][0]["internal"]["gateway"], "10.16.0.9");
}

#[test]
fn a_private_subnet_keeps_the_gateway_from_being_ready_only_if_it_drops_its_traffic() {
    let mut world = World::with(&batch(&json!({"destinations": {"include": ["203.0.113.0/24"]}})), &[10]);
    world.rolled_out("shop/exit", 0);
    world.api.subnet("batch", &json!({"private": true}));
    assert_starts(&world.condition("Ready"), "False SubnetIsPrivate: Subnet batch");
    world.api.subnet("batch", &json!({"allowSubnets": ["203.0.113.0/24"]}));
    assert_starts(&world.condition("Ready"), "True");
    world.api.subnet("ovn-default", &json!({"private": true, "allowSubnets": ["0.0.0.0/0", "::/0"]}));
    assert_starts(&world.condition("Ready"), "False SubnetIsPrivate: Subnet ovn-default");
}

#[test]
fn a_pool_that_kube_ovn_cannot_allocate_from_is_named() {
    let mut world = World::new();
    world.api.subnet("external", &json!({"excludeIps": ["198.51.100.1..198.51.100.99"]}));
    world.api.patch::<Pool>("kept", &json!({"spec": {"subnet": "external", "ips": ["198.51.100.20"]}}));
    world.gateway("shop/exit", &batch(&json!({"external": {"ipPool": "kept"}})), &[]);
    let ready = world.condition("Ready");
    assert!(ready.starts_with("False ReconcileWorkloadFailed") && ready.contains("excludeIps"), "{ready}");
}

/// OVN drops a match that names a group with no port on the switch.
#[test]
fn an_acl_names_no_port_group_but_its_own() {
    let mut spec = api_pods();
    spec["sources"].as_array_mut().unwrap().push(json!({"cidrs": ["10.17.0.8/29"]}));
    let world = World::with(&spec, &[10]);
    let acls = &world.rows().acls;
    assert!(acls.iter().any(|acl| acl.name == "senders.in_cidrs.ip4"));
    for acl in acls {
        let mut named = acl.expression.split('@').skip(1).filter_map(|rest| rest.split([' ', ',', '}']).next());
        assert!(named.all(|group| group == acl.port_group), "{acl:?}");
    }
}
