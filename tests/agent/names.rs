//! What a resolver's answers admit, when the test plays the resolver.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

use agent::protocol::learnt::MOST_ADDRESSES;
use agent::settings::{Dns, Filter, Resolver, Settings};

use crate::namespace::{PATIENCE, Process, command, until};
use crate::rig::{Rig, V4, settings};
use crate::traffic::{Connection, Datagrams, ip};

/// With the id 7, for the IPv4 addresses of bank.example.
const QUERY: &[u8] = b"\0\x07\x01\0\0\x01\0\0\0\0\0\0\x04bank\x07example\0\0\x01\0\x01";
/// The question's name, type A, class IN, a TTL of 5 and four bytes of data.
const RECORD: &[u8] = b"\xc0\x0c\0\x01\0\x01\0\0\0\x05\0\x04";

fn host(number: u16) -> Ipv4Addr {
    let [high, low] = number.to_be_bytes();
    Ipv4Addr::new(198, 19, high, low)
}

fn answer(query: &[u8], hosts: impl IntoIterator<Item = u16>) -> Vec<u8> {
    let records: Vec<_> = hosts.into_iter().map(|number| [RECORD, &host(number).octets()].concat()).collect();
    let count = u16::try_from(records.len()).unwrap().to_be_bytes();
    [&query[..2], b"\x81\x80\0\x01", &count, &query[8..], &records.concat()].concat()
}

fn receive(socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let mut buffer = [0; 8192];
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let (length, from) = socket.recv_from(&mut buffer).unwrap();
    (buffer[..length].into(), from)
}

struct Scene {
    client: UdpSocket,
    resolver: UdpSocket,
    agent: Option<Process>,
    rig: Rig,
}

impl Scene {
    /// The outside's gateway is a listed address, and no resolver.
    fn settings() -> Settings {
        let (names, include) = (vec!["bank.example".to_owned().try_into().unwrap()], vec![ip(V4.gateway).into()]);
        let resolvers = vec![Resolver { address: ip(V4.server), is_outside: true }];
        Settings {
            filter: Some(Filter { include, names, exclude: vec![ip("198.19.0.9").into()], ..Filter::default() }),
            dns: Some(Dns { resolvers, ..Dns::default() }),
            ..settings(&[&V4])
        }
    }

    fn new() -> Self {
        let (rig, agent) = Rig::serving(&Self::settings());
        rig.outside.ip("route add local 198.19.0.0/16 dev lo");
        until("the agent takes queries", || rig.log().contains("\"resolvers\":"));
        let client = rig.vpc.enter(|| UdpSocket::bind((V4.sources[0], 0))).unwrap();
        let resolver = rig.outside.enter(|| UdpSocket::bind((V4.server, 53))).unwrap();
        Self { client, resolver, agent: Some(agent), rig }
    }

    /// Returns the query as it arrives at `server`, and its sender.
    fn ask(&self, server: &UdpSocket) -> (Vec<u8>, SocketAddr) {
        self.client.send_to(QUERY, server.local_addr().unwrap()).unwrap();
        receive(server)
    }

    /// The client gets what the server makes of the query, whatever that is.
    fn look_up(&self, server: &UdpSocket, make: impl Fn(&[u8]) -> Vec<u8>) {
        let (query, from) = self.ask(server);
        server.send_to(&make(&query), from).unwrap();
        assert_eq!(receive(&self.client), (make(QUERY), server.local_addr().unwrap()));
    }

    #[track_caller]
    fn assert_admitted(&self, number: u16) {
        let connection = Connection::open(&self.rig.vpc, V4.sources[0], &host(number).to_string());
        assert_eq!(connection.unwrap().seen_as, ip(V4.external));
    }

    #[track_caller]
    fn assert_denied(&self, number: u16) {
        let send = || Datagrams::udp(&self.rig.vpc, V4.sources[0]).send(b"x", (host(number), 7).into());
        self.rig.counts("denied_packets_total", send);
    }
}

