//! Ports, with the rest left alone or dropped.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::{Result, ensure};
use lab::{ECHO_PORT, ELSEWHERE_V4, ELSEWHERE_V6, Net, OUTSIDE_V4, OUTSIDE_V6, Pod, eventually};
use serde_json::json;

use super::{SOURCES, assert_denied, explained};
use crate::{
    cli::{postern, postern_with_ovn_tools},
    observability::lines,
    turn,
};

const WAIT: Option<Duration> = Some(Duration::from_secs(2));
/// Three fragments.
const LARGE: usize = 3500;

/// The address that a server of the outside host at this TCP port sees.
fn seen_at(client: &Net, outside: &Net, to: SocketAddr) -> Result<IpAddr> {
    let listener = outside.enter(|| Ok(TcpListener::bind(to)?))?;
    let stream = client.enter(|| Ok(TcpStream::connect_timeout(&to, Duration::from_secs(3))?))?;
    socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
    Ok(listener.accept()?.1.ip())
}

/// Sends a fragmented datagram each way, and then has the pod refuse one. Returns the address that the server saw.
fn fragments_and_an_error(pod: &Pod, outside: &Net, to: SocketAddr) -> Result<IpAddr> {
    let server = outside.enter(|| Ok(UdpSocket::bind(to)?))?;
    let client = pod.net()?.enter(|| Ok(UdpSocket::bind((pod.address_like(to.ip())?, 0))?))?;
    [&server, &client].into_iter().try_for_each(|socket| socket.set_read_timeout(WAIT))?;
    let mut buffer = [0; LARGE + 1];
    client.send_to(&[7; LARGE], to)?;
    let (length, seen) = server.recv_from(&mut buffer)?;
    ensure!(buffer[..length] == [7; LARGE], "the server got {length} bytes");
    server.connect(seen)?;
    // The first may only teach the server the path's size.
    eventually("the answer arrives whole", || {
        server.send(&[8; LARGE])?;
        let length = client.recv(&mut buffer)?;
        ensure!(buffer[..length] == [8; LARGE], "the client got {length} bytes");
        Ok(())
    })?;
    drop(client);
    server.take_error()?;
    server.send(b"late")?;
    // The kernel reports it only if it quotes this socket's addresses, and so only if the gateway translated it.
    let refusal = server.recv(&mut buffer).map_err(|error| error.kind());
    ensure!(refusal == Err(ErrorKind::ConnectionRefused), "the pod's ICMP error did not arrive: {refusal:?}");
    Ok(seen.ip())
}

#[test]
fn listed_ports_take_their_fragments_and_errors_along_and_the_others_pass_by() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let (scope, outside) = (lab.scope("ports")?, lab.net("outside")?);
    let spec =
        |ports: &str| format!("{{external: {{subnet: external}}, {SOURCES}, destinations: {{ports: [{ports}]}}}}");
    let first = scope.gateway("first", &spec("{port: 8080}, {protocol: UDP, port: 5000, endPort: 5010}"))?;
    let second = scope.gateway("second", &spec("{port: 9001}"))?;
    let pod = scope.pod("client").label("exit", "gateway").start()?;
    for gateway in [&first, &second] {
        assert_eq!(lab::Json::condition(&gateway.ready()?, "Shadowed")["status"], "False");
    }
    let client = pod.net()?;
    for server in [OUTSIDE_V4, OUTSIDE_V6] {
        let [by_first, by_second] = [first.external_like(server)?[0], second.external_like(server)?[0]];
        pod.until_seen_as(server, by_first)?;
        let leaks = pod.leaks()?;
        assert_eq!(seen_at(&client, &outside, (server, 9001).into())?, by_second);
        for port in [5000, 5010] {
            assert_eq!(fragments_and_an_error(&pod, &outside, (server, port).into())?, by_first);
        }
        assert_eq!(leaks.packets()?, 0);
        assert_eq!(seen_at(&client, &outside, (server, 5000).into())?, pod.node.address_like(server));
    }
    assert_eq!(
        explained(&pod, "", OUTSIDE_V4)?,
        [
            "anywhere outside at 8080/tcp, 5000-5010/udp: gateway",
            "anywhere outside at 9001/tcp: gateway",
            "anywhere outside at any port but 8080/tcp, 9001/tcp, 5000-5010/udp: normal"
        ]
    );
    let live = postern_with_ovn_tools(
        &lab,
        &format!("explain {} --to {OUTSIDE_V4} --live --ovn-southbound tcp:192.0.2.10:6642", pod.target()),
    )?;
    assert_eq!((live.code, live.out.matches("confirmed: ").count()), (Some(0), 3), "{live:?}");

    // With no replica, only the listed ports are dropped.
    first.patch(&json!({"replicas": 0}))?;
    first.ready()?;
    let leaks = pod.leaks()?;
    assert!(pod.seen_as(OUTSIDE_V4).is_err_and(|error| format!("{error:#}").contains("timed out")));
    assert_eq!(leaks.packets()?, 0);
    assert_eq!(seen_at(&client, &outside, (OUTSIDE_V4, 5000).into())?, pod.node.v4());
    Ok(())
}

