//! What the controller does, and says, while a part of the cluster fails.

use std::{collections::BTreeSet, time::Duration};

use postern::{
    api::{
        gateway::v2::Gateway,
        net::Family,
        views::{Deployment, Pod, SERVING},
    },
    egress::names::RowNames,
};
use serde_json::{Value, json};
use sim::{Fate, key, workload};

use crate::world::{OUTSIDE, World, assert_starts, batch, via};

fn selecting(app: &str, more: &Value) -> Value {
    let mut spec = json!({"sources": [{"pods": {"podSelector": {"matchLabels": {"app": app}}}}]});
    json_patch::merge(&mut spec, more);
    spec
}

fn is_gate_open(world: &World, pod: &str) -> bool {
    let conditions = world.api.get::<Pod>(pod)["status"]["conditions"].as_array().unwrap();
    conditions.iter().any(|it| it["type"] == SERVING && it["status"] == "True")
}

fn with_bfd(hosts: &[u8]) -> World {
    let mut world = World::with(&batch(&json!({"bfd": {"enabled": true}})), hosts);
    for host in hosts {
        world.session(*host, true);
    }
    world.settle();
    world
}

#[test]
fn a_successors_session_coming_up_moves_no_source_by_itself() {
    let mut world = with_bfd(&[10, 11]);
    world.api.remove::<Pod>("postern-system/gw11");
    world.replica("shop/exit", 12);
    world.settle();
    world.session(12, true);
    assert!((0..=255).all(|host| world.unaided(&format!("10.17.0.{host}"), OUTSIDE) == via(&[10])));
    world.settle();
    assert!((0..=255).any(|host| world.unaided(&format!("10.17.0.{host}"), OUTSIDE) == via(&[12])));
}

#[test]
fn a_session_that_ovn_wrongly_keeps_down_gets_a_new_row_while_others_serve() {
    for (hosts, meanwhile) in [(&[10][..], Fate::Dropped), (&[10, 11], via(&[11]))] {
        let mut world = with_bfd(hosts);
        let source = |host| format!("10.17.0.{host}");
        let source = (0..=255).map(source).find(|it| world.unaided(it, OUTSIDE) == via(&[10])).unwrap();
        world.ovn.leave_sessions_down(&["10.16.9.10"]);
        for _ in 0..23 {
            world.run_for(Duration::from_millis(500));
            assert_eq!(world.unaided(&source, OUTSIDE), meanwhile);
        }
        world.run_for(Duration::from_secs(2));
        assert_eq!(world.unaided(&source, OUTSIDE), via(&[10]));
    }
}

#[test]
fn restarting_its_session_never_makes_a_silent_replica_a_next_hop() {
    let spec = json!({"bfd": {"enabled": true}, "replicas": 1, "whenUnavailable": "DropFromCreation"});
    let mut world = World::with(&batch(&spec), &[10]);
    for is_up in [true, false] {
        world.session(10, is_up);
        world.settle();
    }
    let mut counts = BTreeSet::new();
    for round in 0..100 {
        world.run_for(Duration::from_millis(500));
        // Any change of the gateway's pod has it planned again.
        world.api.patch::<Pod>("postern-system/gw10", &json!({"metadata": {"labels": {"at": round.to_string()}}}));
        counts.insert(world.ovn.rows[&key("shop/exit")].bfd.len());
        assert_eq!(world.unaided("10.17.0.5", OUTSIDE), Fate::Dropped);
    }
    assert_eq!(counts, [0, 1].into());
    assert_starts(&world.condition("Ready"), "False");
}

#[test]
fn a_kubelet_that_restarts_moves_no_source_and_a_pod_that_stays_unready_goes() {
    for (mut world, grace) in [(World::with(&batch(&json!({})), &[10]), 5), (with_bfd(&[10]), 30)] {
        let running = json!([{"name": "agent", "state": {"running": {}}}]);
        world.api.patch::<Pod>("postern-system/gw10", &json!({"status": {"containerStatuses": running}}));
        world.api.condition("postern-system/gw10", "ContainersReady", false);
        world.run_for(Duration::from_secs(grace - 1));
        assert_eq!(world.unaided("10.17.0.5", OUTSIDE), via(&[10]));
        world.run_for(Duration::from_secs(2));
        assert_eq!(world.unaided("10.17.0.5", OUTSIDE), Fate::Dropped);
    }
}

