//! Flow records, as the controller reads them.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use agent::flows::{Batch, Header, Observation, Receipt, State, VERSION, decode, encode};
use agent::settings::{FLOWS_PORT, Settings};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use socket2::{Domain, Socket, Type};

use crate::namespace::{PATIENCE, Process, command, until};
use crate::rig::{BOTH, Rig, V4, settings};
use crate::traffic::{Datagrams, half_closed, ip, tracked};

struct Reader(TcpStream);

impl Reader {
    fn connect(rig: &Rig) -> Self {
        let (mut stream, mut version) = (rig.pod.enter(|| TcpStream::connect(("127.0.0.1", FLOWS_PORT))).unwrap(), [0]);
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.read_exact(&mut version).unwrap();
        assert_eq!(version, [VERSION]);
        let mut reader = Self(stream);
        reader.answer();
        reader
    }

    fn answer(&mut self) {
        let receipt = encode(&Receipt::default());
        self.0.write_all(&[&u32::try_from(receipt.len()).unwrap().to_be_bytes(), &receipt[..]].concat()).unwrap();
    }

    /// The records lost before the next message, and its observations. `None` if nothing waits.
    fn next(&mut self) -> Option<(u64, Vec<Observation>)> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length).unwrap();
        let mut message = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut message).unwrap();
        self.answer();
        let (header, rest) = decode::<Header>(&message).unwrap();
        header.number.map(|_| (header.lost, decode::<Batch>(rest).unwrap().0.observations))
    }

    fn until(&mut self, is_wanted: impl Fn(&Observation) -> bool) -> Observation {
        let mut found = None;
        until("it is reported", || {
            found = self.next().and_then(|(_, all)| all.into_iter().find(&is_wanted));
            found.is_some()
        });
        found.unwrap()
    }
}

fn recording() -> (Rig, Process) {
    let (rig, agent) = Rig::serving(&Settings { flow_logs: true, ..settings(&BOTH) });
    until("it records", || rig.log().contains(r#""flowLogs":true"#));
    (rig, agent)
}

/// Each ends at once, so the kernel's table does not limit their number.
fn refused_connections(rig: &Rig, count: u64) {
    rig.vpc.enter(|| {
        for _ in 0..count {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            let refusal = socket.connect(&SocketAddr::new(ip(V4.server), 1).into()).unwrap_err();
            assert_eq!(refusal.kind(), std::io::ErrorKind::ConnectionRefused);
        }
    });
}

fn resident_mib(agent: &Process) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", agent.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
}

#[test]
fn each_protocol_is_reported_with_its_ports_and_bytes_and_only_on_loopback() {
    let (rig, _agent) = recording();
    let mut reader = Reader::connect(&rig);
    for (family, headers) in BOTH.into_iter().zip([28, 48]) {
        let (client, server) =
            (Datagrams::udp(&rig.vpc, family.sources[0]), Datagrams::udp(&rig.outside, family.server));
        client.send(&[0; 100], server.address());
        let seen_as = server.receive();
        let open = reader.until(|it| it.flow.egress == seen_as);
        assert_eq!((open.flow.source, open.flow.destination), (client.address(), server.address()));
        assert_eq!((open.state, open.outbound.bytes, open.inbound.bytes), (State::Open, 100 + headers, 0));

        rig.connect(family, 0).echo(5000).unwrap();
        let ended = reader.until(|it| it.flow.protocol == 6 && it.state == State::Ended);
        // With timestamps, TCP's header is 24 bytes longer than UDP's, and a SYN's 8 more.
        assert_eq!(ended.outbound.bytes, 5000 + ended.outbound.packets * (headers + 24) + 8, "{ended:?}");
    }
    let echo_request = [8, 0, 0xf7, 0xf8, 0, 7, 0, 0];
    Datagrams::raw(&rig.vpc, V4.sources[0], 1).send(&echo_request, SocketAddr::new(ip(V4.server), 0));
    until("the kernel has forgotten the ping", || rig.pod.run(command("conntrack").args(["-D", "-p", "icmp"])).is_ok());
    let ping = reader.until(|it| it.flow.protocol == 1);
    assert_eq!((ping.flow.source.port(), ping.outbound.bytes, ping.state), (7, 28, State::Ended));

    let from_the_vpc = rig.vpc.enter(|| TcpStream::connect((ip(V4.internal), FLOWS_PORT)));
    assert_eq!(from_the_vpc.unwrap_err().kind(), std::io::ErrorKind::ConnectionRefused);
}

#[test]
fn a_source_that_repeats_its_fin_is_reported_with_the_answer_that_follows() {
    let (rig, _agent) = recording();
    let mut reader = Reader::connect(&rig);
    for family in BOTH {
        let [mut client, mut server] = half_closed(&rig.vpc, &rig.outside, family.sources[0], family.server);
        let source = client.local_addr().unwrap();
        until("the kernel takes it for closed", || tracked(&rig.pod, source).contains("TIME_WAIT"));
        // Once a later connection is reported, the agent has seen that state.
        let later = rig.connect(family, 0).address();
        reader.until(|it| it.flow.source == later && it.state == State::Ended);

        server.write_all(&[0; 5000]).unwrap();
        drop(server);
        assert_eq!(client.read_to_end(&mut Vec::new()).unwrap(), 5000);
        let ended = reader.until(|it| it.flow.source == source && it.state == State::Ended);
        assert!(ended.inbound.bytes > 5000, "{ended:?}");
    }
}

#[test]
fn a_reader_that_takes_nothing_stops_no_connection_and_what_does_not_fit_is_counted() {
    const STEP: u64 = 10_000;
    let (rig, agent) = recording();
    let (_stuck, before) = (Reader::connect(&rig), resident_mib(&agent));
    let lost = || rig.metric("flow_records_lost_total").unwrap();

    // More events than the kernel keeps for an agent that does not run.
    let signal = |signal| kill(Pid::from_raw(agent.id().try_into().unwrap()), signal).unwrap();
    signal(Signal::SIGSTOP);
    refused_connections(&rig, 5 * STEP);
    signal(Signal::SIGCONT);
    until("the missed connections are counted", || lost() == 5 * STEP);

    // And more records than the agent keeps.
    let (mut made, mut reader) = (5 * STEP, None);
    let [full, later] = [55, 70].map(|steps| {
        while made < steps * STEP {
            refused_connections(&rig, STEP);
            made += STEP;
        }
        resident_mib(&agent) - before
    });
    assert!(later < 48 && later <= full + 6, "the agent has grown by {full} MiB, and then by {later}");

    let (mut told_lost, mut ended) = (0, 0);
    while let Some((lost, observations)) = reader.get_or_insert_with(|| Reader::connect(&rig)).next() {
        (told_lost, ended) =
            (told_lost + lost, ended + observations.iter().filter(|it| it.state == State::Ended).count());
    }
    println!("{made} connections: {ended} records, {told_lost} lost, and {full} and {later} MiB more memory");
    assert!(ended > 100_000, "{ended}");
    assert_eq!(ended as u64 + told_lost, made);
    assert!(lost() >= told_lost);
}
