//! The connection table, which all sources share and which outlives each of them.

use std::net::SocketAddr;
use std::time::{SystemTime, UNIX_EPOCH};

use agent::settings::{Departure, Settings};

use crate::namespace::until;
use crate::rig::{BOTH, Rig, settings};
use crate::traffic::{Datagrams, assert_alive, ip};

const LIMITED: &str = r#"failed_translations_total{reason="source_limit"}"#;

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis().try_into().unwrap()
}

#[test]
fn a_departed_sources_stream_ends_and_the_next_pods_connections_do_not() {
    for family in BOTH {
        let (rig, _agent) = Rig::serving(&settings(&BOTH));
        let (client, server) =
            (Datagrams::udp(&rig.vpc, family.sources[0]), Datagrams::udp(&rig.outside, family.server));
        client.send(b"subscribe", server.address());
        let subscriber = server.receive();
        let bystander = rig.connect(family, 1);
        let at = now();
        until("the departure is in the past", || now() > at);
        let successor = rig.connect(family, 0);

        let departed = vec![Departure { at, source: ip(family.sources[0]).into() }];
        rig.configure(&Settings { departed, ..settings(&BOTH) });
        until("the agent has acted", || rig.log().contains("forgot the connections"));

        server.send(b"news", subscriber);
        // These take the same way back, so the datagram would be there before their answers.
        assert_alive(&mut [bystander, successor]);
        assert!(!client.has_mail());
    }
}

#[test]
fn a_source_that_asks_for_every_port_to_a_destination_leaves_room_for_others() {
    for family in BOTH {
        let (rig, _agent) = Rig::serving(&settings(&BOTH));
        rig.pod.enter(|| std::fs::write("/proc/sys/net/netfilter/nf_conntrack_udp_timeout", "600")).unwrap();
        let mut earlier = [rig.connect(family, 0)];
        let server = Datagrams::udp(&rig.outside, family.server);
        let send_from = |ports: std::ops::RangeInclusive<u16>| {
            rig.vpc.enter(|| {
                let clients = ports.filter_map(|port| Datagrams::udp_at(SocketAddr::new(ip(family.sources[0]), port)));
                clients.for_each(|client| client.send(b"one more", server.address()));
            });
        };
        send_from(1024..=u16::MAX);
        let mut unused = (1..1024).cycle();
        until("the source is limited", || {
            let port = unused.next().unwrap();
            send_from(port..=port);
            rig.metric(LIMITED).unwrap() > 0
        });
        until("an eighth of the ports is free", || (48_000..57_000).contains(&rig.metric("connections").unwrap()));

        while server.has_mail() {
            server.receive();
        }
        let others: Vec<_> = (0..20).map(|_| Datagrams::udp(&rig.vpc, family.sources[1])).collect();
        for client in &others {
            client.send(b"question", server.address());
            server.send(b"answer", server.receive());
            assert_eq!(client.receive(), server.address());
        }
        assert_alive(&mut earlier);
        assert_eq!(rig.connect(family, 0).seen_as, ip(family.external), "other destinations stay open to it");
    }
}