#[test]
fn a_gateway_that_the_cluster_makes_invalid_follows_its_stored_spec_after_a_restart() {
    let mut spec = selecting("api", &json!({}));
    spec["sources"].as_array_mut().unwrap().push(json!({"subnets": ["late"]}));
    // The second is too large to store, and is known by its hash.
    for cidrs in [1, 12_000] {
        let cidrs: Vec<_> = (0..cidrs).map(|at| format!("10.40.{}.{}/32", at / 128, at % 128 * 2)).collect();
        spec["sources"][1]["cidrs"] = json!(cidrs);
        let mut world = World::with(&spec, &[10]);
        world.api.subnet("late", &json!({"cidrBlock": "10.18.0.0/24", "vpc": "other"}));
        assert_starts(&world.condition("Validated"), "False InvalidSpec");
        assert_eq!(world.api.get::<Gateway>("shop/exit")["status"]["lastApplied"]["spec"] == "", cidrs.len() > 1);
        world.restart();
        world.pod("shop/new", &json!({"app": "api"}), "10.16.0.5");
        world.api.remove::<Pod>("postern-system/gw10");
        world.replica("shop/exit", 11);
        assert_eq!(world.fate("10.16.0.5"), via(&[11]));
        assert!(is_gate_open(&world, "postern-system/gw11"));
    }
}

#[test]
fn an_invalid_gateway_with_no_stored_spec_keeps_its_rows_and_its_band() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    let before = world.rows().clone();
    world
        .api
        .patch::<Gateway>("shop/exit", &json!({"spec": {"sources": [{"cidrs": ["10.0.0.0/33"]}]}, "status": null}));
    world.restart();
    world.gateway("mall/exit", &batch(&json!({})), &[20]);
    assert_eq!((world.fate("10.17.0.5"), world.rows()), (via(&[10]), &before));
}

#[test]
fn a_lone_replica_is_replaced_only_when_ovn_has_lost_a_chassis_too() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    world.api.node("node2", false);
    world.run_for(Duration::from_mins(1));
    assert_eq!(world.unaided("10.17.0.5", OUTSIDE), via(&[10]));
    world.api.node("node3", false);
    world.ovn.chassis[2].is_dead = true;
    assert_eq!(world.fate("10.17.0.5"), via(&[10]), "the dead chassis may be the other node's");

    let mut world = World::with(&batch(&json!({})), &[10]);
    world.ovn.chassis[1].is_dead = true;
    world.api.node("node2", false);
    world.run_for(Duration::from_secs(6));
    assert!(world.api.get::<Pod>("postern-system/gw10").is_null());
}

#[test]
fn a_pod_stays_in_its_gateway_until_the_next_can_take_it() {
    let mut world = World::with(&selecting("a", &json!({})), &[10]);
    world.gateway("mall/exit", &selecting("b", &json!({})), &[20]);
    world.pod("shop/client", &json!({"app": "a"}), "10.16.0.5");
    world.settle();
    let name = take_name_of_sources(&mut world, "mall/exit");
    world.api.gateway(
        "mall/exit",
        &json!({"sources": [{"pods": {"podSelector": {"matchLabels": {"app": "b"}}}}, {"subnets": ["batch"]}]}),
    );
    world.settle();
    world.api.patch::<Pod>("shop/client", &json!({"metadata": {"labels": {"app": "b"}}}));
    for _ in 0..2 {
        assert_eq!(world.fate("10.16.0.5"), via(&[10]));
        world.restart();
    }
    assert!(world.condition_of("mall/exit", "Ready").contains("was not made by Postern"));
    assert!(world.condition("Ready").contains("must change together with those of an overlapping gateway"));
    world.ovn.edit(json!([{"op": "delete", "table": "Address_Set", "where": [["name", "==", name]]}]));
    assert_eq!(world.fate("10.16.0.5"), via(&[20]));
}

