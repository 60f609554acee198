//! Which replica a source uses, and what happens when replicas come and go.

use postern::api::{
    gateway::v2::Gateway,
    views::{Pod, Vpc},
};
use serde_json::json;

use sim::Fate;

use crate::world::{OUTSIDE, World, api_pods, assert_starts, batch, via};

fn fates(world: &World, network: &str) -> Vec<Fate> {
    (0..=255).map(|host| world.unaided(&format!("{network}.{host}"), OUTSIDE)).collect()
}

fn with_bfd(hosts: &[u8]) -> World {
    let mut world = World::with(&batch(&json!({"bfd": {"enabled": true, "minRX": 100, "minTX": 200}})), hosts);
    for host in hosts {
        world.session(*host, true);
    }
    world.settle();
    world
}

#[test]
fn a_dead_replicas_sources_move_unaided_and_no_others_do() {
    let mut world = with_bfd(&[10, 11, 12]);
    let before = fates(&world, "10.17.0");
    assert!([10, 11, 12].iter().all(|host| before.contains(&via(&[*host]))));
    world.session(11, false);
    let unaided = fates(&world, "10.17.0");
    world.settle();
    for ((before, unaided), settled) in before.iter().zip(unaided).zip(fates(&world, "10.17.0")) {
        if *before == via(&[11]) {
            assert_eq!(unaided, via(&[10, 12]));
            assert!(settled == via(&[10]) || settled == via(&[12]));
        } else {
            assert_eq!((before, before), (&unaided, &settled));
        }
    }
}

#[test]
fn by_default_bfd_follows_the_port_and_its_lack_is_said_without_an_outage() {
    let mut world = World::with(&batch(&json!({})), &[10, 11]);
    world.api.patch::<Gateway>("shop/exit", &json!({"spec": {"bfd": null}}));
    world.rolled_out("shop/exit", 0);
    let answer = |world: &mut World| {
        for host in [10, 11] {
            world.session(host, true);
        }
        world.settle();
    };
    let ready = |world: &World| {
        let status = &world.api.get::<Gateway>("shop/exit")["status"];
        let condition = status["conditions"].as_array().unwrap().iter().find(|it| it["type"] == "Ready").unwrap();
        format!("{} {} {}", condition["status"], status["members"][0]["bfd"], condition["message"]).replace('"', "")
    };
    answer(&mut world);
    assert_eq!(ready(&world), "True Up 2 of 2 replicas carry traffic");
    let before = fates(&world, "10.17.0");

    world.ovn.set_bfd_port(None);
    world.settle();
    assert_starts(
        &ready(&world),
        "True Disabled 2 of 2 replicas carry traffic, without BFD, because Vpc ovn-cluster has no BFD port",
    );
    assert_eq!(fates(&world, "10.17.0"), before);

    world.ovn.set_bfd_port(Some(""));
    world.settle();
    assert_eq!(fates(&world, "10.17.0"), before);
    answer(&mut world);
    world.session(11, false);
    assert!(fates(&world, "10.17.0").iter().all(|fate| *fate == via(&[10])));
}

#[test]
fn only_a_lone_replica_whose_traffic_would_be_dropped_carries_it_before_its_session_is_up() {
    let spec = |mode: &str| batch(&json!({"bfd": {"enabled": true}, "whenUnavailable": mode}));
    assert_eq!(World::with(&spec("DropFromCreation"), &[10, 11]).fate("10.17.0.5"), Fate::Dropped);
    assert_ne!(World::with(&spec("Bypass"), &[10]).fate("10.17.0.5"), via(&[10]));

    let mut world = World::with(&spec("DropFromCreation"), &[10]);
    assert_eq!(world.fate("10.17.0.5"), via(&[10]));
    world.session(10, true);
    world.settle();
    world.session(10, false);
    assert_eq!(world.unaided("10.17.0.5", OUTSIDE), Fate::Dropped);
    assert_eq!(world.fate("10.17.0.5"), Fate::Dropped);
}

#[test]
fn a_source_keeps_its_replica_whether_a_selector_or_a_cidr_names_it() {
    let mut world = World::with(&api_pods(), &[10, 11, 12]);
    (0..=255).for_each(|host| world.pod(&format!("shop/p{host}"), &json!({"app": "api"}), &format!("10.16.1.{host}")));
    world.settle();
    let selected = fates(&world, "10.16.1");
    assert!([10, 11, 12].iter().all(|host| selected.contains(&via(&[*host]))));
    world.gateway("shop/exit", &json!({"replicas": 3, "sources": [{"pods": {}}, {"cidrs": ["10.16.1.0/25"]}]}), &[]);
    assert_eq!(fates(&world, "10.16.1"), selected);
}

