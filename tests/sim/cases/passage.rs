//! Whether packets get through: probes, NetworkPolicies and others' ACLs.

use postern::api::views::{NetworkPolicy, Pod};
use serde_json::{Value, json};

use crate::world::{World, api_pods, assert_starts, batch, via};

const TARGET: &str = "203.0.113.7:443";
const SOURCE: &str = "10.16.0.5";

fn verdict(world: &mut World, host: u8, state: &str) {
    let report =
        json!({"probe": {"target": TARGET, "state": state, "cause": format!("from 198.51.100.{host}: no answer")}});
    let running = json!({"containerStatuses": [{"name": "agent", "state": {"running": {}}}]});
    let pod = json!({"metadata": {"annotations": {"postern.dev/report": report.to_string()}}, "status": running});
    world.api.patch::<Pod>(&format!("postern-system/gw{host}"), &pod);
}

fn serving(spec: &Value) -> World {
    let mut world = World::with(spec, &[10, 11]);
    world.pod("shop/client", &json!({"app": "api"}), SOURCE);
    world.rolled_out("shop/exit", 0);
    world
}

#[test]
fn a_replica_gives_way_only_while_it_alone_fails_the_probe() {
    let mut spec = api_pods();
    json_patch::merge(&mut spec, &json!({"balancing": "ECMP", "probe": {"tcp": TARGET}}));
    let mut world = serving(&spec);
    assert!(world.condition("Ready").contains("waiting for a probe of 203.0.113.7:443 to pass, or for 3 to fail"));
    for (states, hosts, ready) in [
        (["Passing", "Passing"], &[10, 11][..], "True"),
        // The target goes down and comes back, and one replica notices first.
        (["Missed", "Passing"], &[10, 11], "True"),
        (["Failed", "Missed"], &[10, 11], "False ReplicaFailedProbe"),
        (["Failed", "Failed"], &[10, 11], "False ProbeFailed: 2 of 2 replicas carry traffic; no replica can reach"),
        (["Failed", "Recovering"], &[10, 11], "False ReplicaFailedProbe"),
        (["Recovering", "Passing"], &[10, 11], "True"),
        (
            ["Failed", "Passing"],
            &[11],
            "False ReplicaFailedProbe: 1 of 2 replicas carry traffic: pod gw10 has given way",
        ),
        (["Failed", "Missed"], &[11], "False ReplicaFailedProbe"),
        (["Recovering", "Passing"], &[11], "False ReplicaFailedProbe"),
        (["Failed", "Failed"], &[10, 11], "False ProbeFailed"),
        (["Passing", "Passing"], &[10, 11], "True"),
    ] {
        [10, 11].into_iter().zip(states).for_each(|(host, state)| verdict(&mut world, host, state));
        assert_eq!(world.fate(SOURCE), via(hosts), "{states:?}");
        assert_starts(&world.condition("Ready"), ready);
        let blames_node = world.condition("Probed").contains("check the external network of node");
        assert_eq!(blames_node, states == ["Failed", "Passing"], "{states:?}");
    }
}

#[test]
fn a_probe_of_the_clusters_own_addresses_reaches_no_agent() {
    for target in ["10.16.0.9:22", "10.96.0.1:443", "169.254.169.254:80"] {
        let mut world = serving(&batch(&json!({"probe": {"tcp": target}})));
        assert_eq!(world.settings("postern-system/gw10")["probe"], Value::Null);
        assert!(world.condition("Ready").contains("probe an address outside the cluster"), "{target}");
    }
}

