//! A pod's first packet and its last.

use std::net::IpAddr;
use std::time::Duration;

use lab::{Kind, OUTSIDE_V4};
use serde_json::json;

use super::cluster::{LAB, get, nbctl};
use super::gateway::exits;
use super::report::record;
use super::scene::{Scene, running_script};
use super::traffic::Witness;
use super::wait::{throughout, until};
use crate::turn;

const STARTING_AT_ONCE: usize = 20;

/// Starts pods that connect and exit, and gives the number seen with none of the gateway's addresses.
fn leaks(scene: &Scene, app: &str, subnet: &str, count: usize, allowed: &[IpAddr]) -> usize {
    let witness = Witness::start();
    let containers = running_script(&format!("exec nc {OUTSIDE_V4} {} </dev/null", witness.port));
    let changes =
        json!({"metadata": {"labels": {"app": app}}, "spec": {"restartPolicy": "Never", "containers": containers}});
    for index in 0..count {
        // The nodes are kept busy, and never swamped.
        until("earlier pods have connected", || witness.calls().len() + STARTING_AT_ONCE > index);
        scene.launch(&format!("{app}-{index}"), subnet, changes.clone());
    }
    until(&format!("all {count} pods have connected"), || witness.calls().len() >= count);
    witness.calls().iter().filter(|exit| !allowed.contains(exit)).count()
}

#[test]
fn pods_that_connect_as_their_first_act_are_seen_with_a_gateway_address() {
    let _turn = turn::quiet();
    let scene = Scene::new(13);
    let subnet = scene.subnet();
    let sources = json!([scene.select("selected"), {"subnets": [subnet]}]);
    let gateway = scene.gateway("main", json!({"replicas": 2, "sources": sources}));
    let allowed = exits(&gateway.ready(2));
    LAB.settle().unwrap();

    assert_eq!(leaks(&scene, "other", "", 1, &allowed), 1, "a leak must be visible");
    assert_eq!(leaks(&scene, "in-subnet", &subnet, 5, &allowed), 0);
    let leaked = leaks(&scene, "selected", "", 200, &allowed);
    record("first_packet_leaks", leaked);
    assert_eq!(leaked, 0);
    // One request, where the scene would send one for each pod.
    gateway.kubectl(&["delete", "--raw", &format!("/api/v1/namespaces/{}/pods?labelSelector=app", scene.name)]);
}

#[test]
fn a_terminating_pod_and_a_virtual_machine_use_the_gateway() {
    let _turn = turn::shared();
    let scene = Scene::new(14);
    let gateway = scene.gateway("main", json!({"sources": [scene.select("leaving"), scene.select("launcher")]}));
    // As process 1 with no handler, this ignores SIGTERM and lives out its grace period.
    let stubborn =
        json!({"spec": {"terminationGracePeriodSeconds": 10, "containers": running_script("exec sleep 3600")}});
    let leaving = scene.client_with("leaving", "", stubborn);
    let machine = json!({"metadata": {"ownerReferences": scene.scope.virtual_machine("machine").unwrap()}});
    let launcher = scene.client_with("launcher", "", machine);
    let allowed = exits(&gateway.ready(1));

    let port =
        nbctl(&["--bare", "--columns=name", "find", "Logical_Switch_Port", &format!("name=machine.{}", scene.name)]);
    assert!(!port.trim().is_empty(), "the pod's port is not named after its machine");
    launcher.until_exit_in(&allowed);

    leaving.until_exit_in(&allowed);
    let witness = Witness::start();
    let beacons: Vec<_> = leaving.iter().map(|flow| witness.flow(&leaving.net, flow.from).beacon()).collect();
    gateway.kubectl(&["delete", "pod", "leaving", "--wait=false"]);
    throughout(Duration::from_secs(2), "the terminating pod is served", || {
        leaving.iter().all(|flow| allowed.contains(&flow.connect().exit))
    });
    until("the pod is gone", || get(Kind::POD, &scene.name, "leaving").is_none());
    drop(beacons);
    assert_eq!(witness.exits(), allowed.into_iter().collect());
}
