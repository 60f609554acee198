//! Faults of kube-ovn and of kubelets, which must not be taken for faults of replicas.

use std::collections::BTreeSet;
use std::time::Duration;

use lab::{DEFAULT_VPC, Json, Kind, NODES, Undo};
use serde_json::json;

use super::balancing::settled;
use super::cluster::{LAB, get, kubectl};
use super::faults::UP;
use super::gateway::{Gateway, Replica, exits, patient_bfd};
use super::rounds;
use super::scene::Scene;
use super::traffic::{Flow, Held};
use super::wait::{throughout, until};
use crate::recovery::until_controller_serves;
use crate::turn;

const TABLES: [&str; 6] = ["Logical_Router_Policy", "Address_Set", "Port_Group", "BFD", "ACL", "QoS"];

fn row_ids(gateway: &Gateway) -> BTreeSet<String> {
    let ids = TABLES.map(|table| gateway.rows(table, "_uuid"));
    assert!(ids.iter().all(|rows| !rows.is_empty()), "a table has none of the gateway's rows: {ids:?}");
    ids.into_iter().flatten().collect()
}

/// Does something that restarts every BFD session, and waits until they have all come back.
fn resetting_sessions(gateway: &Gateway, replicas: &[Replica], act: impl FnOnce()) {
    let flaps = || replicas.iter().flat_map(|replica| replica.bfd_metric("flaps_total")).collect::<Vec<_>>();
    let before = flaps();
    act();
    until("every session has restarted", || flaps().iter().zip(&before).all(|(now, before)| now > before));
    until("every session is up again", || {
        replicas.iter().all(|replica| replica.bfd_metric("state") == UP) && gateway.rows("BFD", "status") == ["up"; 6]
    });
}

#[test]
fn restarts_of_kube_ovn_moves_of_the_bfd_port_and_sweeps_break_no_connection_and_remove_no_row() {
    // A restarted ovn-controller removes its node's flows before it has computed the new ones. On a busy machine that
    // takes so long that a connection, with TCP's backoff, stalls past the limit.
    let _turn = turn::quiet();
    let scene = Scene::new(25);
    let (vpc, subnet) = scene.vpc();
    let elsewhere = Scene::new(26);
    let common = json!({"replicas": 3, "bfd": patient_bfd()});
    let mut specs = [common.clone(), common];
    json_patch::merge(
        &mut specs[0],
        &json!({"sources": [elsewhere.select("chosen"), {"cidrs": [elsewhere.block(1)]}]}),
    );
    let sources = json!([scene.select("chosen"), {"cidrs": [scene.block(1)]}]);
    json_patch::merge(&mut specs[1], &json!({"vpc": vpc, "internal": {"subnet": subnet}, "sources": sources}));
    let [default, custom] = specs;
    let gateways = [elsewhere.gateway("main", default), scene.gateway("main", custom)];
    let clients = [elsewhere.client("chosen", &elsewhere.subnet()), scene.client("chosen", &subnet)];
    let fleets = [elsewhere.fleet(&clients[0], 1, 32), scene.fleet(&clients[1], 1, 32)];
    let replicas = gateways.each_ref().map(|gateway| gateway.ready(3));
    for index in 0..2 {
        settled(&fleets[index], &replicas[index]);
        clients[index].until_exit_in(&exits(&replicas[index]));
    }
    let rows = gateways.each_ref().map(row_ids);
    let flows = fleets.iter().flatten().chain(clients.iter().flat_map(|client| client.iter()));
    let held = Held::new(flows.map(Flow::connect));

    for _ in 0..rounds() {
        LAB.restart_kube_ovn().unwrap();
    }
    LAB.sweep().unwrap();
    let _restorer = LAB.bfd_port_restorer(DEFAULT_VPC);
    for _ in 0..rounds() {
        std::thread::scope(|threads| {
            for (index, vpc) in [DEFAULT_VPC, &vpc].into_iter().enumerate() {
                let (gateway, replicas) = (&gateways[index], &replicas[index]);
                threads.spawn(turn::inherit(move || {
                    let host = LAB.bfd_host(vpc).unwrap();
                    let next = NODES.iter().position(|node| node.name == host).map_or(0, |at| (at + 1) % NODES.len());
                    resetting_sessions(gateway, replicas, || LAB.move_bfd_port(vpc, NODES[next].name).unwrap());
                }));
            }
        });
    }
    let host = LAB.bfd_host(DEFAULT_VPC).unwrap();
    resetting_sessions(&gateways[0], &replicas[0], || LAB.restart(&format!("{host}/ovn-controller")).unwrap());
    LAB.settle().unwrap();

    held.assert_unbroken();
    assert_eq!(gateways.each_ref().map(row_ids), rows);
}

