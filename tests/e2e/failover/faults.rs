//! Replicas that fail without warning, and BFD against OVN.

use std::io::Read;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use lab::{DEFAULT_VPC, Json, Kind};
use nix::libc::ETH_P_ALL;
use nix::sys::signal::{Signal, kill};
use serde_json::{Map, json};
use socket2::{Domain, Socket, Type};

use super::balancing::settled;
use super::cluster::{get, stop_controller};
use super::gateway::{Gateway, Replica, exits, exits_without, fast_bfd, patient_bfd};
use super::net::ip;
use super::report::{median_ms, record};
use super::rounds;
use super::scene::Scene;
use super::traffic::{Flow, Held};
use super::wait::{throughout, until};
use crate::turn;

pub const UP: [Option<u64>; 2] = [Some(3); 2];

#[derive(Clone, Copy)]
enum Fault {
    InternalLink,
    ExternalLink,
    Kill,
}

impl Fault {
    fn name(self) -> &'static str {
        match self {
            Self::InternalLink => "internal_link",
            Self::ExternalLink => "external_link",
            Self::Kill => "kill",
        }
    }

    fn link(self, replica: &Replica) -> Option<String> {
        match self {
            Self::InternalLink => Some(replica.internal_link()),
            Self::ExternalLink => Some(replica.external_link()),
            Self::Kill => None,
        }
    }

    /// Gives the moment just before the fault.
    fn strike(self, replica: &Replica) -> Instant {
        let (link, agent) = (self.link(replica), replica.net.agent());
        let before = Instant::now();
        match link {
            Some(link) => drop(replica.net.ip(&format!("link set {link} down"))),
            None => kill(agent, Signal::SIGKILL).unwrap(),
        }
        before
    }

    fn repair(self, replica: &Replica) {
        match self.link(replica) {
            Some(link) => drop(replica.net.ip(&format!("link set {link} up"))),
            // A new pod, because the kubelet delays each further restart of a container.
            None => replica.destroy(),
        }
    }
}

/// Three replicas, and sources of each.
struct Trio {
    gateway: Gateway,
    fleet: Vec<Flow>,
}

/// A fault that has been struck, with connections through the replicas that it spared.
struct Round {
    victim: Replica,
    healthy: Held,
    took: Duration,
}

impl Trio {
    fn strike(&self, fault: Fault, round: usize) -> Round {
        let replicas = self.gateway.ready(3);
        let victim = replicas[round % 3].clone();
        let (doomed, healthy): (Vec<_>, Vec<_>) =
            self.fleet.iter().map(|flow| (flow, flow.connect())).partition(|(_, it)| it.exit == victim.exit());
        let healthy = Held::new(healthy.into_iter().map(|(_, connection)| connection));

        let (others, asker) = (exits_without(&replicas, &victim), doomed[0].0.asker(Duration::from_millis(5)));
        let struck = fault.strike(&victim);
        while !asker.ask().is_some_and(|exit| others.contains(&exit)) {
            assert!(struck.elapsed() < Duration::from_mins(1), "{}: no other replica took over", fault.name());
            std::thread::sleep(Duration::from_millis(2));
        }
        let took = struck.elapsed();
        for (flow, _) in &doomed {
            flow.until_exit_in(&others);
        }
        Round { victim, healthy, took }
    }

    /// Waits until OVN itself sends each source to this exit, which the status may tell a moment sooner.
    fn until_home(&self, homes: &[IpAddr]) {
        for (flow, home) in self.fleet.iter().zip(homes) {
            flow.until_exit_in(&[*home]);
        }
    }
}