#[test]
fn ecmp_offers_every_replica_to_every_source() {
    let mut world = World::with(&batch(&json!({"balancing": "ECMP"})), &[10, 11]);
    assert_eq!(world.fate("10.17.0.5"), via(&[10, 11]));
}

#[test]
fn local_prefers_the_nodes_own_replica_and_falls_back_to_others() {
    let mut world = World::with(&batch(&json!({"trafficPolicy": "Local"})), &[10, 11]);
    assert!(fates(&world, "10.17.0").iter().all(|fate| *fate == via(&[10])));
    world.api.remove::<Pod>("postern-system/gw10");
    assert_eq!(world.fate("10.17.0.5"), via(&[11]));
}

#[test]
fn when_unavailable_decides_before_the_first_replica_and_after_the_last() {
    for (mode, before, after) in [
        ("Drop", Fate::Node, Fate::Dropped),
        ("DropFromCreation", Fate::Dropped, Fate::Dropped),
        ("Bypass", Fate::Node, Fate::Node),
    ] {
        let mut world = World::with(&batch(&json!({"whenUnavailable": mode})), &[]);
        assert_eq!(world.fate("10.17.0.5"), before, "{mode}");
        world.replica("shop/exit", 10);
        assert_eq!(world.fate("10.17.0.5"), via(&[10]), "{mode}");
        world.api.remove::<Pod>("postern-system/gw10");
        world.restart();
        assert_eq!(world.fate("10.17.0.5"), after, "{mode}");
    }
}

#[test]
fn a_pod_that_cannot_forward_is_no_next_hop_and_the_status_says_why() {
    let annotated = |name: &str, value: &str| json!({"metadata": {"annotations": {name: value}}});
    for (patch, why) in [
        (json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}), "waiting for the Deployment"),
        (json!({"status": {"conditions": []}}), "pod gw10 is not ready to forward"),
        (annotated("k8s.v1.cni.cncf.io/network-status", "[]"), "pod gw10 has no address in the external subnet"),
        (annotated("ovn.kubernetes.io/ip_address", "10.16.9.11"), "pod gw10 has no OVN port in the internal subnet"),
    ] {
        let mut world = World::with(&batch(&json!({"balancing": "ECMP"})), &[10, 11]);
        world.api.patch::<Pod>("postern-system/gw10", &patch);
        assert_eq!(world.fate("10.17.0.5"), via(&[11]), "{why}");
        let ready = world.condition("Ready");
        assert!(ready.contains("1 of 2 replicas carry traffic") && ready.contains(why), "{ready}");
    }
}

#[test]
fn a_replica_on_a_node_that_is_not_ready_is_no_next_hop() {
    let mut world = World::with(&batch(&json!({"balancing": "ECMP"})), &[10, 11]);
    world.api.node("node2", false);
    assert_eq!(world.fate("10.17.0.5"), via(&[11]));
    assert!(world.condition("Ready").ends_with("pod gw10 is on node node2, which is not Ready"));
}

#[test]
fn the_last_hops_stay_whatever_their_nodes_say_and_earlier_ones_do_not_return() {
    let mut world = World::with(&batch(&json!({"balancing": "ECMP"})), &[10, 11, 12]);
    world.api.node("node1", false);
    assert_eq!(world.fate("10.17.0.5"), via(&[10, 11]));
    world.api.node("node2", false);
    world.api.node("node3", false);
    world.settle();
    world.restart();
    assert_eq!(world.fate("10.17.0.5"), via(&[10, 11]));
    assert_starts(&world.condition("Ready"), "False WorkloadNetworkNotReady");
    world.api.node("node1", true);
    assert_eq!(world.fate("10.17.0.5"), via(&[12]));
}

#[test]
fn a_session_that_is_up_outranks_the_nodes_condition_unless_the_bfd_port_has_left_that_node() {
    let mut world = with_bfd(&[10, 11, 12]);
    world.api.patch::<Vpc>("ovn-cluster", &json!({"status": {"bfdPort": {"nodes": ["node2", "node3", "node1"]}}}));
    world.ovn.set_bfd_port(Some("node2"));
    let before = fates(&world, "10.17.0");
    for node in ["node1", "node2", "node3"] {
        world.api.node(node, false);
    }
    world.settle();
    assert_eq!(fates(&world, "10.17.0"), before);

    world.ovn.set_bfd_port(Some("node3"));
    world.settle();
    let after = fates(&world, "10.17.0");
    assert!(before.contains(&via(&[10])) && after.iter().all(|fate| [via(&[11]), via(&[12])].contains(fate)));
}

