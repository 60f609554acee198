//! Whose traffic a gateway takes, and to where.

use std::collections::BTreeSet;

use serde_json::json;

use super::cluster::{LAB, nbctl, outside_address};
use super::gateway::{Gateway, exits};
use super::net::ip;
use super::scene::{Scene, gateway_manifest};
use super::traffic::{Flow, Held, Witness};
use super::wait::until;
use crate::turn;

#[test]
fn sources_come_and_go_without_a_restart_or_a_broken_connection() {
    let _turn = turn::shared();
    let scene = Scene::new(15);
    let steady = json!({"subnets": [scene.subnet()]});
    let gateway = scene.gateway("main", json!({"replicas": 2, "sources": [steady]}));
    // In the gateway's own internal subnet.
    let (resident, guest) = (scene.client("resident", &format!("{}-pods", scene.name)), scene.client("guest", ""));
    let (replicas, by_node) = (gateway.ready(2), guest.node_exits());
    let all = exits(&replicas);
    resident.until_exit_in(&all);
    guest.until_exit_in(&by_node);
    assert_every_set_exists(&gateway);
    let (held, incarnations) = (Held::new(resident.iter().map(Flow::connect)), gateway.incarnations());

    // Bare addresses.
    let own: Vec<_> = guest.iter().map(|flow| flow.from).collect();
    gateway.edit(&json!({"sources": [steady, {"cidrs": own}]}));
    guest.until_exit_in(&all);

    let _routes: Vec<_> = own
        .iter()
        .zip(&replicas[0].exits)
        .map(|(source, via)| LAB.route_back(&source.to_string(), *via).unwrap())
        .collect();
    gateway.edit(&json!({"sources": [steady, scene.select("guest"), {"cidrs": own, "snat": false}]}));
    guest.until_exit_in(&own);

    gateway.edit(&json!({"sources": [steady, scene.select("guest")]}));
    guest.until_exit_in(&all);
    gateway.edit(&json!({"sources": [steady]}));
    guest.until_exit_in(&by_node);

    assert_every_set_exists(&gateway);
    held.assert_unbroken();
    assert_eq!(gateway.incarnations(), incarnations);
}

/// A match that names a missing set is an error on every node, which the northbound database does not show.
fn assert_every_set_exists(gateway: &Gateway) {
    let mut sets: BTreeSet<_> = gateway.rows("Address_Set", "name").into_iter().collect();
    sets.extend(
        gateway.rows("Port_Group", "name").iter().flat_map(|group| ["4", "6"].map(|n| format!("{group}_ip{n}"))),
    );
    let matches = gateway.rows("Logical_Router_Policy", "match");
    assert!(!matches.is_empty());
    for named in matches.iter().flat_map(|text| text.split('$').skip(1)) {
        let name = named.split(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c)).next().unwrap();
        assert!(sets.contains(name), "a policy names {name}, which is not among {sets:?}");
    }
}

#[test]
fn selectors_follow_pods_and_namespaces_and_removed_rows_come_back() {
    let _turn = turn::shared();
    let scene = Scene::new(16);
    let mark = json!({"matchLabels": {"failover-16": "chosen"}});
    let sources = json!([{"pods": {"podSelector": mark}}, {"pods": {"namespaceSelector": mark}}]);
    let gateway = scene.gateway("main", json!({"sources": sources}));
    let all = exits(&gateway.ready(1));
    let client = scene.client_with("late", "", json!({"metadata": {"labels": mark["matchLabels"]}}));
    let by_node = client.node_exits();
    client.until_exit_in(&all);
    for (kind, name, label, expected, selected) in [
        ("pod", "late", "failover-16-", &by_node, 0),
        // The gateway's own pod is in this namespace too, and is not counted.
        ("namespace", &scene.name, "failover-16=chosen", &all, 1),
        ("namespace", &scene.name, "failover-16-", &by_node, 0),
        ("pod", "late", "failover-16=chosen", &all, 1),
    ] {
        gateway.kubectl(&["label", kind, name, label]);
        client.until_exit_in(expected);
        gateway.until(&format!("{selected} pods are selected"), |status| status.selected_pods == selected);
    }

    let rows = || {
        (
            gateway.rows("Logical_Router_Policy", "priority,match,action,nexthops"),
            gateway.rows("Port_Group", "name,ports"),
        )
    };
    let before = rows();
    let policies = gateway.rows("Logical_Router_Policy", "_uuid");
    let groups = gateway.rows("Port_Group", "_uuid");
    assert!(!policies.is_empty() && !groups.is_empty());
    let removals = policies.iter().flat_map(|policy| ["--", "lr-policy-del", "ovn-cluster", policy]);
    nbctl(&removals.collect::<Vec<_>>());
    until("the policies are back", || rows() == before);
    nbctl(&groups.iter().flat_map(|group| ["--", "pg-del", group]).collect::<Vec<_>>());
    until("the port groups are back", || rows() == before);
    client.until_exit_in(&all);

    gateway.kubectl(&["delete", "pveg", "main"]);
    assert_eq!(rows(), (vec![], vec![]));
    client.until_exit_in(&by_node);
}