#[test]
fn a_malformed_answer_or_another_servers_reaches_the_client_and_admits_nothing() {
    let scene = Scene::new();
    let (resolver, other) = (&scene.resolver, scene.rig.outside.enter(|| UdpSocket::bind((V4.gateway, 53))).unwrap());
    let changed = |at: usize, value, number| {
        move |query: &[u8]| {
            let mut bytes = answer(query, [number]);
            bytes[at] = value;
            bytes
        }
    };
    // A record that is missing, another question, and a name that points at itself.
    scene.look_up(resolver, changed(7, 2, 1));
    scene.look_up(resolver, changed(13, b't', 2));
    scene.look_up(resolver, changed(QUERY.len() + 1, QUERY.len().try_into().unwrap(), 3));
    scene.look_up(&other, |query| answer(query, [4]));
    assert_eq!(scene.rig.metric("learnt_addresses"), Some(0));
    // The ninth is excluded.
    scene.look_up(resolver, |query| answer(query, [5, 9]));
    scene.assert_admitted(5);
    for number in [1, 2, 3, 4, 9] {
        scene.assert_denied(number);
    }
}

#[test]
fn a_forged_answer_admits_nothing_and_once_an_id_is_guessed_at_only_tcp_is_believed() {
    let scene = Scene::new();
    let (rig, resolver) = (&scene.rig, &scene.resolver);
    // A source that even knows the id and the port answers from inside, as the resolver.
    let (query, agent) = scene.ask(resolver);
    rig.vpc.ip(&format!("address add {} dev lo", V4.server));
    let forger = rig.vpc.enter(|| UdpSocket::bind((V4.server, 53))).unwrap();
    for to in [agent, SocketAddr::new(ip(V4.internal), agent.port())] {
        forger.send_to(&answer(&query, [1]), to).unwrap();
    }
    rig.vpc.ip(&format!("address delete {} dev lo", V4.server));
    resolver.send_to(&answer(&query, [2]), agent).unwrap();
    assert_eq!(receive(&scene.client).0, answer(QUERY, [2]));

    let listener = rig.outside.enter(|| TcpListener::bind((V4.server, 53))).unwrap();
    let (query, agent) = scene.ask(resolver);
    let wrong = [&[!query[0]], &query[1..]].concat();
    for (query, number) in [(&wrong, 3), (&query, 4)] {
        resolver.send_to(&answer(query, [number]), agent).unwrap();
    }
    socket2::SockRef::from(&listener).set_read_timeout(Some(PATIENCE)).unwrap();
    let (mut stream, mut framed) = (listener.accept().unwrap().0, [0; 2 + QUERY.len()]);
    stream.read_exact(&mut framed).unwrap();
    let confirmed = answer(&framed[2..], [5]);
    stream.write_all(&[&u16::try_from(confirmed.len()).unwrap().to_be_bytes()[..], &confirmed].concat()).unwrap();
    assert_eq!(receive(&scene.client).0, answer(QUERY, [5]));
    for number in [2, 5] {
        scene.assert_admitted(number);
    }
    for number in [1, 3, 4] {
        scene.assert_denied(number);
    }
}

#[test]
fn the_kernel_holds_no_more_than_the_limit_and_the_latest_answer_whole() {
    let (scene, answers) = (Scene::new(), 100);
    for first in (1..=answers).map(|number| number * 200) {
        scene.look_up(&scene.resolver, |query| answer(query, first..first + 200));
    }
    let set = scene.rig.pod.run(command("nft").args(["list", "set", "inet", "postern", "learnt_ipv4"])).unwrap();
    assert_eq!(set.matches("198.19.").count(), MOST_ADDRESSES);
    assert_eq!(scene.rig.metric("learnt_addresses"), Some(MOST_ADDRESSES as u64));
    scene.assert_denied(200);
    for number in [answers * 200, answers * 200 + 199] {
        scene.assert_admitted(number);
    }
}

#[test]
fn what_leaves_the_list_ends_but_for_a_names_open_connections_even_after_a_restart() {
    let mut scene = Scene::new();
    scene.look_up(&scene.resolver, |query| answer(query, [1]));
    let open = |to: &str| Connection::open(&scene.rig.vpc, V4.sources[0], to).unwrap();
    let (mut by_name, mut by_address) = (open("198.19.0.1"), open(V4.gateway));
    scene.agent.take();
    scene.agent = Some(scene.rig.start());
    until("the new agent reports", || scene.rig.log().matches("report 1 ").count() == 2);
    scene.rig.until_ready();
    scene.assert_admitted(1);

    let filter = Filter { names: vec!["other.example".to_owned().try_into().unwrap()], ..Filter::default() };
    let applied = format!("\"filter\":{}", filter.digest());
    scene.rig.configure(&Settings { filter: Some(filter), ..Scene::settings() });
    until("the filter is in force", || scene.rig.log().contains(&applied));
    scene.assert_denied(1);
    by_name.echo(100).unwrap();
    until("the other connection is cut", || by_address.echo(100).is_err());
}
