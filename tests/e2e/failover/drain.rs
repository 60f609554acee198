//! Replicas that leave with warning: rollouts, evictions and nodes that stop reporting.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lab::Undo;
use parking_lot::Mutex;
use postern::api::gateway::status::Status;
use serde_json::json;

use super::balancing::settled;
use super::cluster::{LAB, kubectl};
use super::gateway::{Gateway, Replica, exits, exits_without, patient_bfd};
use super::scene::Scene;
use super::traffic::{Flow, Held, Repeating};
use super::wait::{until, until_some};
use crate::recovery::until_controller_serves;
use crate::turn;

/// The sources whose own replica this is.
fn sources_of<'a>(replica: &Replica, fleet: &'a [Flow], homes: &[IpAddr]) -> Vec<&'a Flow> {
    fleet.iter().zip(homes).filter(|(_, home)| **home == replica.exit()).map(|(flow, _)| flow).collect()
}

fn staying_pods(gateway: &Gateway) -> Vec<String> {
    let staying = gateway.pods().into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    staying.map(|pod| pod["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_rolling_update_moves_one_replicas_sources_at_a_time() {
    let _turn = turn::shared();
    let scene = Scene::new(8);
    let client = scene.client("fleet", &scene.subnet());
    let spec = json!({
        "replicas": 3,
        "external": {"ips": scene.external_ips(3)},
        "sources": [{"cidrs": [scene.block(1)]}],
        "bfd": patient_bfd(),
    });
    let (gateway, fleet) = (scene.gateway("main", spec), scene.fleet(&client, 1, 32));
    let replicas = gateway.ready(3);
    let (homes, all) = (settled(&fleet, &replicas), exits(&replicas));
    let occupy = |replica| Held::new(sources_of(replica, &fleet, &homes).into_iter().map(Flow::connect));
    let mut waiting: Vec<_> = replicas.iter().map(|replica| (replica, occupy(replica))).collect();

    // When each pod was last known not to be terminating. Until then its connections must hold.
    let last_staying = Arc::new(Mutex::new(BTreeMap::new()));
    let look = {
        let (gateway, last_staying) = (gateway.clone(), last_staying.clone());
        move || {
            let asked = Instant::now();
            let pods = staying_pods(&gateway);
            last_staying.lock().extend(pods.into_iter().map(|pod| (pod, asked)));
            std::thread::sleep(Duration::from_millis(300));
        }
    };
    look();
    let _looking = Repeating::start(look);
    let _beacon = fleet[0].beacon();
    gateway.edit(&json!({"workload": {"resources": {"requests": {"memory": "24Mi"}}}}));

    let mut through_successors = Vec::new();
    while !waiting.is_empty() {
        let (replica, held) = waiting.remove(until_some("the next replica leaves", || {
            let staying = staying_pods(&gateway);
            waiting.iter().position(|(replica, _)| !staying.contains(&replica.pod))
        }));
        let has_successor = |status: &Status| {
            let inherits = |listed: &String| listed.split(',').any(|exit| exit == replica.exit().to_string());
            status.members.iter().any(|it| it.pod != replica.pod && it.serving && it.external_ips.iter().any(inherits))
        };
        let sources = sources_of(replica, &fleet, &homes);
        until("its sources have moved", || {
            sources.iter().all(|flow| flow.exit().is_some_and(|exit| exit != replica.exit()))
                || gateway.status().is_some_and(|status| has_successor(&status))
        });
        for flow in &sources {
            // The successor takes the source back at any moment, which resets a connection that is just being made.
            let connection = match flow.try_connect() {
                Err(error) if error.kind() == ErrorKind::ConnectionReset => flow.connect(),
                first => first.unwrap(),
            };
            assert!(all.contains(&connection.exit));
        }
        gateway.until("the successor serves", has_successor);
        for flow in &sources {
            flow.until_exit_in(&replica.exits);
        }
        through_successors.push(occupy(replica));

        let turn = last_staying.lock()[&replica.pod];
        let early: Vec<_> = held.release().into_iter().filter(|broken| broken.at < turn).collect();
        assert_eq!(early, [], "connections through {} broke before its turn", replica.pod);
    }
    assert_eq!(settled(&fleet, &gateway.ready(3)), homes);
    assert_eq!(Held::release_all(through_successors), []);
    assert!(scene.witness.exits().iter().all(|exit| all.contains(exit)));
}

/// Asks without pause, and fails when dropped if any question went unanswered.
fn lossless(flow: &Flow) -> Repeating {
    let (asker, from) = (flow.asker(Duration::from_secs(5)), flow.from);
    Repeating::start(move || {
        assert!(asker.ask().is_some(), "{from} lost a packet");
        std::thread::sleep(Duration::from_millis(20));
    })
}

#[test]
fn a_node_drain_and_a_scale_down_lose_no_packet_and_the_budget_stops_a_second_eviction() {
    let _turn = turn::alone();
    let scene = Scene::new(9);
    let client = scene.client("fleet", &scene.subnet());
    let spec =
        json!({"replicas": 3, "external": {"ips": scene.external_ips(3)}, "sources": [{"cidrs": [scene.block(1)]}]});
    let (gateway, fleet) = (scene.gateway("drained", spec), scene.fleet(&client, 1, 32));
    let replicas = gateway.ready(3);
    let homes = settled(&fleet, &replicas);
    // The lab's userspace datapath can lose a tunnel packet whenever a link comes or goes on its node.
    let apart: Vec<_> = replicas.iter().filter(|replica| replica.node != client.node.name).collect();
    let (drained, second) = (apart[0], apart[1]);
    let _asking: Vec<_> = replicas.iter().map(|replica| lossless(sources_of(replica, &fleet, &homes)[0])).collect();
    let healthy = Held::new(fleet.iter().map(Flow::connect).filter(|connection| connection.exit != drained.exit()));

    let node = drained.node.clone();
    let cordon = Undo::new(move || LAB.kubectl(&["uncordon", &node]).map(drop));
    let only_ours = "--pod-selector=postern.dev/gateway=drained";
    kubectl(&["drain", &drained.node, only_ours, "--delete-emptydir-data", "--timeout=60s"]);
    assert!(!gateway.has_next_hop(drained));

    // The successor has no node to go to, so the gateway stays one short.
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": second.pod}});
    let path = format!("/api/v1/namespaces/{}/pods/{}/eviction", lab::RELEASE_NAMESPACE, second.pod);
    let refusal =
        LAB.kubectl_with(&["create", "--raw", &path, "-f", "-"], &eviction.to_string()).unwrap_err().to_string();
    assert!(refusal.contains("disruption budget"), "{refusal}");

    cordon.now().unwrap();
    assert_eq!(settled(&fleet, &gateway.ready(3)), homes);
    healthy.assert_unbroken();

    gateway.scale(2);
    until("the third pod is gone", || gateway.pods().len() == 2);
    settled(&fleet, &gateway.ready(2));
}

#[test]
fn a_replica_on_a_node_that_is_not_ready_is_no_next_hop() {
    let _turn = turn::alone();
    let scene = Scene::new(10);
    let client = scene.client("fleet", &scene.subnet());
    let gateway = scene.gateway("main", json!({"replicas": 3, "sources": [{"cidrs": [scene.block(1)]}]}));
    let (replicas, fleet) = (gateway.ready(3), scene.fleet(&client, 1, 32));
    let homes = settled(&fleet, &replicas);
    let victim = replicas.iter().find(|replica| replica.node != client.node.name).unwrap();
    let healthy = Held::new(fleet.iter().map(Flow::connect).filter(|connection| connection.exit != victim.exit()));

    // The replica still forwards. Only the node's condition, set here as Kubernetes would set it later, is against it.
    let recovery = Undo::new({
        let node = format!("node/{}", victim.node);
        move || {
            LAB.kubectl(&["wait", "--for=condition=Ready", "--timeout=120s", &node])?;
            until_controller_serves(&LAB)
        }
    });
    let outage = LAB.outage(&format!("{}/kubelet", victim.node)).unwrap();
    let silent =
        json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}]}});
    kubectl(&["patch", "node", &victim.node, "--subresource=status", "--patch", &silent.to_string()]);

    gateway.until_out(victim);
    assert!(!gateway.has_next_hop(victim));
    for flow in &fleet {
        flow.until_exit_in(&exits_without(&replicas, victim));
    }
    outage.now().and_then(|()| recovery.now()).unwrap();
    assert_eq!(settled(&fleet, &gateway.ready(3)), homes);
    healthy.assert_unbroken();
}
