//! The election and the replication between two real agents.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use agent::protocol::Key;
use agent::protocol::election::{Heartbeat, Role};
use agent::protocol::replication::{Channel, Frame, Side};
use agent::report::Report;
use agent::settings::PEER_PORT;
use socket2::{Domain, Type};

use crate::namespace::{PATIENCE, command, throughout, until};
use crate::pair::{EGRESS, GATEWAY, Pair, SECRET, of_replica};
use crate::rig::V4;
use crate::traffic::{Connection, Datagrams, assert_alive, half_closed, ip, tracked};

fn standbys_port() -> SocketAddr {
    SocketAddr::new(ip(&of_replica(V4.internal, 1)), PEER_PORT)
}

/// Some of the holder's heartbeats, as they pass the VPC's router.
fn record_heartbeats(pair: &Pair) -> Vec<Vec<u8>> {
    const IPV4: u16 = 0x0800;
    let mut tap = pair
        .vpc
        .enter(|| socket2::Socket::new(Domain::PACKET, Type::DGRAM, Some(i32::from(IPV4.to_be()).into())))
        .unwrap();
    tap.set_read_timeout(Some(PATIENCE)).unwrap();
    let packets = std::iter::repeat_with(|| {
        let mut packet = [0; 1500];
        let length = tap.read(&mut packet).unwrap();
        packet[28.min(length)..length].to_vec()
    });
    let is_holders =
        |bytes: &Vec<u8>| Heartbeat::open(bytes, &Key::new(&SECRET, GATEWAY)).is_ok_and(|it| it.role == Role::Holding);
    packets.filter(is_holders).take(5).collect()
}

#[test]
fn a_terminating_holder_hands_over_without_losing_a_packet_and_then_relays() {
    let (pair, [mut first, _second]) = Pair::serving();
    let mut connections = pair.connect();
    let (client, server) = (Datagrams::udp(&pair.vpc, V4.sources[0]), Datagrams::udp(&pair.outside, V4.server));
    client.send(b"first", server.address());
    let (seen_as, has_moved) = (server.receive(), AtomicBool::new(false));
    std::thread::scope(|threads| {
        // Nothing is sent again, so one lost datagram ends this.
        threads.spawn(|| {
            while !has_moved.load(Ordering::Relaxed) {
                client.send(b"question", server.address());
                assert_eq!(server.receive(), seen_as);
                server.send(b"answer", seen_as);
                client.receive();
            }
        });
        first.terminate();
        let moved = std::panic::catch_unwind(AssertUnwindSafe(|| {
            until("the first relays", || pair.replicas[0].metric("relayed_packets_total") > Some(1000));
        }));
        has_moved.store(true, Ordering::Relaxed);
        moved.unwrap();
    });
    assert_eq!(pair.replicas[1].metric("holder"), Some(1));
    assert_alive(&mut pair.connect());
    assert_alive(&mut connections);
    assert!(first.exit().success());
}

#[test]
fn a_connection_whose_source_has_repeated_its_fin_gets_its_answer_after_a_takeover() {
    let (pair, [first, _second]) = Pair::serving();
    let [holder, standby] = &pair.replicas;
    let [mut client, mut server] = half_closed(&pair.vpc, &pair.outside, V4.sources[0], V4.server);
    let source = client.local_addr().unwrap();
    until("the kernel takes it for closed", || tracked(&holder.pod, source).contains("TIME_WAIT"));
    // Changes are copied in order.
    let [later, _] = pair.connect();
    until("a later connection is copied", || !tracked(&standby.pod, later.address()).is_empty());
    assert_ne!(tracked(&standby.pod, source), "", "the standby has no copy");

    drop(first);
    until("the second holds", || standby.metric("holder") == Some(1));
    server.write_all(&[0; 5000]).unwrap();
    drop(server);
    assert_eq!(client.read_to_end(&mut Vec::new()).unwrap(), 5000);
}

#[test]
fn forged_and_replayed_heartbeats_neither_move_the_addresses_nor_keep_them_with_a_dead_holder() {
    let (pair, [first, _second]) = Pair::serving();
    let (mut connections, recorded) = (pair.connect(), record_heartbeats(&pair));
    let sender = pair.vpc.enter(|| UdpSocket::bind((V4.router, 0))).unwrap();
    let send = |bytes: &[u8]| sender.send_to(bytes, standbys_port()).unwrap();

    let mut release = Heartbeat::open(&recorded[4], &Key::new(&SECRET, GATEWAY)).unwrap();
    release.role = Role::Released { to: release.echo.unwrap().run, term: release.term };
    release.stamp.nanoseconds *= 1000;
    throughout(Duration::from_millis(500), "the second stands by", || {
        send(&release.seal(&Key::new(&[8; 32], GATEWAY)));
        send(&release.seal(&Key::new(&SECRET, "another gateway")));
        pair.replicas[1].metric("takeovers_total") == Some(0)
    });

    drop(first);
    let mut replays = recorded.iter().cycle();
    until("the second holds", || {
        send(replays.next().unwrap());
        pair.replicas[1].metric("holder") == Some(1)
    });
    assert_alive(&mut connections);
}

