//! `spec.probe`, from the addresses that sources leave with.

use std::net::{IpAddr, SocketAddr, TcpListener};

use agent::protocol::probe::State;
use agent::report::Report;
use agent::settings::{Probe, Settings};

use crate::namespace::until;
use crate::replica::Replica;
use crate::rig::{BOTH, Rig, untranslated};
use crate::traffic::ip;

#[track_caller]
fn until_verdict(replica: &Replica, target: SocketAddr, state: State, cause: &str) {
    until(&format!("the probe is {state:?} with {cause:?}"), || {
        let verdict = replica.log().lines().rev().find_map(Report::parse).and_then(|(_, report)| report.probe);
        verdict.is_some_and(|it| (it.target, it.state, it.cause.as_str()) == (target, state, cause))
    });
}

#[test]
fn a_probe_leaves_as_translated_and_as_untranslated_sources_do_and_needs_the_route_back_of_each() {
    let (rig, _agent) = Rig::serving(&untranslated(&[1]));
    for family in BOTH {
        let listener = rig.outside.enter(|| TcpListener::bind((ip(family.server), 0))).unwrap();
        let (target, replicas) = (listener.local_addr().unwrap(), vec![ip(family.internal)]);
        let probe = Some(Probe { target, period_seconds: 1, translates: true, replicas });
        rig.configure(&Settings { probe, ..untranslated(&[1]) });
        until_verdict(&rig, target, State::Passing, "");
        let mut seen: [IpAddr; 2] = [(); 2].map(|()| listener.accept().unwrap().1.ip());
        seen.sort_by_key(|address| *address == ip(family.external));
        assert_eq!(seen, [family.sources[1], family.external].map(ip));

        rig.outside.ip(&format!("route add blackhole {}", family.sources[1]));
        until_verdict(&rig, target, State::Failed, &format!("from {}: no answer", family.sources[1]));
        assert_eq!((rig.metric("probe_failing"), rig.readiness().is_ok()), (Some(1), true));
    }
}
