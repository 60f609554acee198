//! What crosses the pod, and with which address.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use agent::settings::{METRICS_PORT, Settings};

use crate::namespace::until;
use crate::rig::{BOTH, Rig, V4, V6, settings, untranslated};
use crate::traffic::{Connection, Datagrams, Echo, assert_alive, ip};

const REFUSED: &str = "refused_packets_total";

#[test]
fn every_source_leaves_with_the_external_address() {
    let (rig, _agent) = Rig::serving(&settings(&BOTH));
    for family in BOTH {
        for (index, source) in family.sources.into_iter().enumerate() {
            assert_eq!(rig.connect(family, index).seen_as, ip(family.external), "TCP from {source}");

            let (client, server) = (Datagrams::udp(&rig.vpc, source), Datagrams::udp(&rig.outside, family.server));
            client.send(b"question", server.address());
            let sender = server.receive();
            assert_eq!(sender.ip(), ip(family.external), "UDP from {source}");
            server.send(b"answer", sender);
            assert_eq!(client.receive(), server.address());
        }
    }
}

#[test]
fn a_source_on_the_pods_subnet_is_answered_whatever_mac_its_address_had_before() {
    let (rig, _agent) = Rig::serving(&settings(&BOTH));
    for family in BOTH {
        // The pod that had the address before.
        rig.connect(family, 2);
        rig.misdirect(family.sources[2]);
        assert_eq!(rig.connect(family, 2).seen_as, ip(family.external));
    }
}

#[test]
fn an_untranslated_source_keeps_its_address_and_can_be_called() {
    let (rig, _agent) = Rig::serving(&untranslated(&[1, 2]));
    let _inside = Echo::start(&rig.vpc);
    for family in BOTH {
        assert_eq!(rig.connect(family, 0).seen_as, ip(family.external));
        for index in [1, 2] {
            assert_eq!(rig.connect(family, index).seen_as, ip(family.sources[index]));
            let inbound = Connection::open(&rig.outside, family.server, family.sources[index]).unwrap();
            assert_eq!(inbound.seen_as, ip(family.server));
        }
    }
}

#[test]
fn untranslated_networks_may_overlap_and_hold_the_pods_own_address() {
    let networks = ["10.16.0.0/16", "10.16.8.0/24", "fd00:10:16::/112", "fd00:10:16::800/120"];
    let untranslated = networks.map(|network| network.parse().unwrap()).into();
    let (rig, _agent) = Rig::serving(&Settings { untranslated, ..settings(&BOTH) });
    for family in BOTH {
        assert_eq!(rig.connect(family, 2).seen_as, ip(family.sources[2]));
        assert_eq!(rig.connect(family, 0).seen_as, ip(family.external));
    }
}

#[test]
fn the_outside_cannot_call_a_translated_source() {
    let (rig, _agent) = Rig::serving(&untranslated(&[1]));
    for family in BOTH {
        let caller = Datagrams::udp(&rig.outside, family.server);
        let source = Datagrams::udp(&rig.vpc, family.sources[0]);
        rig.counts(REFUSED, || caller.send(b"unasked", source.address()));
        assert!(!source.has_mail());
    }
}

#[test]
fn metrics_are_served_to_the_inside_only() {
    let (rig, _agent) = Rig::serving(&settings(&BOTH));
    for family in BOTH {
        let metrics = |address| SocketAddr::new(ip(address), METRICS_PORT);
        rig.vpc.enter(|| TcpStream::connect(metrics(family.internal))).unwrap();
        for address in [family.external, family.internal] {
            let attempt =
                rig.outside.enter(|| TcpStream::connect_timeout(&metrics(address), Duration::from_millis(500)));
            assert_eq!(attempt.unwrap_err().kind(), ErrorKind::TimedOut, "{address}");
        }
    }
}

#[test]
fn a_family_that_is_not_carried_is_dropped() {
    for (carried, other) in [(&V4, &V6), (&V6, &V4)] {
        let (rig, _agent) = Rig::serving(&settings(&[carried]));
        assert_eq!(rig.connect(carried, 0).seen_as, ip(carried.external));
        let (client, server) =
            (Datagrams::udp(&rig.vpc, other.sources[2]), Datagrams::udp(&rig.outside, other.gateway));
        rig.counts(REFUSED, || client.send(b"stray", server.address()));
        assert!(!server.has_mail());
    }
}