#[test]
fn destinations_and_precedence_pick_one_gateway_for_each_packet() {
    let _turn = turn::shared();
    let scene = Scene::new(17);
    let [partner, excluded] =
        [["203.0.113.70", "2001:db8:2::70"], ["203.0.113.90", "2001:db8:2::90"]].map(|pair| pair.map(ip));
    let extra = [partner, excluded].concat();
    let _addresses: Vec<_> = extra.iter().map(|address| outside_address(&address.to_string(), "lo")).collect();
    let far = Witness::at(&extra);
    let client = scene.client("chosen", "");
    let towards = |addresses: [_; 2]| {
        client.iter().zip(addresses).map(|(flow, to)| far.flow(&client.net, flow.from).towards(to)).collect::<Vec<_>>()
    };
    let (to_partner, to_excluded) = (towards(partner), towards(excluded));
    let until_exit_in = |flows: &[Flow], exits: &[_]| {
        for flow in flows {
            flow.until_exit_in(exits);
        }
    };

    let general = scene.gateway("general", json!({"sources": [scene.select("chosen")]}));
    let usual = exits(&general.ready(1));
    let destinations = json!({
        "include": ["203.0.113.64/27", "2001:db8:2::40/122", "2001:db8:2::80/122"],
        "exclude": ["203.0.113.88/29", "2001:db8:2::90/128"],
    });
    let spec = json!({"sources": [scene.select("chosen")], "destinations": destinations, "precedence": 10});
    let special = scene.gateway("partner", spec);
    let agreed = exits(&special.ready(1));
    until_exit_in(&to_partner, &agreed);
    until_exit_in(&to_excluded, &usual);
    client.until_exit_in(&usual);

    // A tie goes to the older.
    special.edit(&json!({"precedence": 0}));
    until_exit_in(&to_partner, &usual);
    general.edit(&json!({"precedence": -1}));
    until_exit_in(&to_partner, &agreed);

    // The winner's traffic does not fall to the loser unless the winner allows it.
    special.scale(0);
    to_partner.iter().for_each(Flow::until_dropped);
    client.until_exit_in(&usual);
    special.edit(&json!({"whenUnavailable": "Bypass"}));
    until_exit_in(&to_partner, &usual);
    let by_node = client.node_exits();
    assert!(far.exits().iter().all(|exit| !by_node.contains(exit)), "seen as {:?}", far.exits());
}

#[test]
fn too_few_addresses_and_a_new_prefix_are_refused() {
    let _turn = turn::shared();
    let scene = Scene::new(18);
    let spec = json!({"replicas": 2, "external": {"ips": scene.external_ips(1)}, "sources": [scene.select("chosen")]});
    let refusal = scene.scope.refusal(&gateway_manifest("main", spec)).unwrap();
    assert!(refusal.contains("spec.external.ips") && refusal.contains("replica"), "{refusal}");

    for (name, before, after) in
        [("added", json!({}), json!("new-")), ("removed", json!({"prefix": "old-"}), json!(null))]
    {
        scene.gateway(name, json!({"replicas": 0, "sources": [scene.select(name)], "workload": before}));
        let patch = json!({"workload": {"prefix": after}});
        let refusal = scene.scope.existing_gateway(name).patch(&patch).unwrap_err().to_string();
        assert!(refusal.contains("spec.workload.prefix: Forbidden: cannot change from"), "{refusal}");
    }
}