#[test]
fn a_forged_frame_removes_no_copy() {
    let (pair, [first, _second]) = Pair::serving();
    let mut connections = pair.connect();
    let holder = Heartbeat::open(&record_heartbeats(&pair)[0], &Key::new(&SECRET, GATEWAY)).unwrap().stamp.run;
    let mut stream = pair.replicas[0].pod.enter(|| TcpStream::connect(standbys_port())).unwrap();
    let mut theirs = [0; 16];
    stream.read_exact(&mut theirs).unwrap();
    // The right key with another nonce is what a recorded stream has.
    theirs[0] ^= 1;
    let empty_table = Frame { holder, begins_snapshot: true, changes: Vec::new(), ends_snapshot: true };
    let sealed = Channel::new(&Key::new(&SECRET, GATEWAY), Side::Holder, [0; 16], theirs).seal(&empty_table);
    stream.write_all(&[&[0; 16], &u32::try_from(sealed.len()).unwrap().to_be_bytes()[..], &sealed].concat()).unwrap();
    until("it is refused", || pair.replicas[1].log().contains("not signed with this gateway's key"));

    drop(first);
    until("the second holds", || pair.replicas[1].metric("holder") == Some(1));
    assert_alive(&mut connections);
}

#[test]
fn a_standby_that_falls_behind_says_so_and_catches_up() {
    let (pair, [first, _second]) = Pair::serving();
    let [holder, standby] = &pair.replicas;
    holder.pod.enter(|| std::fs::write("/proc/sys/net/netfilter/nf_conntrack_udp_timeout", "600")).unwrap();
    let nft = |script: &str| standby.pod.run(command("nft").arg(script)).unwrap();
    nft(&format!(
        "table inet slow {{ chain input {{ type filter hook input priority 0; tcp dport {PEER_PORT} drop; }}; }}"
    ));
    let (client, server) = (Datagrams::udp(&pair.vpc, V4.sources[0]), Datagrams::udp(&pair.outside, V4.server));
    client.send(b"subscribe", server.address());
    let subscriber = server.receive();
    // More changes than one frame has room for.
    let flood = Datagrams::udp(&pair.vpc, V4.sources[0]);
    (1..=6000).for_each(|port| flood.send(b"!", SocketAddr::new(ip(V4.gateway), port)));
    standby.until_not_ready("it is behind with copying the connections of pod 0");
    assert_eq!(standby.metric("standby_behind"), Some(1));

    nft("delete table inet slow");
    pair.until_copied();
    assert!(standby.metric("connections").unwrap() > 5000);
    drop(first);
    until("the second holds", || standby.metric("holder") == Some(1));
    until("the subscriber gets news", || {
        server.send(b"news", subscriber);
        client.has_mail()
    });
}

#[test]
fn a_replica_takes_no_address_that_another_host_answers_for() {
    let pair = Pair::new();
    let _first = pair.start(0);
    pair.replicas[0].until_ready();
    std::fs::write(pair.replicas[1].file("key"), [8; 32]).unwrap();
    let _second = pair.start(1);
    pair.replicas[1].until_not_ready("another host on the external network answers for");
    // Longer than it waits for a peer that it has never heard.
    throughout(Duration::from_secs(4), "it stands by", || pair.replicas[1].metric("takeovers_total") == Some(0));
    assert_eq!(pair.connect()[0].seen_as, ip(EGRESS[0]));
}

#[test]
fn an_address_that_a_stranger_has_is_left_to_it_and_named_while_the_others_work() {
    let pair = Pair::new();
    let stranger = &pair.replicas[1].pod;
    stranger.ip(&format!("address add {}/64 dev net1", EGRESS[1]));
    let (replica, _agent) = (&pair.replicas[0], pair.start(0));
    let last_report = || replica.log().lines().rev().find_map(Report::parse).unwrap_or_default().1;
    until("it holds one address", || last_report().held == [ip(EGRESS[0])]);
    let fault = format!("another host on the external network answers for {}", EGRESS[1]);
    throughout(Duration::from_secs(1), "it names the other", || last_report().fault.as_ref() == Some(&fault));
    replica.readiness().unwrap();
    assert_eq!(Connection::open(&pair.vpc, V4.sources[0], V4.server).unwrap().seen_as, ip(EGRESS[0]));
    assert!(!pair.outside.ip("neighbour show").contains(EGRESS[1]));

    stranger.ip(&format!("address delete {}/64 dev net1", EGRESS[1]));
    until("it holds both", || last_report().held == EGRESS.map(ip) && last_report().fault.is_none());
    assert_alive(&mut pair.connect());
}

#[test]
fn a_short_key_is_named() {
    let pair = Pair::new();
    std::fs::write(pair.replicas[0].file("key"), "secret\n").unwrap();
    assert!(!pair.start(0).exit().success());
    assert!(pair.replicas[0].log().contains("key is shorter than 32 bytes"));
}
