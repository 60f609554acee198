//! Addresses that pass from one pod to another: a source's, and a gateway's own.

use std::net::UdpSocket;
use std::time::Duration;

use lab::{Json, Kind, RELEASE_NAMESPACE};
use serde_json::json;

use crate::failover::{
    cluster::{LAB, get},
    net::Net,
    scene::Scene,
    traffic::Repeating,
    wait::{throughout, until, until_some},
};
use crate::turn;

#[test]
fn the_next_pod_at_a_sources_address_connects_at_once_and_gets_none_of_its_packets() {
    const PORT: u16 = 5004;
    let _turn = turn::alone();
    let (scene, tenant) = (Scene::new(33), Scene::new(34));
    let subnet = scene.subnet();
    let gateway = scene.gateway("main", json!({"internal": {"subnet": subnet}, "sources": [{"subnets": [subnet]}]}));
    let fixed = json!({"metadata": {"annotations": {"ovn.kubernetes.io/ip_address": "10.133.0.77,fd00:fa:33::77"}}});
    let first = scene.client_with("first", &subnet, fixed.clone());
    let replica = gateway.ready(1).remove(0);
    first.until_exit_in(&replica.exits);

    let listen = |net: &Net, address| {
        let socket = net.enter(|| UdpSocket::bind((address, PORT))).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        socket
    };
    let subscribe = |flow: &crate::failover::traffic::Flow| {
        let (pod, server) = (listen(&first.net, flow.from), listen(&Net::of("outside"), flow.to.ip()));
        let subscriber = until_some("the server hears the pod", || {
            pod.send_to(b"?", (flow.to.ip(), PORT)).unwrap();
            Some(server.recv_from(&mut [0]).ok()?.1)
        });
        let stream = Repeating::start(move || {
            server.send_to(b"!", subscriber).unwrap();
            std::thread::sleep(Duration::from_millis(20));
        });
        until("the stream arrives", || pod.recv(&mut [0]).is_ok());
        stream
    };
    let _streams: Vec<_> = first.iter().map(subscribe).collect();
    gateway.kubectl(&["delete", "pod", "first"]);

    let second = tenant.client_with("second", &subnet, fixed);
    LAB.settle().unwrap();
    for flow in second.iter() {
        assert!(replica.exits.contains(&flow.connect().exit));
    }
    let sockets: Vec<_> = second.iter().map(|flow| listen(&second.net, flow.from)).collect();
    let quiet = || sockets.iter().all(|socket| socket.recv(&mut [0]).is_err());
    lab::within(Duration::from_secs(15), "the streams end", || {
        quiet().then_some(()).ok_or(anyhow::anyhow!("they go on"))
    })
    .unwrap();
    throughout(Duration::ZERO, "the streams stay away", quiet);
}

#[test]
fn a_gateways_address_is_refused_to_other_pods_and_passes_to_its_successor() {
    let _turn = turn::alone();
    let (scene, tenant) = (Scene::new(5), Scene::new(35));
    let pair = scene.external_ips(1).remove(0);
    let gateway = scene.gateway("main", json!({"external": {"ips": [pair]}, "sources": [scene.select("chosen")]}));
    let client = scene.client("chosen", "");
    let replica = gateway.ready(1).remove(0);
    client.until_exit_in(&replica.exits);

    for (key, value) in [("ip_address", replica.exits[0].to_string()), ("ip_pool", format!("198.51.100.98;{pair}"))] {
        let thief = tenant.scope.pod("thief").annotation("k8s.v1.cni.cncf.io/networks", "kube-system/external");
        let refusal =
            thief.annotation(&format!("external.kube-system.kubernetes.io/{key}"), &value).create().unwrap_err();
        let refusal = format!("{refusal:#}");
        assert!(refusal.contains(&replica.exits[0].to_string()) && refusal.contains("gateway"), "{refusal}");
    }

    // A stopped kubelet keeps the old pod, and so its address, for as long as the test needs.
    let outage = LAB.outage(&format!("{}/kubelet", replica.node)).unwrap();
    LAB.api().delete(Kind::POD, RELEASE_NAMESPACE, &replica.pod).unwrap();
    until("kube-ovn is asked again for the successor's address", || {
        gateway.pods().iter().any(|pod| !pod.annotation("postern.dev/address-requested").is_empty())
    });
    outage.now().unwrap();
    until("the old pod is gone", || get(Kind::POD, RELEASE_NAMESPACE, &replica.pod).is_none());
    assert_eq!(gateway.ready(1)[0].exits, replica.exits);
    client.until_exit_in(&replica.exits);
}
