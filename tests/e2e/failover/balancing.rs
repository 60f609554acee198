//! Which replica a source uses.

use std::collections::BTreeSet;
use std::net::IpAddr;

use lab::NODES;
use serde_json::json;

use super::gateway::{Replica, exits, exits_without, patient_bfd};
use super::scene::{Client, Scene};
use super::traffic::{Flow, Held};
use super::wait::{until, until_some};
use crate::turn;

/// Each source's exit, once every replica is in use and two surveys agree.
#[track_caller]
pub fn settled(fleet: &[Flow], replicas: &[Replica]) -> Vec<IpAddr> {
    let wanted: BTreeSet<_> = replicas.iter().map(Replica::exit).collect();
    let allowed = exits(replicas);
    let survey = || fleet.iter().map(|flow| flow.until_exit_in(&allowed)).collect::<Vec<_>>();
    until_some("the sources are spread over all replicas", || {
        let homes = survey();
        (homes.iter().copied().collect::<BTreeSet<_>>() == wanted && homes == survey()).then_some(homes)
    })
}

/// The exits of many connections from one source. OVN's hash ignores UDP ports, so this takes TCP.
fn spread(flow: &Flow) -> BTreeSet<IpAddr> {
    // A connection is reset if the rows change under it.
    (0..24).filter_map(|_| flow.try_connect().ok()).map(|connection| connection.exit).collect()
}

#[test]
fn scaling_moves_only_the_share_of_the_replica_that_comes_or_goes() {
    let _turn = turn::shared();
    let scene = Scene::new(6);
    let client = scene.client("fleet", &scene.subnet());
    let spec = json!({
        "replicas": 3,
        "external": {"ips": scene.external_ips(4)},
        "sources": [{"cidrs": [scene.block(1)]}],
        "workload": {"podAntiAffinity": "Preferred"},
    });
    let (gateway, fleet) = (scene.gateway("main", spec), scene.fleet(&client, 1, 256));
    let three = gateway.ready(3);
    let before = settled(&fleet, &three);
    let occupy = |flow: &Flow| Held::new([flow.connect()]);
    let held: Vec<_> = fleet.iter().step_by(4).map(occupy).collect();

    gateway.scale(4);
    let four = gateway.ready(4);
    let after = settled(&fleet, &four);
    let moved: Vec<_> = before.iter().zip(&after).filter(|(old, new)| old != new).map(|(_, new)| new).collect();
    assert!(moved.len() * 100 <= fleet.len() * 35, "{} of {} sources moved", moved.len(), fleet.len());
    assert!(moved.iter().all(|exit| !exits(&three).contains(exit)), "a source moved between old replicas");
    let stayed = before.iter().zip(&after).step_by(4).map(|(old, new)| old == new);
    let kept: Vec<_> = held.into_iter().zip(stayed).filter(|(_, stayed)| *stayed).map(|(held, _)| held).collect();
    assert_eq!(Held::release_all(kept), []);

    let held: Vec<_> = fleet.iter().step_by(4).map(occupy).collect();
    gateway.scale(3);
    let left = gateway.ready(3);
    for (old, new) in after.iter().zip(settled(&fleet, &left)) {
        assert!(*old == new || !exits(&left).contains(old), "a source moved from {old}, which stayed, to {new}");
    }
    let kept = held.into_iter().zip(after.iter().step_by(4)).filter(|(_, exit)| exits(&left).contains(exit));
    assert_eq!(Held::release_all(kept.map(|(held, _)| held).collect()), []);
}

#[test]
fn every_kind_of_source_is_balanced_per_source_by_ecmp_or_locally() {
    let _turn = turn::shared();
    let scene = Scene::new(7);
    let (by_name, by_cidr) = (scene.subnet(), "10.107.8.0/24,fd00:fa:7:8::/112");
    let other = scene.subnet_with("cidr", &json!({"cidrBlock": by_cidr}));
    let sources =
        json!([scene.select("chosen"), {"subnets": [by_name]}, {"cidrs": by_cidr.split(',').collect::<Vec<_>>()}]);
    let gateway = scene.gateway("main", json!({"replicas": 3, "sources": sources}));
    // On different nodes, so that no one replica is the right answer for all.
    let kinds = [("chosen", ""), ("by-name", &by_name), ("by-cidr", &other)];
    for ((name, subnet), node) in kinds.into_iter().zip(NODES) {
        scene.launch(name, subnet, json!({"spec": {"nodeName": node.name}}));
    }
    let clients = kinds.map(|(name, _)| scene.running(name));
    let flows = || clients.iter().flat_map(|client| client.iter());
    let replicas = gateway.ready(3);
    let all = exits(&replicas);

    for flow in flows() {
        flow.until_exit_in(&all);
        until(&format!("{} keeps to one replica", flow.from), || spread(flow).len() == 1);
    }

    gateway.edit(&json!({"balancing": "ECMP"}));
    gateway.ready(3);
    for flow in flows() {
        let family = all.iter().copied().filter(|exit| exit.is_ipv4() == flow.from.is_ipv4()).collect();
        until(&format!("{} uses every replica", flow.from), || spread(flow) == family);
    }

    // First the controller notices a local replica's failure, and then BFD does.
    for spec in [json!({"trafficPolicy": "Local"}), json!({"balancing": "PerSource", "bfd": patient_bfd()})] {
        gateway.edit(&spec);
        gateway.ready(3);
        let local = |node: &str| replicas.iter().find(|replica| replica.node == node).unwrap();
        let until_local = |client: &Client| {
            for (flow, exit) in client.iter().zip(&local(client.node.name).exits) {
                until(&format!("{} stays on its node", flow.from), || spread(flow) == [*exit].into());
            }
        };
        clients.iter().for_each(until_local);
        // Two at once and then the third, so that one always remains.
        for stranded in clients.chunks(2) {
            let set_links = |state: &str| {
                for replica in stranded.iter().map(|client| local(client.node.name)) {
                    replica.net.ip(&format!("link set {} {state}", replica.external_link()));
                }
            };
            set_links("down");
            for client in stranded {
                client.until_exit_in(&exits_without(&replicas, local(client.node.name)));
            }
            set_links("up");
            for client in stranded {
                client.until_exit_in(&local(client.node.name).exits);
            }
        }
    }
}
