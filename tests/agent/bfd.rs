//! BFD against BIRD, in both families at once. Multipliers are high so that a busy machine causes no flap.

use std::net::UdpSocket;
use std::num::{NonZeroU8, NonZeroU32};
use std::time::Duration;

use agent::protocol::bfd::{Packet, State};
use agent::settings::{Bfd, Settings};

use crate::bird::{Bird, Session};
use crate::namespace::{PATIENCE, throughout, until};
use crate::rig::{BOTH, Rig, V4, settings};
use crate::traffic::{Datagrams, ip};

const DOWN: u64 = 1;
const UP: u64 = 3;
const UDP: i32 = 17;

fn with_bfd(min_rx: u32, min_tx: u32, multiplier: u8) -> Settings {
    let peers = BOTH.map(|family| ip(family.router)).into();
    Settings { bfd: Some(Bfd { peers, min_rx, min_tx, multiplier }), ..settings(&BOTH) }
}

fn per_family(rig: &Rig, name: &str) -> [Option<u64>; 2] {
    BOTH.map(|family| rig.metric(&format!(r#"{name}{{family="{}"}}"#, family.label)))
}

fn is_up(session: &Session) -> bool {
    session.state == "Up"
}

#[track_caller]
fn until_up(rig: &Rig, bird: &Bird) {
    bird.until("BIRD's sessions are up", is_up);
    until("the agent's sessions are up", || per_family(rig, "bfd_state") == [Some(UP); 2]);
}

#[track_caller]
fn until_timers(bird: &Bird, interval: &str, timeout: &str) {
    bird.until(&format!("BIRD sends every {interval} s and waits {timeout} s"), |session| {
        is_up(session) && session.interval == interval && session.timeout == timeout
    });
}

#[test]
fn the_pod_is_ready_before_bfd_is_up() {
    let (rig, _agent) = Rig::serving(&with_bfd(100, 100, 10));
    assert_eq!(per_family(&rig, "bfd_state"), [Some(DOWN); 2]);
    until_up(&rig, &Bird::start(&rig, 100));
}

#[test]
fn bfd_can_be_turned_on_and_off_in_a_running_pod() {
    let (rig, _agent) = Rig::serving(&settings(&BOTH));
    let bird = Bird::start(&rig, 100);
    assert_eq!(per_family(&rig, "bfd_state"), [None; 2]);
    rig.configure(&with_bfd(100, 100, 10));
    until_up(&rig, &bird);
    rig.configure(&settings(&BOTH));
    bird.until("BIRD's sessions are down", |session| session.state == "Down");
    assert_eq!(per_family(&rig, "bfd_state"), [None; 2]);
    rig.readiness().unwrap();
}

#[test]
fn only_a_peer_outside_the_pods_subnet_is_reached_through_the_router() {
    for (source, on_link) in [(2, true), (0, false)] {
        let (rig, _agent) = Rig::serving(&settings(&BOTH));
        let taps = BOTH.map(|family| {
            rig.misdirect(if on_link { family.router } else { family.sources[source] });
            Datagrams::raw(&rig.vpc, family.sources[source], UDP)
        });
        let peers = BOTH.map(|family| ip(family.sources[source])).into();
        rig.configure(&Settings {
            bfd: Some(Bfd { peers, min_rx: 100, min_tx: 100, multiplier: 10 }),
            ..settings(&BOTH)
        });
        for (tap, family) in taps.iter().zip(BOTH) {
            assert_eq!(tap.receive().ip(), ip(family.internal));
        }
    }
}

#[test]
fn timers_change_at_either_end_without_a_flap() {
    let (rig, _agent) = Rig::serving(&with_bfd(100, 100, 10));
    let bird = Bird::start(&rig, 100);
    until_timers(&bird, "0.100", "1.000");
    rig.configure(&with_bfd(200, 300, 12));
    until_timers(&bird, "0.200", "3.600");
    bird.reconfigure(400);
    until_timers(&bird, "0.400", "4.800");
    rig.configure(&with_bfd(100, 100, 10));
    bird.reconfigure(100);
    until_timers(&bird, "0.100", "1.000");

    throughout(Duration::from_secs(2), "the sessions are up", || bird.both(is_up));
    assert_eq!(bird.losses(), [""; 0]);
    assert_eq!(per_family(&rig, "bfd_flaps_total"), [Some(0); 2]);
}

#[test]
fn sessions_recover_from_a_restart_of_the_peer() {
    let (rig, _agent) = Rig::serving(&with_bfd(100, 100, 10));
    until_up(&rig, &Bird::start(&rig, 100));
    until("the agent misses its peer", || per_family(&rig, "bfd_state") == [Some(DOWN); 2]);
    rig.readiness().unwrap();
    until_up(&rig, &Bird::start(&rig, 100));
    // This time the peer is back before the agent has missed it.
    until_up(&rig, &Bird::start(&rig, 100));
    assert_eq!(per_family(&rig, "bfd_flaps_total"), [Some(2); 2]);
}

#[test]
fn a_peer_that_starts_again_with_the_same_discriminator_is_never_sent_down() {
    const PORT: u16 = 3784;
    let (rig, _agent) = Rig::serving(&with_bfd(100, 100, 10));
    // BIRD picks a new discriminator when it restarts and OVN does not, so the test plays the peer.
    let peer = rig.vpc.enter(|| UdpSocket::bind((V4.router, PORT))).unwrap();
    peer.set_ttl(255).unwrap();
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = || {
        let mut bytes = [0; 64];
        let length = peer.recv(&mut bytes).unwrap();
        Packet::parse(&bytes[..length]).unwrap()
    };
    let first = hear();
    let say = |state| {
        let your_discriminator = Some(first.my_discriminator).filter(|_| state != State::Down);
        let packet = Packet {
            state,
            my_discriminator: NonZeroU32::MIN,
            your_discriminator,
            multiplier: NonZeroU8::MAX,
            ..first
        };
        peer.send_to(&packet.encode(), (V4.internal, PORT)).unwrap();
    };
    let state_after = |previous| {
        let mut state = previous;
        until("the agent sends another state", || {
            state = hear().state;
            state != previous
        });
        state
    };

    say(State::Init);
    assert_eq!(state_after(State::Down), State::Up);
    say(State::Down);
    assert_eq!(state_after(State::Up), State::Init);
    say(State::Up);
    assert_eq!(state_after(State::Init), State::Up);
    assert_eq!(per_family(&rig, "bfd_flaps_total")[0], Some(1));
}

#[test]
fn sessions_recover_from_a_restart_of_the_agent() {
    let (rig, agent) = Rig::serving(&with_bfd(100, 100, 10));
    let bird = Bird::start(&rig, 100);
    until_up(&rig, &bird);
    drop(agent);
    let _agent = rig.start();
    rig.until_ready();
    until_up(&rig, &bird);
}

#[test]
fn bfd_is_silent_while_the_external_side_is_down() {
    let (rig, _agent) = Rig::serving(&with_bfd(100, 100, 10));
    let bird = Bird::start(&rig, 100);
    // The first fault takes the carrier away, and the second leaves it.
    for (fault, repair) in [("down", "up"), ("master sink", "nomaster")] {
        rig.outside.ip("link add sink type bridge");
        until_up(&rig, &bird);
        rig.outside.ip(&format!("link set pod {fault}"));
        bird.until("BIRD's sessions are down", |session| session.state == "Down");
        rig.until_not_ready("the external");

        // A session that is down would speak once a second.
        let taps = BOTH.map(|family| Datagrams::raw(&rig.vpc, family.router, UDP));
        throughout(Duration::from_millis(1500), "the agent is silent", || !taps.iter().any(Datagrams::has_mail));
        rig.outside.ip(&format!("link set pod {repair}"));
        until_up(&rig, &bird);
        assert!(taps.iter().all(Datagrams::has_mail));
        rig.outside.ip("link delete sink");
    }
    assert_eq!(bird.losses().len(), 4);
}

#[test]
fn bfd_stays_up_through_a_drain() {
    let (rig, mut agent) = Rig::serving(&with_bfd(100, 100, 10));
    let bird = Bird::start(&rig, 100);
    until_up(&rig, &bird);
    let mut connection = rig.connect(&V4, 0);
    agent.terminate();
    throughout(Duration::from_secs(3), "BFD is up", || connection.echo(100).is_ok() && bird.both(is_up));
    assert!(agent.exit().success());
}

#[test]
fn a_working_agent_needs_at_most_15_mib() {
    let (rig, agent) = Rig::serving(&with_bfd(100, 100, 10));
    let bird = Bird::start(&rig, 100);
    until_up(&rig, &bird);
    for _ in 0..200 {
        rig.connect(&V4, 0);
        rig.metric("connections").unwrap();
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", agent.id())).unwrap();
    // An unoptimised build's code is several times the size of the code that ships, so only its data counts.
    let field = if cfg!(debug_assertions) { "RssAnon:" } else { "VmRSS:" };
    let kib = status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim_end_matches("kB").trim();
    assert!(kib.parse::<u32>().unwrap() <= 15 * 1024, "{field} {kib} kB");
}