#[test]
fn a_bfd_port_that_ovn_lacks_gets_no_session_though_the_vpc_still_lists_it() {
    let mut world = with_bfd(&[10]);
    world.ovn.set_bfd_port(None);
    assert_eq!(world.fate("10.17.0.5"), via(&[10]));
    assert_eq!(world.rows().bfd, []);
}

#[test]
fn only_the_one_replica_of_a_gateway_is_told_not_to_drain() {
    assert_eq!(World::with(&batch(&json!({})), &[10]).settings("postern-system/gw10")["alone"], true);
    assert!(World::with(&batch(&json!({})), &[10, 11]).settings("postern-system/gw10")["alone"].is_null());
    let mut rolling_out = World::with(&batch(&json!({"replicas": 1})), &[10, 11]);
    assert!(rolling_out.settings("postern-system/gw10")["alone"].is_null());
}

#[test]
fn a_new_gateway_with_drop_cuts_nobody_off_before_its_first_session_is_up() {
    let mut world = World::with(&batch(&json!({"bfd": {"enabled": true}, "whenUnavailable": "Drop"})), &[10]);
    assert_eq!(world.fate("10.17.0.5"), Fate::Node);
    world.session(10, true);
    assert_eq!(world.fate("10.17.0.5"), via(&[10]));
    world.session(10, false);
    assert_eq!(world.unaided("10.17.0.5", OUTSIDE), Fate::Dropped);
}

#[test]
fn turning_bfd_on_gates_a_working_replica_only_once_its_session_is_up() {
    let mut world = World::with(&batch(&json!({})), &[10]);
    world.api.gateway("shop/exit", &json!({"bfd": {"enabled": true}}));
    world.settle();
    world.restart();
    assert_eq!(world.fate("10.17.0.5"), via(&[10]));
    assert!(world.condition("Ready").ends_with("the BFD session of pod gw10 has not come up yet"));
    assert!(world.rows().policies.iter().any(|policy| policy.name == "probe.ip4"));
    world.session(10, true);
    world.settle();
    world.session(10, false);
    assert_eq!(world.unaided("10.17.0.5", OUTSIDE), Fate::Dropped);
}

#[test]
fn agents_stop_speaking_bfd_only_after_ovn_has_stopped_listening() {
    let mut world = with_bfd(&[10]);
    world.faults.is_ovn_unreachable = true;
    world.api.gateway("shop/exit", &json!({"bfd": {"enabled": false}}));
    assert_eq!(world.settings("postern-system/gw10")["bfd"]["minRx"], 100);
    world.faults.is_ovn_unreachable = false;
    world.restart();
    assert!(world.settings("postern-system/gw10")["bfd"].is_null());
}

#[test]
fn timers_are_mirrored_on_ovns_side() {
    let row = with_bfd(&[10]).rows().bfd[0].clone();
    assert_eq!((row.min_rx, row.min_tx, row.detect_mult), (200, 100, 3));
}

#[test]
fn a_family_that_the_bfd_port_lacks_flows_ungated_and_the_status_says_so() {
    let mut world = with_bfd(&[10]);
    world.rolled_out("shop/exit", 0);
    assert!(!world.condition("Ready").contains("without BFD"));
    world.api.patch::<Vpc>("ovn-cluster", &json!({"status": {"bfdPort": {"ip": "fd00:10:16::1"}}}));
    world.session(10, false);
    assert_eq!(world.fate("10.17.0.5"), via(&[10]));
    let ready = world.condition("Ready");
    assert_starts(&ready, "True");
    assert!(
        ready.ends_with("IPv4 without BFD, because the BFD port of Vpc ovn-cluster has no IPv4 address"),
        "{ready}"
    );
}

#[test]
fn without_a_bfd_port_traffic_flows_ungated_and_the_status_names_the_fix() {
    let mut world = with_bfd(&[10]);
    world.api.patch::<Vpc>("ovn-cluster", &json!({"status": {"bfdPort": null}}));
    world.session(10, false);
    assert_eq!(world.fate("10.17.0.5"), via(&[10]));
    assert_starts(&world.condition("Ready"), "False VpcBfdPortNotEnabled");
}