/// Each kind of fault has a gateway of its own, so that all three wait out OVN's slow report of a recovery together.
#[test]
fn a_failed_replicas_sources_move_and_no_other_connection_breaks() {
    let _turn = turn::quiet();
    let scene = Scene::new(1);
    let client = scene.client("fleet", &scene.subnet());
    let faults = [Fault::InternalLink, Fault::ExternalLink, Fault::Kill];
    let trios = [1, 2, 3].map(|block| {
        let fault = faults[usize::from(block) - 1];
        let mut spec = json!({"replicas": 3, "bfd": fast_bfd(), "sources": [{"cidrs": [scene.block(block)]}]});
        if matches!(fault, Fault::Kill) {
            // A successor with a new address would take sources from the healthy replicas.
            spec["external"] = json!({"ips": scene.external_ips(3)});
        }
        Trio { gateway: scene.gateway(&fault.name().replace('_', "-"), spec), fleet: scene.fleet(&client, block, 32) }
    });
    let homes = trios.each_ref().map(|trio| settled(&trio.fleet, &trio.gateway.ready(3)));

    let (mut times, mut broken) = (faults.map(|_| Vec::new()), Vec::new());
    for round in 0..rounds() {
        let rounds = [0, 1, 2].map(|kind| {
            let struck = trios[kind].strike(faults[kind], round);
            faults[kind].repair(&struck.victim);
            struck
        });
        for (kind, Round { victim, healthy, took }) in rounds.into_iter().enumerate() {
            if matches!(faults[kind], Fault::Kill) {
                trios[kind].gateway.until_out(&victim);
                trios[kind].gateway.ready(3);
            }
            trios[kind].until_home(&homes[kind]);
            times[kind].push(took);
            broken.extend(healthy.release());
        }
    }
    let medians = faults.iter().zip(&times).map(|(fault, times)| (fault.name().to_owned(), median_ms(times).into()));
    record("failover_ms", medians.collect::<Map<_, _>>());
    record("healthy_connections_broken", broken.len());
    assert_eq!(broken, []);
}

#[test]
fn traffic_and_bfd_failover_go_on_without_the_controller_which_then_catches_up() {
    let _turn = turn::quiet();
    let scene = Scene::new(2);
    let client = scene.client("chosen", &scene.subnet());
    let fleet = scene.fleet(&client, 1, 32);
    let sources = json!([scene.select("chosen"), {"cidrs": [scene.block(1)]}]);
    let gateway = scene.gateway("main", json!({"replicas": 3, "bfd": fast_bfd(), "sources": sources}));
    let replicas = gateway.ready(3);
    let homes = settled(&fleet, &replicas);
    client.until_exit_in(&exits(&replicas));
    let incarnations = gateway.incarnations();

    // The IPv6 source's replica, so that both families fail over.
    let exit = client[1].some_exit();
    let victim = replicas.iter().find(|replica| replica.exits.contains(&exit)).unwrap();
    let healthy = Held::new(fleet.iter().map(Flow::connect).filter(|connection| connection.exit != victim.exit()));
    let stopped = stop_controller();
    Fault::InternalLink.strike(victim);
    for flow in fleet.iter().chain(client.iter()) {
        flow.until_exit_in(&exits_without(&replicas, victim));
    }
    Fault::InternalLink.repair(victim);
    for (flow, home) in fleet.iter().zip(homes) {
        flow.until_exit_in(&[home]);
    }

    gateway.kubectl(&["label", "pod", "chosen", "app-"]);
    stopped.now().unwrap();
    client.until_exit_in(&client.node_exits());
    healthy.assert_unbroken();
    assert_eq!(gateway.incarnations(), incarnations);
}

#[test]
fn short_timers_do_not_flap_with_the_default_resources() {
    let _turn = turn::quiet();
    let scene = Scene::new(3);
    let client = scene.client("fleet", &scene.subnet());
    let gateway = scene.gateway("main", json!({"bfd": fast_bfd(), "sources": [{"cidrs": [scene.block(1)]}]}));
    let replica = gateway.ready(1).remove(0);
    let fleet = scene.fleet(&client, 1, 32);
    fleet[0].until_exit_in(&replica.exits);
    // OVN forwards as soon as it has heard the agent, which is a packet before the agent knows.
    until("both sessions are up", || replica.bfd_metric("state") == UP);
    let (held, flaps) = (Held::new(fleet.iter().map(Flow::connect)), replica.bfd_metric("flaps_total"));
    // Scrapes and probes spend the same CPU allowance as BFD.
    throughout(Duration::from_secs(5), "both sessions are up", || replica.bfd_metric("state") == UP);
    assert_eq!(replica.bfd_metric("flaps_total"), flaps);
    held.assert_unbroken();
}

