//! The agent's metrics, on traffic that came through OVN.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use agent::settings::METRICS_PORT;
use serde_json::json;
use socket2::Type;

use super::gateway::{Replica, patient_bfd};
use super::scene::Scene;
use super::wait::until;
use crate::turn;

#[track_caller]
fn grows(replica: &Replica, series: &str, by: u64, act: impl FnOnce()) {
    let before = replica.metric(series).unwrap();
    act();
    until(&format!("{series} has grown by {by}"), || replica.metric(series).unwrap() >= before + by);
}

#[test]
fn metrics_show_traffic_connections_flaps_and_ports_running_out() {
    /// A protocol without ports has room for one source for each destination.
    const EXPERIMENTAL: i32 = 253;
    let _turn = turn::shared();
    let scene = Scene::new(19);
    let subnet = scene.subnet();
    let gateway = scene.gateway("main", json!({"bfd": patient_bfd(), "sources": [{"subnets": [subnet]}]}));
    let client = scene.client("chosen", &subnet);
    let replica = gateway.ready(1).remove(0);
    client.until_exit_in(&replica.exits);

    // A selected pod can scrape the gateway, because cluster traffic is not captured.
    let mut stream = client.net.enter(|| TcpStream::connect((replica.internal[0], METRICS_PORT))).unwrap();
    let mut page = String::new();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    assert!(page.contains("postern_agent_ready 1\n"), "{page}");

    let mut open = Vec::new();
    for (flow, family) in client.iter().zip(["ipv4", "ipv6"]) {
        for direction in ["outbound", "inbound"] {
            for (unit, least) in [("packets", 2), ("bytes", 80)] {
                let series = format!(r#"forwarded_{unit}_total{{direction="{direction}",family="{family}"}}"#);
                grows(&replica, &series, least, || open.push(flow.connect()));
            }
        }
    }
    open.extend((0..100).map(|_| client[0].connect()));
    assert!((100..replica.metric("connections_limit").unwrap()).contains(&replica.metric("connections").unwrap()));

    let sockets: Vec<_> = scene.fleet(&client, 1, 2).iter().map(|flow| flow.socket(Type::RAW, EXPERIMENTAL)).collect();
    grows(&replica, r#"failed_translations_total{reason="no_free_port"}"#, 1, || {
        for socket in &sockets {
            socket.send_to(b"?", &SocketAddr::new(client[0].to.ip(), 0).into()).unwrap();
        }
    });

    // Ready goes by OVN's side of a session. The agent's comes up with OVN's next packet.
    until("both sessions are up", || replica.bfd_metric("state") == [Some(3); 2]);
    assert_eq!(replica.bfd_metric("flaps_total"), [Some(0); 2]);
    replica.net.ip(&format!("link set {} down", replica.external_link()));
    until("both sessions have flapped", || replica.bfd_metric("flaps_total") == [Some(1); 2]);
    assert_eq!(replica.metric("ready"), Some(0));
}