#[test]
fn a_network_policy_is_named_while_it_cuts_sources_off_and_readiness_goes_only_with_the_last_source() {
    for spec in [api_pods(), json!({"sources": [{"subnets": ["ovn-default"]}]})] {
        let mut world = serving(&spec);
        let policy = |world: &mut World, name: &str, spec: Value| {
            world.api.remove::<NetworkPolicy>(name);
            world.api.patch::<NetworkPolicy>(name, &json!({"spec": spec}));
            (world.condition("SourcesAllowed"), world.condition("Ready").starts_with("True"))
        };
        let egress = |rules: Value| json!({"podSelector": {}, "policyTypes": ["Egress"], "egress": rules});
        let named = "NetworkPolicy shop/deny allows no egress to the destinations";
        let all = (format!("False AllSourcesBlocked: every source is cut off: {named}"), false);
        assert_eq!(policy(&mut world, "shop/deny", egress(json!([]))), all);
        let inside =
            json!([{"ports": [{"port": 53}]}, {"to": [{"podSelector": {}}, {"ipBlock": {"cidr": "10.16.0.0/16"}}]}]);
        assert_eq!(policy(&mut world, "shop/deny", egress(inside)), all);

        world.pod("other/client", &json!({"app": "api"}), "10.16.0.6");
        assert_eq!(
            world.condition("SourcesAllowed"),
            format!("False SourcesBlocked: some sources are cut off: {named}")
        );
        assert_starts(&world.condition("Ready"), "True");
        world.delete_pod("other/client");
        assert_eq!(world.condition("SourcesAllowed"), all.0);
        let mut partner = egress(json!([{"to": [{"ipBlock": {"cidr": "203.0.113.0/24"}}], "ports": [{"port": 443}]}]));
        partner["podSelector"] = json!({"matchLabels": {"app": "nightly"}});
        let some = format!("False SourcesBlocked: some sources are cut off: {named}");
        assert_eq!(policy(&mut world, "shop/partner", partner.clone()), (some, true));
        partner["podSelector"] = json!({});
        assert_starts(&policy(&mut world, "shop/partner", partner).0, "True");

        let from = |namespace: &str| {
            let peer = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}});
            json!({"podSelector": {}, "ingress": [{"from": [peer]}, {"ports": [{"port": 9445}]}]})
        };
        let (said, is_ready) = policy(&mut world, "postern-system/closed", from("monitoring"));
        assert!(said.contains("NetworkPolicy postern-system/closed does not let") && !is_ready, "{said}");
        assert!(policy(&mut world, "postern-system/closed", from("shop")).1);
    }
}

#[test]
fn an_acl_is_named_only_if_nothing_above_it_allows_any_of_the_traffic() {
    let mut spec = api_pods();
    spec["destinations"] = json!({"include": ["203.0.113.0/24"]});
    let mut world = serving(&spec);
    for (direction, priority, expression, action, is_blocked) in [
        ("from-lport", 1000, "ip4.dst == 203.0.113.7", "drop", false),
        ("to-lport", 1000, "outport == \"gw10.postern-system\"", "drop", true),
        ("to-lport", 1001, "ip4.src == 10.16.0.0/16", "allow", false),
        ("from-lport", 1001, "ip4.src == 10.16.0.5 && ip4.dst != 10.0.0.0/8", "drop", true),
        ("from-lport", 1002, "icmp4 || ip4.dst == 10.16.0.0/16", "allow", true),
        ("from-lport", 1003, "tcp.dst == 443", "allow-related", false),
        ("to-lport", 1002, "ip4.dst == 203.0.113.0/24", "drop", true),
    ] {
        let row =
            json!({"direction": direction, "priority": priority, "match": expression, "action": action, "tier": 2});
        let attach = json!([["acls", "insert", ["named-uuid", "new"]]]);
        world.ovn.edit(json!([
            {"op": "insert", "table": "ACL", "uuid-name": "new", "row": row},
            {"op": "mutate", "table": "Logical_Switch", "where": [["name", "==", "ovn-default"]], "mutations": attach},
        ]));
        let said = world.condition("SourcesAllowed");
        assert_eq!(said.contains(" of switch ovn-default ("), is_blocked, "{expression}: {said}");
        assert_eq!(world.condition("Ready").starts_with("False"), is_blocked && !expression.contains("outport"));
    }
}