/// Waits for a BFD packet from `sender` that is Up and asks for these timers, in milliseconds.
#[track_caller]
fn until_advertised(replica: &Replica, sender: IpAddr, min_tx: u32, min_rx: u32, multiplier: u8) {
    let IpAddr::V4(sender) = sender else { panic!("only IPv4 packets are read") };
    let every_protocol = i32::from(u16::try_from(ETH_P_ALL).unwrap().to_be());
    let mut tap = replica.net.enter(|| Socket::new(Domain::PACKET, Type::DGRAM, Some(every_protocol.into()))).unwrap();
    tap.set_nonblocking(true).unwrap();
    let timers = [min_tx, min_rx].map(|interval| (interval * 1000).to_be_bytes()).concat();
    until(&format!("{sender} advertises {min_tx} ms, {min_rx} ms and {multiplier}"), || {
        let mut packet = [0; 52];
        while tap.read(&mut packet).is_ok() {
            let (headers, bfd) = packet.split_at(28);
            let is_theirs = headers[12..16] == sender.octets() && headers[22..24] == 3784_u16.to_be_bytes();
            if is_theirs && bfd[1] >> 6 == 3 && bfd[2] == multiplier && bfd[12..20] == timers {
                return true;
            }
        }
        false
    });
}

#[test]
fn bfd_follows_edits_replicas_and_restarts() {
    let _turn = turn::shared();
    let scene = Scene::new(4);
    let gateway = scene.gateway("main", json!({"sources": [scene.select("chosen")]}));
    let client = scene.client("chosen", "");
    let replica = gateway.ready(1).remove(0);
    client.until_exit_in(&replica.exits);
    let (held, incarnations) = (Held::new(client.iter().map(Flow::connect)), gateway.incarnations());
    assert_eq!(gateway.rows("BFD", "dst_ip"), [""; 0]);

    gateway.edit(&json!({"bfd": patient_bfd()}));
    gateway.ready(1);
    until("the agent's sessions are up", || replica.bfd_metric("state") == UP);
    let port = get(Kind::VPC, "", DEFAULT_VPC).unwrap()["status"]["bfdPort"]["ip"].take();
    let router = ip(port.text().split(',').next().unwrap());
    for (min_rx, min_tx, multiplier) in [(300, 500, 8), (250, 200, 12)] {
        gateway.edit(&json!({"bfd": {"minRX": min_rx, "minTX": min_tx, "multiplier": multiplier}}));
        until_advertised(&replica, replica.internal[0], min_tx, min_rx, multiplier);
        until_advertised(&replica, router, min_rx, min_tx, multiplier);
        let mirrored = format!("{min_tx},{min_rx},{multiplier},up");
        assert_eq!(gateway.rows("BFD", "min_rx,min_tx,detect_mult,status"), [mirrored.as_str(); 2]);
    }
    assert_eq!(replica.bfd_metric("flaps_total"), [Some(0); 2]);
    assert_eq!(gateway.incarnations(), incarnations);
    held.assert_unbroken();

    Fault::Kill.strike(&replica);
    until("the agent has restarted", || gateway.incarnations() != incarnations);
    until("the new agent's sessions are up", || replica.bfd_metric("state") == UP);
    assert_eq!(gateway.ready(1)[0].pod, replica.pod);
    client.until_exit_in(&replica.exits);

    for count in [2, 1] {
        gateway.scale(count);
        let replicas = gateway.ready(count.into());
        let mut peers: Vec<_> = replicas.iter().flat_map(|it| &it.internal).map(IpAddr::to_string).collect();
        peers.sort();
        until("each replica has a BFD row for each family", || gateway.rows("BFD", "dst_ip") == peers);
    }
    gateway.edit(&json!({"bfd": {"enabled": false}}));
    until("the BFD rows are gone", || gateway.rows("BFD", "dst_ip").is_empty());
    client.until_exit_in(&gateway.ready(1)[0].exits);
}

#[test]
fn a_replica_without_an_external_interface_is_no_next_hop_and_the_status_says_why() {
    let _turn = turn::shared();
    let scene = Scene::new(5);
    let gateway = scene.gateway("main", json!({"replicas": 2, "sources": [scene.select("chosen")]}));
    let client = scene.client("chosen", "");
    let replicas = gateway.ready(2);
    let exit = client[0].until_exit_in(&exits(&replicas));
    let victim = replicas.iter().find(|replica| replica.exit() == exit).unwrap();

    // No name means anything to the agent.
    for (link, name) in [(victim.internal_link(), "left"), (victim.external_link(), "right")] {
        for change in [format!("{link} down"), format!("{link} name {name}"), format!("{name} up")] {
            victim.net.ip(&format!("link set {change}"));
        }
    }
    gateway.ready(2);
    client[0].until_exit_in(&[exit]);

    victim.net.ip(&format!("link delete {}", victim.external_link()));
    gateway.until_out(victim);
    assert!(!gateway.has_next_hop(victim));
    client.until_exit_in(&exits_without(&replicas, victim));
    gateway.until_blamed_on("the pod has no external interface");
}