#[test]
fn traffic_goes_on_when_every_kubelet_stops() {
    let _turn = turn::alone();
    let scene = Scene::new(27);
    let client = scene.client("fleet", &scene.subnet());
    let spec = |block, bfd| json!({"replicas": 3, "bfd": bfd, "sources": [{"cidrs": [scene.block(block)]}]});
    let (watched, plain) =
        (scene.gateway("watched", spec(1, patient_bfd())), scene.gateway("plain", spec(2, json!({}))));
    let fleets = [1, 2].map(|block| scene.fleet(&client, block, 32));
    let replicas = [watched.ready(3), plain.ready(3)];
    let homes = [0, 1].map(|index| settled(&fleets[index], &replicas[index]));
    let held = Held::new(fleets[0].iter().map(Flow::connect));

    let recovery = Undo::new(|| {
        LAB.kubectl(&["wait", "--for=condition=Ready", "--timeout=120s", "nodes", "--all"])?;
        until_controller_serves(&LAB)
    });
    let outages = Undo::all(NODES.map(|node| LAB.outage(&format!("{}/kubelet", node.name)).unwrap()));
    // One after another, as Kubernetes would set it later.
    let silent =
        json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}]}});
    for node in NODES {
        kubectl(&["patch", "node", node.name, "--subresource=status", "--patch", &silent.to_string()]);
        assert_ne!(get(Kind::NODE, "", node.name).unwrap().condition("Ready")["status"], "True");
    }
    let status = plain.until("the last hops stay", |status| {
        let stays = status.members.iter().filter(|member| member.serving).count();
        !status.ready && stays > 0 && status.conditions.iter().any(|it| it.message.contains("which is not Ready"))
    });
    assert!(status.served);
    for flow in &fleets[1] {
        flow.until_exit_in(&exits(&replicas[1]));
    }
    throughout(Duration::from_secs(2), "replicas that answer BFD serve, and the others' sources have an exit", || {
        watched.status().is_some_and(|status| status.members.iter().all(|member| member.serving))
            && exits(&replicas[1]).contains(&fleets[1][0].connect().exit)
    });

    outages.now().and_then(|()| recovery.now()).unwrap();
    assert_eq!(settled(&fleets[0], &watched.ready(3)), homes[0]);
    assert_eq!(settled(&fleets[1], &plain.ready(3)), homes[1]);
    held.assert_unbroken();
}

#[test]
fn a_session_whose_row_says_down_while_it_runs_is_started_again() {
    let _turn = turn::shared();
    let scene = Scene::new(53);
    let subnet = scene.subnet();
    let gateway = scene.gateway("main", json!({"bfd": patient_bfd(), "sources": [scene.select("chosen")]}));
    let (client, replicas) = (scene.client("chosen", &subnet), gateway.ready(1));
    until("the sessions are up", || gateway.rows("BFD", "status") == ["up"; 2]);
    let before = gateway.rows("BFD", "_uuid");

    // ovn-northd leaves the rows so when the reroutes are deleted, and are back before ovn-controller has looked.
    for peer in gateway.rows("BFD", "dst_ip") {
        let id = LAB.sbctl(&["--bare", "--columns=_uuid", "find", "BFD", &format!("dst_ip=\"{peer}\"")]).unwrap();
        LAB.sbctl(&["set", "BFD", id.trim(), "status=down"]).unwrap();
    }
    until("new sessions are up", || {
        gateway.rows("BFD", "_uuid").iter().all(|id| !before.contains(id)) && gateway.rows("BFD", "status") == ["up"; 2]
    });
    client.until_exit_in(&exits(&replicas));
}
