//! The simulation's model of OVN against the real programs, on the transactions of some seeds.

use std::{collections::HashSet, mem::discriminant, net::SocketAddr};

use postern::ovn::{Ovn, OvnView, last_byte};
use serde_json::{Value, json};
use sim::{CLIENTS, Client, DESTINATIONS, Fate};

use crate::{
    fixture::{catch_up, config, up_after},
    northd::Northd,
    server::Server,
};

#[tokio::test]
async fn ovsdb_server_commits_what_the_model_commits_and_holds_the_same_rows() {
    let mut refused = 0;
    for seed in 0..12 {
        let (server, mut world) = (Server::start(), sim::run_seed(seed));
        // Each of Postern's transactions once more, when it is out of date.
        let is_guarded = |operations: &Vec<Value>| operations.iter().any(|operation| operation["op"] == "wait");
        let again: Vec<_> = world.ovn.history().iter().map(|(it, _)| it.clone()).filter(is_guarded).collect();
        for operations in again {
            world.ovn.transact(operations).ok();
        }
        for (operations, committed) in world.ovn.history() {
            let result = server.try_transact(&operations.clone().into());
            assert_eq!(result.is_ok(), *committed, "seed {seed}: {result:?} for {operations:?}");
            refused += usize::from(!committed);
        }
        let ovn = Ovn::connect(config(&server.endpoint()));
        up_after(&ovn, 0).await;
        catch_up(&server, &ovn).await;
        let real = ovn.read();
        let rows = real.owners().into_iter().map(|owner| (owner.clone(), real.rows(&owner).unwrap()));
        assert_eq!(world.ovn.rows, rows.collect(), "seed {seed}");
    }
    assert!(refused > 0, "no transaction was refused, so the guards were not compared");
}

#[test]
fn ovn_trace_sends_each_packet_where_the_model_does() {
    let mut fates = Vec::new();
    for seed in 0..16 {
        let world = sim::run_seed(seed);
        let (server, mut model, mut compared) =
            (Server::start(), sim::Ovn::default(), HashSet::from([discriminant(&Fate::Node)]));
        for (operations, committed) in world.ovn.history() {
            model.transact(operations.clone()).ok();
            if *committed {
                server.transact(&operations.clone().into());
            }
            let clients = CLIENTS.into_iter().filter(|client| model.northbound.port(&client.port()).is_some());
            let flows: Vec<_> =
                clients.flat_map(|client| DESTINATIONS.map(|it| (client, SocketAddr::from(it)))).collect();
            let kind = |(client, destination): &(Client, SocketAddr)| {
                discriminant(&model.fate(&client.matching(*destination, &model)).0)
            };
            // A state is traced if it is the seed's first in which a packet is dropped, or is rerouted.
            if flows.iter().filter(|flow| compared.insert(kind(flow))).count() > 0 {
                let northd = Northd::on(with_kube_ovns_rows(&server));
                for session in server.select("BFD").iter().filter(|session| session["status"] == "up") {
                    northd.report_session_up(session["dst_ip"].as_str().unwrap());
                }
                fates.extend(
                    flows.into_iter().map(|(client, destination)| compare(client, destination, &model, &northd, seed)),
                );
            }
        }
    }
    let count = |is: fn(&Fate) -> bool| fates.iter().filter(|fate| is(fate)).count();
    let counts =
        [count(|it| *it == Fate::Node), count(|it| *it == Fate::Dropped), count(|it| matches!(it, Fate::Via(_)))];
    assert!(counts.iter().all(|count| *count >= 5), "by the node, dropped and rerouted: {counts:?}");
}

/// A copy of the database with what the model only assumes: a default route, and the port group of the clients' node.
fn with_kube_ovns_rows(server: &Server) -> Server {
    let mut copy = Server::start();
    copy.restore(&server.backup());
    let is_client = |port: &Value| CLIENTS.iter().any(|client| port["name"] == client.port());
    let ports: Vec<_> =
        copy.select("Logical_Switch_Port").into_iter().filter(is_client).map(|it| it["_uuid"].clone()).collect();
    copy.transact(
        &json!([{"op": "insert", "table": "Port_Group", "row": {"name": "node.node2", "ports": ["set", ports]}}]),
    );
    // Only kube-ovn's build of OVN heeds a session on another port than the one which leads to the next hop.
    copy.transact(
        &json!([{"op": "update", "table": "BFD", "where": [], "row": {"logical_port": "ovn-cluster-ovn-default"}}]),
    );
    copy.nbctl("lr-route-add ovn-cluster 0.0.0.0/0 10.16.255.254");
    copy
}

fn compare(client: Client, destination: SocketAddr, model: &sim::Ovn, northd: &Northd, seed: u64) -> Fate {
    let (port, source) = (client.port(), client.address());
    let ethernet = "eth.src == 02:00:00:00:00:03 && eth.dst == 02:00:00:00:00:01";
    let to = format!("ip4.dst == {} && tcp && tcp.dst == {}", destination.ip(), destination.port());
    let packet = format!("inport == {port:?} && {ethernet} && ip4.src == {source} && {to} && ip.ttl == 64");
    let trace = northd.trace(client.subnet(), &packet);
    let (_, policy) = trace
        .split_once(". lr_in_policy (")
        .unwrap_or_else(|| panic!("seed {seed}: no policy is looked at in {trace}"));
    let policy = policy.split(". lr_in_arp_resolve").next().unwrap();
    let priority: u16 = policy.split_once(", priority ").unwrap().1.split(',').next().unwrap().parse().unwrap();
    let hop = policy
        .lines()
        .find_map(|line| line.trim().strip_prefix("reg0 = ")?.strip_suffix(';')?.parse().ok())
        .map(last_byte);

    let (fate, by) = model.fate(&client.matching(destination, model));
    let agrees = match &fate {
        Fate::Node => priority == 0,
        Fate::Dropped => policy.contains("drop;"),
        Fate::Via(hosts) => hop.is_some_and(|hop| hosts.contains(&hop)),
    };
    assert!(
        agrees && priority == by.map_or(0, |it| it.policy.priority),
        "seed {seed}: the model says {fate:?}, and OVN {trace}"
    );
    fate
}