#[test]
fn what_is_not_listed_is_dropped_and_recorded_and_the_cluster_stays_in_reach() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let (scope, outside) = (lab.scope("deny")?, lab.net("outside")?);
    let gateway = scope.gateway(
        "exit",
        &format!(
            "{{replicas: 2, external: {{subnet: external}}, egressIPs: [198.51.100.61, '2001:db8:1::61'], {SOURCES},
               flowLogs: {{enabled: true}},
               destinations: {{include: [203.0.113.0/24, '{OUTSIDE_V6}'], exclude: [{ELSEWHERE_V4}], otherwise: Drop,
                              ports: [{{port: 8080}}, {{protocol: UDP, port: 5000}}]}}}}"
        ),
    )?;
    let neighbour = scope.pod("neighbour").label("app", "echo").start()?;
    scope.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: echo}, spec: {selector: {app: echo}, ports: [{port: 8080}]}}",
    )?;
    gateway.ready()?;
    let pod = scope.pod("client").label("exit", "gateway").start()?;
    let (client, leaks) = (pod.net()?, pod.leaks()?);
    let unlisted: [SocketAddr; 4] =
        [(OUTSIDE_V4, 9002), (OUTSIDE_V6, 9002), (ELSEWHERE_V4, ECHO_PORT), (ELSEWHERE_V6, ECHO_PORT)].map(Into::into);
    for server in [OUTSIDE_V4, OUTSIDE_V6] {
        let egress = gateway.external_like(server)?[0];
        pod.until_seen_as(server, egress)?;
        assert_eq!(fragments_and_an_error(&pod, &outside, (server, 5000).into())?, egress);
    }
    unlisted.into_iter().try_for_each(|to| assert_denied(&gateway, &client, to))?;

    let _servers = [neighbour.net()?.serve()?, lab.net("node2")?.serve()?];
    let service = scope.kubectl(&["get", "service", "echo", "-o", "jsonpath={.spec.clusterIP}"])?.parse()?;
    for inside in [neighbour.addresses[0], service, lab::NODES[1].v4()] {
        eventually(&format!("{inside} answers"), || client.seen_as(inside))?;
    }
    client.enter(|| Ok(TcpStream::connect(("10.96.0.1", 443))?))?;
    assert_eq!(leaks.packets()?, 0);

    let denied = eventually("the denials are recorded", || {
        let records = lines(&postern(&lab, &format!("flows -n {} exit --denied -o json", scope.name), "")?);
        ensure!(records.len() >= unlisted.len(), "{records:?}");
        Ok(records)
    })?;
    let destinations: Vec<SocketAddr> =
        denied.iter().map(|it| (it.destination.ip, it.destination.port).into()).collect();
    assert_eq!(destinations, unlisted);
    assert!(denied.iter().all(|it| it.denied && it.egress.is_none() && it.source.pod.as_deref() == Some("client")));
    assert_eq!(
        explained(&pod, &format!("--to {OUTSIDE_V4}"), OUTSIDE_V4)?,
        ["203.0.113.7 at 8080/tcp, 5000/udp: gateway", "203.0.113.7 at any port but 8080/tcp, 5000/udp: dropped"]
    );

    // An open connection ends with its place in the list.
    let mut open = client.connect(OUTSIDE_V4)?;
    open.seen_as()?;
    gateway.patch(&json!({"destinations": {"ports": [{"port": 9002}]}}))?;
    gateway.ready()?;
    assert!(open.seen_as().is_err_and(|error| error.to_string().contains("did not answer")));
    assert_eq!(seen_at(&client, &outside, (OUTSIDE_V4, 9002).into())?, gateway.external_like(OUTSIDE_V4)?[0]);
    Ok(())
}
