//! `spec.probe` against an outside host that stops answering some addresses.

use std::{net::IpAddr, time::Duration};

use lab::{OUTSIDE_V4, Undo};
use postern::api::gateway::status::Status;
use serde_json::{Value, json};

use crate::{
    failover::{
        cluster::LAB,
        gateway::{Gateway, Replica, exits},
        net::Net,
        scene::Scene,
        wait::throughout,
    },
    turn,
};

fn probe(scene: &Scene) -> (Value, u16) {
    let port = scene.witness.port;
    (json!({"tcp": format!("{OUTSIDE_V4}:{port}"), "periodSeconds": 1}), port)
}

/// The outside host drops TCP to a port from a replica's link, whichever address it comes from.
fn block(replica: &Replica, port: u16) -> Undo {
    let links: Value =
        serde_json::from_str(&replica.net.ip(&format!("-json link show {}", replica.external_link()))).unwrap();
    let (mac, outside) = (links[0]["address"].as_str().unwrap(), Net::of("outside"));
    let table = format!("table inet probe{}", mac.replace(':', ""));
    outside.nft(&format!(
        "{table} {{ chain input {{ type filter hook input priority 0; ether saddr {mac} tcp dport {port} drop; }}; }}"
    ));
    Undo::new(move || outside.0.run(LAB.command("nft").arg(format!("delete {table}"))).map(drop))
}

fn reason(status: &Status) -> &str {
    status.conditions.iter().find(|it| it.kind == "Ready").map_or("", |it| &it.reason)
}

/// While rows or addresses move, `Ready` may first give that as its reason.
fn until_ready_says(gateway: &Gateway, reason: &str, cause: &str) -> Status {
    gateway.until(&format!("Ready says {reason} and {cause:?}"), |status| {
        status.conditions.iter().any(|it| it.kind == "Ready" && it.reason == reason && it.message.contains(cause))
    })
}

fn serving(status: &Status) -> Vec<&str> {
    status.members.iter().filter(|member| member.serving).map(|member| member.pod.as_str()).collect()
}

#[test]
fn a_replica_that_alone_fails_gives_way_and_a_missing_route_back_fails_them_all() {
    let _turn = turn::shared();
    let scene = Scene::new(49);
    let (subnet, (probe, port)) = (scene.subnet(), probe(&scene));
    let gateway = scene.gateway("main", json!({"replicas": 2, "probe": probe, "sources": [{"subnets": [subnet]}]}));
    let (client, replicas) = (scene.client("client", &subnet), gateway.ready(2));
    let used = client[0].until_exit_in(&exits(&replicas));
    let [own, other] = [true, false].map(|is_own| replicas.iter().find(|it| (it.exit() == used) == is_own).unwrap());

    let first = block(own, port);
    let cause = format!("pod {} has given way, as it alone cannot reach", own.pod);
    assert_eq!(serving(&until_ready_says(&gateway, "ReplicaFailedProbe", &cause)), [&other.pod]);
    client.until_exit_in(&other.exits);
    assert_eq!(client[0].connect().exit, other.exit());

    let second = block(other, port);
    gateway.until("both serve and fail", |status| reason(status) == "ProbeFailed" && serving(status).len() == 2);
    drop((first, second));
    gateway.ready(2);

    let network = "10.149.0.0/22";
    gateway.edit(&json!({"sources": [{"cidrs": [network], "snat": false}]}));
    let status = until_ready_says(&gateway, "ProbeFailed", "(from 10.149.0.1: no answer), so none gives way");
    assert_eq!(serving(&status).len(), 2);
    // One replica gets the answers of both.
    let _route = LAB.route_back(network, own.exit()).unwrap();
    gateway.ready(2);
    assert_eq!(client[0].connect().exit, client[0].from);
    throughout(Duration::from_secs(4), "both pass", || gateway.status().is_some_and(|status| status.ready));
}

#[test]
fn a_holder_that_fails_hands_its_connections_over_and_the_addresses_stay_if_its_successor_fails_too() {
    let _turn = turn::alone();
    let (scene, egress) = (Scene::new(50), IpAddr::from([198, 51, 100, 60]));
    let (subnet, (probe, port)) = (scene.subnet(), probe(&scene));
    let sources = json!([{"subnets": [subnet]}]);
    let gateway =
        scene.gateway("main", json!({"replicas": 2, "egressIPs": [egress], "probe": probe, "sources": sources}));
    let (client, mut replicas) = (scene.client("client", &subnet), gateway.ready(2));
    replicas.sort_by_key(|replica| replica.held.is_empty());
    let mut open = client.net.0.connect(OUTSIDE_V4).unwrap();
    assert_eq!(scene.witness.calls().into_iter().find(|from| *from != egress), None);
    let holds = |at: usize| replicas[at].metric("holder") == Some(1);

    let _first = block(&replicas[0], port);
    let cause = format!("pod {} cannot reach {OUTSIDE_V4}:{port} (from {egress}", replicas[0].pod);
    until_ready_says(&gateway, "ReplicaFailedProbe", &cause);
    gateway.ready(2);
    assert_eq!((holds(1), open.seen_as().unwrap(), client[0].connect().exit), (true, egress, egress));

    // The first is tried once more, as nothing shows that it still fails.
    let _second = block(&replicas[1], port);
    gateway.until("all fail", |status| reason(status) == "ProbeFailed" && holds(0));
    throughout(Duration::from_secs(7), "the addresses stay", || holds(0));
    assert_eq!(open.seen_as().unwrap(), egress);
    assert_eq!(scene.witness.calls().into_iter().find(|from| *from != egress), None);
}
