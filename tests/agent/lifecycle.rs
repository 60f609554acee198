//! Starting, readiness, faults and stopping.

use std::time::{Duration, Instant};

use agent::settings::Settings;

use crate::namespace::{Namespace, command, throughout, until};
use crate::rig::{BOTH, Rig, V4, settings, untranslated};
use crate::traffic::{Datagrams, assert_alive, ip};

#[test]
fn a_new_pod_forwards_nothing_until_its_settings_arrive() {
    let rig = Rig::new();
    rig.until_not_ready("the agent is not running");
    rig.init();
    let _agent = rig.start();
    rig.until_not_ready("waiting for the controller to write this pod's settings");

    let ends =
        BOTH.map(|family| (Datagrams::udp(&rig.vpc, family.sources[2]), Datagrams::udp(&rig.outside, family.gateway)));
    throughout(Duration::from_millis(500), "nothing arrives", || {
        ends.iter().all(|(client, server)| {
            client.send(b"early", server.address());
            !server.has_mail()
        })
    });

    rig.configure(&settings(&BOTH));
    rig.until_ready();
    for ((client, server), family) in ends.iter().zip(BOTH) {
        client.send(b"in time", server.address());
        assert_eq!(server.receive().ip(), ip(family.external));
    }
}

#[test]
fn bad_settings_are_named_and_do_not_replace_good_ones() {
    let rig = Rig::new();
    rig.init();
    rig.write(r#"{"families": []}"#);
    let _agent = rig.start();
    rig.until_not_ready("families: at least one is needed");

    rig.configure(&settings(&BOTH));
    rig.until_ready();
    rig.write("{");
    until("the agent has read the file", || rig.log().contains("keeping the last good settings"));
    rig.readiness().unwrap();
    assert_eq!(rig.connect(&V4, 0).seen_as, ip(V4.external));
}

#[test]
fn without_the_privileged_step_the_agent_exits_and_names_it() {
    let rig = Rig::new();
    // A new namespace inherits this from the host.
    rig.pod.enter(|| std::fs::write("/proc/sys/net/ipv4/conf/all/forwarding", "0")).unwrap();
    rig.configure(&settings(&BOTH));
    assert!(!rig.start().exit().success());
    assert!(rig.log().contains("IPv4 forwarding is off; run `postern agent init`"));
}

#[test]
fn without_an_external_interface_the_agent_is_not_ready_and_exits_with_the_cause() {
    const CAUSE: &str = "the pod has no external interface: none has an address in 198.51.100.0/24";
    let rig = Rig::new();
    rig.pod.ip("link delete eth0");
    rig.init();
    rig.configure(&settings(&BOTH));
    let mut agent = rig.start();
    rig.until_not_ready(CAUSE);
    assert!(!agent.exit().success());
    assert!(rig.log().lines().last().unwrap().contains(CAUSE));
}

#[test]
fn neighbours_learn_that_the_external_address_has_moved_here() {
    const PREDECESSOR: &str = "02:00:00:00:00:99";
    let (rig, neighbour) = (Rig::new(), Namespace::new());
    rig.outside.ip(&format!("link add link pod name lan netns {} type macvlan", neighbour.path()));
    neighbour.ip("link set lan up");
    for family in BOTH {
        neighbour.ip(&format!("neighbour add {} dev lan lladdr {PREDECESSOR} nud stale", family.external));
    }
    rig.pod.ip("link set eth0 address 02:00:00:00:00:10");
    rig.init();
    rig.configure(&settings(&BOTH));
    let _agent = rig.start();
    for family in BOTH {
        let entry = || neighbour.ip(&format!("neighbour show {}", family.external));
        until(&format!("{} is announced", family.external), || entry().contains("02:00:00:00:00:10"));
    }
}

#[test]
fn a_lost_link_is_named_and_connections_outlive_it() {
    let (rig, _agent) = Rig::serving(&settings(&BOTH));
    let mut held = BOTH.map(|family| rig.connect(family, 0));
    for (namespace, link, cause) in [
        (&rig.outside, "pod", "the external interface eth0 has no carrier"),
        (&rig.pod, "eth0", "the external interface eth0 is down"),
        (&rig.pod, "net1", "the internal interface net1 is down"),
    ] {
        namespace.ip(&format!("link set {link} down"));
        rig.until_not_ready(cause);
        assert_eq!(rig.metric("ready"), Some(0));
        namespace.ip(&format!("link set {link} up"));
        rig.until_ready();
        assert_alive(&mut held);
    }
}

#[test]
fn a_silent_external_gateway_is_named() {
    for (family, length) in BOTH.into_iter().zip([24, 64]) {
        let (rig, _agent) = Rig::serving(&settings(&BOTH));
        rig.outside.ip(&format!("address delete {}/{length} dev pod", family.gateway));
        rig.until_not_ready(&format!("the external gateway {} does not answer", family.gateway));
        rig.outside.ip(&format!("address add {}/{length} dev pod", family.gateway));
        rig.until_ready();
    }
}

#[test]
fn removed_routes_and_rules_are_put_back() {
    let (rig, _agent) = Rig::serving(&settings(&BOTH));
    for option in ["-4", "-6"] {
        rig.pod.ip(&format!("{option} rule delete priority 100"));
        rig.pod.ip(&format!("{option} route delete default table 202 metric 100"));
    }
    for family in BOTH {
        assert_eq!(rig.connect(family, 0).seen_as, ip(family.external));
    }
}

#[test]
fn connections_outlive_a_crash_of_the_agent() {
    let (rig, agent) = Rig::serving(&untranslated(&[1]));
    let mut held: Vec<_> = BOTH.iter().flat_map(|family| [0, 1].map(|source| rig.connect(family, source))).collect();
    let rules = || rig.pod.run(command("nft").args(["--stateless", "list", "ruleset"])).unwrap() + &rig.pod.ip("rule");
    let before = rules();
    drop(agent);
    rig.until_not_ready("the agent is not running");
    assert_alive(&mut held);

    rig.init();
    let _agent = rig.start();
    rig.until_ready();
    assert_alive(&mut held);
    assert_eq!(rules(), before);
}

#[test]
fn an_idle_pod_stays_two_seconds_after_sigterm() {
    let (_rig, mut agent) = Rig::serving(&settings(&BOTH));
    let began = Instant::now();
    agent.terminate();
    assert!(agent.exit().success());
    assert!(began.elapsed() >= Duration::from_secs(2));
}

#[test]
fn a_busy_pod_stays_until_its_traffic_has_stopped_for_a_second() {
    let (rig, mut agent) = Rig::serving(&settings(&BOTH));
    let mut connection = rig.connect(&V4, 0);
    let mut last_packet = Instant::now();
    agent.terminate();
    throughout(Duration::from_secs(4), "the agent runs and forwards", || {
        last_packet = Instant::now();
        connection.echo(100).is_ok() && agent.is_running()
    });
    assert!(agent.exit().success());
    assert!((Duration::from_secs(1)..Duration::from_secs(20)).contains(&last_packet.elapsed()));
}

#[test]
fn a_gateways_only_pod_does_not_drain() {
    let (rig, mut agent) = Rig::serving(&Settings { alone: true, ..settings(&BOTH) });
    agent.terminate();
    assert!(agent.exit().success());
    assert!(!rig.log().contains("forwarding until"));
}

#[test]
fn a_pod_that_never_forwarded_does_not_drain() {
    let rig = Rig::new();
    rig.init();
    let mut agent = rig.start();
    rig.until_not_ready("waiting for the controller");
    agent.terminate();
    assert!(agent.exit().success());
    assert!(!rig.log().contains("forwarding until"));
}