fn take_name_of_sources(world: &mut World, gateway: &str) -> String {
    let name = RowNames::of(&key(gateway)).sources(Family::V4);
    world.ovn.edit(json!([{"op": "insert", "table": "Address_Set", "row": {"name": name}}]));
    name
}

/// Makes the gateway want an address set whose name someone else has taken.
fn hold_up(world: &mut World, gateway: &str) {
    take_name_of_sources(world, gateway);
    let pods = world.api.get::<Gateway>(gateway)["spec"]["sources"][0].clone();
    world.api.gateway(gateway, &json!({"sources": [pods, {"subnets": ["batch"]}]}));
    assert!(world.condition_of(gateway, "Ready").contains("was not made by Postern"));
}

#[test]
fn a_new_pod_joins_a_gateway_that_is_held_up() {
    let mut world = World::with(&selecting("a", &json!({})), &[10]);
    hold_up(&mut world, "shop/exit");
    world.pod("shop/client", &json!({"app": "a"}), "10.16.0.5");
    assert_eq!(world.fate("10.16.0.5"), via(&[10]));
}

#[test]
fn a_new_pod_joins_only_the_better_of_two_held_up_gateways_in_one_band() {
    let by_team = json!({"precedence": 1, "sources": [{"pods": {"podSelector": {"matchLabels": {"team": "x"}}}}]});
    let mut world = World::with(&selecting("a", &json!({})), &[10]);
    world.gateway("mall/exit", &by_team, &[20]);
    hold_up(&mut world, "shop/exit");
    world.pod("shop/client", &json!({"app": "a", "team": "x"}), "10.16.0.5");
    assert_eq!(world.fate("10.16.0.5"), via(&[20]));
}

#[test]
fn a_gateway_that_is_held_up_does_not_hold_up_one_with_other_destinations() {
    let to = |network: &str| selecting("a", &json!({"destinations": {"include": [network]}}));
    let mut world = World::with(&to("203.0.113.0/25"), &[10]);
    world.gateway("mall/exit", &to("203.0.113.128/25"), &[20]);
    world.pod("shop/client", &json!({"app": "a"}), "10.16.0.5");
    hold_up(&mut world, "mall/exit");
    world.api.patch::<Pod>("shop/client", &json!({"metadata": {"labels": {"app": "b"}}}));
    assert_eq!(world.fate("10.16.0.5"), Fate::Node);
}

#[test]
fn a_held_up_gateway_gives_no_second_share_to_a_pod_in_its_old_ranges() {
    let with = |cidr: &str| {
        let pods = selecting("a", &json!({}))["sources"][0].clone();
        json!({"sources": [pods, {"cidrs": [cidr]}]})
    };
    let mut world = World::with(&with("10.16.0.0/29"), &[10, 11]);
    world.api.gateway("mall/exit", &json!({"sources": [{"cidrs": ["10.16.0.0/24"]}], "precedence": 1}));
    take_name_of_sources(&mut world, "mall/exit");
    let before = world.fate("10.16.0.5");
    world.api.gateway("shop/exit", &with("10.16.0.8/29"));
    world.pod("shop/client", &json!({"app": "a"}), "10.16.0.5");
    assert!(world.condition_of("shop/exit", "Ready").contains("must change together"));
    assert_eq!(world.fate("10.16.0.5"), before);
}

#[test]
fn a_drop_stays_until_an_overlapping_gateway_has_its_own() {
    let dropping = batch(&json!({"whenUnavailable": "DropFromCreation"}));
    let mut world = World::with(&dropping, &[]);
    take_name_of_sources(&mut world, "mall/exit");
    world.gateway("mall/exit", &dropping, &[]);
    world.api.gateway("shop/exit", &json!({"whenUnavailable": "Bypass"}));
    assert_eq!(world.fate("10.17.0.5"), Fate::Dropped);
}

