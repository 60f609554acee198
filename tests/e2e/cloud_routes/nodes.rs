//! Routes follow the nodes, and nothing else is touched.

use anyhow::Result;
use lab::{Json, Kind, RELEASE_NAMESPACE};
use serde_json::json;

use super::world::{World, add_routes, set_pairs};
use crate::turn;

#[test]
fn a_node_is_added_readdressed_replaced_and_removed_in_both_families() -> Result<()> {
    const CIDRS: [&str; 2] = ["10.244.1.0/24", "fd00:244:0:1::/64"];
    let _turn = turn::sandbox();
    let world = World::start("life")?;
    let _postern = world.serve(&[])?;

    // kubernetes/kubernetes#59421: the IPv6 address comes first.
    let first = world.project.add_port(&["2001:db8::11", "192.0.2.11"])?;
    let groups = world.port(&first)?["security_groups"].take();
    world.node("a", &CIDRS, &["2001:db8::11", "198.51.100.11", "192.0.2.11"])?;
    world.until_routed("a")?;
    assert_eq!(world.project.routes()?, ["10.244.1.0/24 via 192.0.2.11", "fd00:244:0:1::/64 via 2001:db8::11"]);
    // 2482: pods reach each other only if the pairs are there too.
    assert_eq!(world.pairs(&first)?, CIDRS);
    // kubernetes/kubernetes#51755
    assert_eq!((groups.items().len(), &world.port(&first)?["security_groups"]), (1, &groups));
    assert_eq!(world.sandbox.api.get(Kind::NODE, "", "a")?.condition("Ready")["reason"], "KubeletNotReady");

    let second = world.project.add_port(&["192.0.2.12", "2001:db8::12"])?;
    world.readdress("a", &["192.0.2.12", "2001:db8::12"])?;
    world.until_pairs(&second, &CIDRS)?;
    assert_eq!(world.project.routes()?, ["10.244.1.0/24 via 192.0.2.12", "fd00:244:0:1::/64 via 2001:db8::12"]);
    assert_eq!(world.pairs(&first)?, [""; 0]);

    // A cloud provider can take a node's addresses away for a moment.
    world.readdress("a", &[])?;
    world.machine("witness", &["10.244.9.0/24"], &["192.0.2.19"])?;
    world.until_routed("witness")?;
    assert_eq!((world.project.routes()?.len(), &world.condition("a")?["status"]), (3, &json!("False")));
    world.readdress("a", &["192.0.2.12", "2001:db8::12"])?;
    world.remove("witness")?;

    // kubernetes/kubernetes#56258 and #62729: a reused CIDR ends with one next hop.
    world.remove("a")?;
    world.node("b", &CIDRS, &["192.0.2.11", "2001:db8::11"])?;
    world.until_routed("b")?;
    assert_eq!(world.project.routes()?, ["10.244.1.0/24 via 192.0.2.11", "fd00:244:0:1::/64 via 2001:db8::11"]);
    assert_eq!((world.pairs(&first)?.len(), world.pairs(&second)?.len()), (2, 0));

    // 2256: the node's address is no longer known, and the route still goes.
    world.remove("b")?;
    world.until_routes(&[])?;
    assert_eq!(world.pairs(&first)?, [""; 0]);
    Ok(())
}