#[test]
fn a_packet_that_belongs_to_no_connection_is_dropped_and_counted() {
    let (rig, _agent) = Rig::serving(&settings(&BOTH));
    // An echo reply that answers no request. The kernel fills in the checksum for IPv6.
    for (family, protocol, reply) in [(&V4, 1, [0, 0, 0xff, 0xff, 0, 0, 0, 0]), (&V6, 58, [129, 0, 0, 0, 0, 0, 0, 0])] {
        let client = Datagrams::raw(&rig.vpc, family.sources[0], protocol);
        let server = Datagrams::raw(&rig.outside, family.server, protocol);
        rig.counts(r#"failed_translations_total{reason="invalid"}"#, || client.send(&reply, server.address()));
        assert!(!server.has_mail());
    }
}

#[test]
fn a_packet_for_which_no_port_is_free_is_dropped_and_counted() {
    // A protocol without ports has room for one source for each destination.
    const EXPERIMENTAL: i32 = 253;
    let (rig, _agent) = Rig::serving(&settings(&BOTH));
    for family in BOTH {
        let server = Datagrams::raw(&rig.outside, family.server, EXPERIMENTAL);
        let [first, second] = [0, 1].map(|index| Datagrams::raw(&rig.vpc, family.sources[index], EXPERIMENTAL));
        first.send(b"first", server.address());
        assert_eq!(server.receive().ip(), ip(family.external));
        rig.counts(r#"failed_translations_total{reason="no_free_port"}"#, || second.send(b"second", server.address()));
        assert!(!server.has_mail());
    }
    assert_eq!(rig.metric(r#"failed_translations_total{reason="table_full"}"#), Some(0));
}

#[test]
fn senders_learn_of_a_smaller_mtu_on_either_side() {
    for link in ["eth0", "net1"] {
        let (rig, _agent) = Rig::serving(&untranslated(&[1]));
        rig.pod.ip(&format!("link set {link} mtu 1300"));
        for family in BOTH {
            for source in [0, 1] {
                let mut connection = rig.connect(family, source);
                connection.echo(20_000).unwrap_or_else(|error| panic!("{link}, {}: {error}", family.sources[source]));
            }
        }
    }
}

#[test]
fn connections_hold_while_other_sources_change() {
    let (rig, _agent) = Rig::serving(&untranslated(&[2]));
    let mut held: Vec<_> = BOTH.iter().flat_map(|family| [0, 2].map(|source| rig.connect(family, source))).collect();
    for (indexes, translated) in [(&[1, 2][..], false), (&[2], true)] {
        rig.configure(&untranslated(indexes));
        for family in BOTH {
            let expected = ip(if translated { family.external } else { family.sources[1] });
            let server = Datagrams::udp(&rig.outside, family.server);
            until("the new settings hold", || {
                Datagrams::udp(&rig.vpc, family.sources[1]).send(b"who am I", server.address());
                server.receive().ip() == expected
            });
        }
        assert_alive(&mut held);
    }
}

#[test]
fn metrics_count_packets_bytes_and_connections() {
    let (rig, _agent) = Rig::serving(&settings(&BOTH));
    for (family, headers) in [(&V4, 28), (&V6, 48)] {
        let (client, server) =
            (Datagrams::udp(&rig.vpc, family.sources[0]), Datagrams::udp(&rig.outside, family.server));
        let senders = [(); 3].map(|()| {
            client.send(&[0; 100], server.address());
            server.receive()
        });
        server.send(&[0; 10], senders[0]);
        client.receive();
        for (direction, packets, payload) in [("outbound", 3, 100), ("inbound", 1, 10)] {
            let labels = format!(r#"{{direction="{direction}",family="{}"}}"#, family.label);
            assert_eq!(rig.metric(&format!("forwarded_packets_total{labels}")), Some(packets));
            assert_eq!(rig.metric(&format!("forwarded_bytes_total{labels}")), Some(packets * (headers + payload)));
        }
    }
    let before = rig.metric("connections").unwrap();
    let _held: Vec<_> = (0..50).map(|_| rig.connect(&V4, 0)).collect();
    assert!((before + 50..rig.metric("connections_limit").unwrap()).contains(&rig.metric("connections").unwrap()));
    assert_eq!(rig.metric("ready"), Some(1));
}