#[test]
fn statuses_that_fail_do_not_put_off_the_retry_of_a_workload() {
    let mut world = World::with(&selecting("a", &json!({})), &[10]);
    world.faults.api_refusals = 100;
    world.api.gateway("shop/exit", &json!({"replicas": 3}));
    for host in 1..=10 {
        world.pod(&format!("shop/p{host}"), &json!({"app": "a"}), &format!("10.16.0.{host}"));
        world.run_for(Duration::from_millis(100));
    }
    world.faults.api_refusals = 0;
    world.settle();
    assert_eq!(world.api.get::<Deployment>(&workload("shop/exit"))["spec"]["replicas"], 3);
}

#[test]
fn a_transaction_holds_fewer_gateways_if_they_have_many_pods() {
    let mut world = World::new();
    for host in 0..400_u16 {
        world.pod(
            &format!("shop/p{host}"),
            &json!({"app": "a"}),
            &format!("10.16.{}.{}", 1 + host / 200, 1 + host % 200),
        );
    }
    for number in 0..12 {
        world.api.gateway(
            &format!("mall/g{number}"),
            &selecting("a", &json!({"destinations": {"include": [format!("203.0.113.{number}")]}})),
        );
    }
    let written = world.settle();
    let gateways: Vec<_> =
        written.iter().map(|it| it.matches(".destinations.ip4").count()).filter(|it| *it > 0).collect();
    assert_eq!(gateways, [6, 6]);
}

#[test]
fn the_status_says_when_ovn_applies_nothing_or_answers_nothing() {
    type Switch = fn(&mut World, bool);
    let outages: [(Switch, _); 2] = [
        (|world, on| world.ovn.is_northd_down = on, "False OVNNotApplying"),
        (
            |world, on| world.faults.ovn_hangs = on,
            "False ReconcileOVNRoutesFailed: OVN's northbound database is unreachable: it answers no",
        ),
    ];
    for (set, said) in outages {
        let mut world = World::with(&batch(&json!({})), &[10, 11]);
        set(&mut world, true);
        world.api.remove::<Pod>("postern-system/gw11");
        assert_starts(&world.condition("Ready"), said);
        set(&mut world, false);
        assert_starts(&world.condition("Ready"), "False Processing: 1 of 2");
    }
}

#[test]
fn a_gate_opens_once_every_live_node_sends_to_the_pod() {
    let mut world = World::with(&batch(&json!({"replicas": 2})), &[10]);
    world.ovn.chassis[0].delay = Duration::from_secs(3);
    world.replica("shop/exit", 11);
    world.run_for(Duration::from_millis(2900));
    assert!(!is_gate_open(&world, "postern-system/gw11"));
    world.run_for(Duration::from_millis(400));
    assert!(is_gate_open(&world, "postern-system/gw11"));

    world.ovn.chassis[0].is_dead = true;
    world.replica("shop/exit", 12);
    world.run_for(Duration::from_secs(5));
    assert!(is_gate_open(&world, "postern-system/gw12"));
}

#[test]
fn a_pod_marked_for_eviction_leaves_the_budget_unless_it_is_the_last() {
    let mut world = World::with(&batch(&json!({"balancing": "ECMP"})), &[10, 11]);
    world.api.condition("postern-system/gw10", "DisruptionTarget", true);
    assert_eq!((world.fate("10.17.0.5"), is_gate_open(&world, "postern-system/gw10")), (via(&[11]), false));
    world.api.condition("postern-system/gw11", "DisruptionTarget", true);
    assert_eq!((world.fate("10.17.0.5"), is_gate_open(&world, "postern-system/gw11")), (via(&[11]), true));
}