#[test]
fn observe_writes_nothing_and_manage_touches_only_what_is_ours() -> Result<()> {
    // 3128, gardener-extension-provider-openstack#1219 and kubernikus#40: others share the router.
    const FOREIGN: [&str; 3] =
        ["10.0.0.0/8 via 192.0.2.50", "10.244.0.0/15 via 192.0.2.50", "10.244.200.0/24 via 192.0.2.50"];
    let _turn = turn::sandbox();
    let world = World::start("owners")?;
    let other = world.project.add_port(&["192.0.2.50"])?;
    set_pairs(&world.project, &other, ["10.244.0.0/16", "10.244.9.0/24", "10.245.1.0/24"])?;
    add_routes(&world.project, &FOREIGN)?;
    // Neutron keeps these spellings, and removes a route by no other.
    let stale = ["10.244.9.0/24 via 192.0.2.50", "10.244.3.5/24 via 192.0.2.99", "FD00:0244:0:9::/64 via 2001:db8::99"];
    add_routes(&world.project, &stale)?;
    let metadata = json!({"namespace": RELEASE_NAMESPACE, "name": "postern-routes"});
    let record = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {&world.project.router: stale.join("\n")}});
    world.sandbox.server.apply(&record.to_string())?;
    let port = world.machine("a", &["10.244.1.0/24"], &["192.0.2.11"])?;
    world.node("elsewhere", &["10.250.0.0/24"], &["192.0.2.50"])?;

    let observer = world.serve(&["mode=observe", "resyncSeconds=1"])?;
    observer.until_logged("add the route to 10.244.1.0/24 via 192.0.2.11")?;
    world.until_next_pass()?;
    assert_eq!(observer.metric("postern_pending_changes")?, 6);
    assert_eq!(world.tap.seen("").len(), world.tap.seen("GET ").len());
    assert!(world.condition("a")?.is_null() && !observer.log().contains("forbidden"));
    drop(observer);

    let postern = world.serve(&["resyncSeconds=1"])?;
    world.until_routed("a")?;
    assert_eq!(world.project.routes()?, [FOREIGN[0], FOREIGN[1], "10.244.1.0/24 via 192.0.2.11", FOREIGN[2]]);
    assert_eq!(world.pairs(&other)?, ["10.244.0.0/16", "10.245.1.0/24"]);
    world.until_warned("elsewhere", "PodCIDRNotManaged", "10.250.0.0/24")?;
    assert!(world.condition("elsewhere")?.is_null());

    set_pairs(&world.project, &port, ["192.0.2.200"])?;
    world.until_pairs(&port, &["10.244.1.0/24", "192.0.2.200"])?;

    world.until_next_pass()?;
    let writes = || anyhow::Ok((world.tap.seen("PUT ").len(), postern.metric("postern_writes_total")?));
    let before = writes()?;
    world.until_next_pass()?;
    assert_eq!(writes()?, before, "a pass with nothing to do wrote something");
    Ok(())
}

/// 2089
#[test]
fn twenty_new_nodes_share_a_few_route_calls() -> Result<()> {
    let _turn = turn::quiet_sandbox();
    let world = World::start("twenty")?;
    // Neutron is slow to make ports, so two nodes share each. With the router's, they still fill more than a page.
    let addresses: Vec<_> = (10..30).map(|number| format!("192.0.2.{number}")).collect();
    let addresses: Vec<_> = addresses.iter().map(String::as_str).collect();
    let ports = addresses.chunks(2).map(|two| world.project.add_port(two)).collect::<Result<Vec<_>>>()?;
    let postern = world.serve(&[])?;
    postern.until_logged("reconciling")?;
    for (number, address) in addresses.iter().enumerate() {
        world.node(&format!("n{number}"), &[&format!("10.244.{number}.0/24")], &[address])?;
    }
    (0..20).try_for_each(|number| world.until_routed(&format!("n{number}")))?;

    assert_eq!(world.project.routes()?.len(), 20);
    assert_eq!(world.pairs(&ports[9])?, ["10.244.18.0/24", "10.244.19.0/24"]);
    let calls = world.tap.seen("PUT /v2.0/routers").len();
    assert!(calls <= 4, "{calls} calls");
    assert!(!world.tap.seen("marker=").is_empty(), "the ports fitted on one page");
    assert_eq!(postern.metric("postern_cloud_routes_nodes{state=\"routed\"}")?, 20);
    Ok(())
}

#[test]
fn a_route_needs_no_pair_without_port_security_or_without_the_extension() -> Result<()> {
    let _turn = turn::sandbox();
    let world = World::start("pairless")?;
    let open = world.machine("open", &["10.244.1.0/24"], &["192.0.2.11"])?;
    let unguarded = json!({"port": {"port_security_enabled": false, "security_groups": []}});
    world.project.call(&format!("PUT ports/{open}"), unguarded)?;
    world.set_secret("clouds.yaml", &world.project.clouds_yaml()?)?;
    let _postern = world.serve(&["secretKey=clouds.yaml", &format!("routerId={}", world.project.router)])?;
    world.until_routed("open")?;

    // 2491
    world.tap.hide(&["allowed-address-pairs"]);
    world.machine("guarded", &["10.244.2.0/24"], &["192.0.2.12"])?;
    world.until_routed("guarded")?;
    assert_eq!(world.project.routes()?, ["10.244.1.0/24 via 192.0.2.11", "10.244.2.0/24 via 192.0.2.12"]);
    assert_eq!(world.tap.statuses("PUT /v2.0/ports"), [0; 0]);
    Ok(())
}