#[test]
fn ready_waits_for_the_agents_to_get_an_edit_of_snat() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    world.rolled_out("shop/exit", 0);
    world.api.gateway("shop/exit", &json!({"sources": [{"subnets": ["batch"], "snat": false}]}));
    world.run_for(Duration::from_secs(1));
    let status = &world.api.get::<Gateway>("shop/exit")["status"];
    assert_eq!(
        (&status["observedGeneration"], &status["ready"]),
        (&world.api.get::<Gateway>("shop/exit")["metadata"]["generation"], &json!(false))
    );
    assert_starts(&world.condition("Ready"), "True");
}

#[test]
fn of_two_gateways_with_one_address_the_younger_waits_whichever_lists_it_first() {
    let address = json!({"external": {"ips": ["198.51.100.10"]}});
    let mut world = World::with(&batch(&json!({})), &[]);
    world.gateway("mall/exit", &batch(&address), &[]);
    world.api.gateway("shop/exit", &address);
    assert_starts(
        &world.condition_of("mall/exit", "Ready"),
        "False AddressInUse: 198.51.100.10 belongs to gateway shop/exit",
    );
    world.api.remove::<Gateway>("shop/exit");
    assert_starts(&world.condition_of("mall/exit", "Init"), "True");
}

#[test]
fn an_external_subnet_that_grows_over_the_internal_one_is_refused_and_the_exit_stays_right() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    world.api.subnet("external", &json!({"cidrBlock": "0.0.0.0/0", "gateway": "198.51.100.1"}));
    assert!(world.condition("Validated").contains("subnet external overlaps 10.16.0.0/16 of the internal subnet"));
    assert_eq!(world.api.get::<Gateway>("shop/exit")["status"]["externalIPs"], json!(["198.51.100.10"]));
}

#[test]
fn every_port_group_gets_its_members_back() {
    let mut world = World::with(&selecting("a", &json!({"replicas": 2})), &[10, 11]);
    world.api.patch::<Gateway>("shop/exit", &json!({"spec": {"sources": [{"cidrs": ["10.16.0.0/24"]}]}}));
    world.settle();
    let before = world.ovn.rows.clone();
    assert!(before[&key("shop/exit")].port_groups.values().filter(|ports| !ports.is_empty()).count() > 1);
    world.ovn.edit(json!([{"op": "update", "table": "Port_Group", "where": [], "row": {"ports": ["set", []]}}]));
    world.settle();
    assert_eq!(world.ovn.rows, before);
}

#[test]
fn a_session_that_another_gateway_left_at_a_successors_address_gives_it_no_share() {
    let mut world = with_bfd(&[10]);
    world.gateway("mall/exit", &selecting("a", &json!({"bfd": {"enabled": true}})), &[11]);
    world.session(11, true);
    world.api.patch::<Gateway>("mall/exit", &json!({"metadata": {"annotations": {"postern.dev/paused": "true"}}}));
    world.api.remove::<Pod>("postern-system/gw11");
    world.api.gateway("shop/exit", &json!({"replicas": 2}));
    world.settle();
    world.replica("shop/exit", 11);
    let written = world.settle();
    let first = written.iter().find(|write| write.contains("create BFD 10.16.9.11")).unwrap();
    assert!(!first.contains("own.ip4.ranges.198.51.100.11"), "{first}");
}

#[test]
fn a_gateway_that_is_paused_before_its_edit_is_stored_keeps_its_stored_rank() {
    let mut world = World::with(&batch(&json!({"precedence": 2})), &[10]);
    world.faults.is_ovn_unreachable = true;
    world.faults.api_refusals = 100;
    world.api.gateway("shop/exit", &json!({"precedence": 0}));
    world.run_for(Duration::from_secs(1));
    world.api.patch::<Gateway>("shop/exit", &json!({"metadata": {"annotations": {"postern.dev/paused": "true"}}}));
    (world.faults.is_ovn_unreachable, world.faults.api_refusals) = (false, 0);
    world.gateway("mall/exit", &batch(&json!({"precedence": 1})), &[20]);
    let rows = world.ovn.rows.clone();
    world.restart();
    world.settle();
    assert_eq!(world.ovn.rows, rows);
}
