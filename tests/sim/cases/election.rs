//! What the election and the replication promise for each single event.

use std::time::Duration;

use agent::protocol::election::{Fault, Fitness};
use sim::replicas::{MILLISECOND, Path, Replicas, timers};

const SEEDS: u64 = 20;

/// Two replicas with BFD at 100 ms × 3, in the middle of traffic. Returns the holder and the standby too.
fn busy_pair(seed: u64) -> (Replicas, u8, u8) {
    let mut replicas = Replicas::settled(2, timers(100), seed);
    let holder = replicas.holder().unwrap();
    for _ in 0..replicas.random.u32(200..300) {
        replicas.connect(holder);
        replicas.step();
    }
    (replicas, holder, 3 - holder)
}

#[test]
fn a_rollout_drops_no_packet_of_an_open_connection() {
    for (seed, count) in (0..SEEDS).zip([2, 3].into_iter().cycle()) {
        let mut replicas = Replicas::settled(count, timers(100), seed);
        replicas.network.most_delay = 3;
        // Every replica that is ready may be a next hop.
        let busy = |replicas: &mut Replicas, starting: Option<u8>| {
            for first in replicas.pods.keys().copied().filter(|it| Some(*it) != starting).collect::<Vec<_>>() {
                let (translator, _) = replicas
                    .translator(first)
                    .unwrap_or_else(|| panic!("{first} drops: {:?}", replicas.pods[&first].forwarding));
                let (known, all) = replicas.known_to(translator, replicas.now);
                assert_eq!(known, all, "a packet leaves from another port");
                if replicas.random.u8(..20) == 0 {
                    replicas.connect(first);
                }
            }
        };
        for _ in 0..count {
            let old = replicas.holder().unwrap();
            replicas.pod(old).fitness = Fitness::Terminating;
            let drained = replicas.now + Duration::from_millis(500);
            replicas.until("it has drained", |it| {
                busy(it, None);
                it.now >= drained
            });
            replicas.pods.remove(&old);
            let new = replicas.add();
            replicas.until("its successor is ready", |it| {
                busy(it, Some(new));
                it.is_settled()
            });
            assert_ne!(replicas.holder(), Some(new), "the addresses moved to a replica merely because it came");
        }
    }
}

#[test]
fn a_failed_holder_is_replaced_within_the_detection_time_and_loses_no_connection_older_than_100_ms() {
    let faults: [fn(&mut Replicas, u8); 5] = [
        |it, holder| it.pod(holder).kill(),
        |it, holder| it.pod(holder).frozen_until = Some(it.now + Duration::from_secs(5)),
        |it, holder| it.network.unplugged.extend([(holder, Path::External)]),
        |it, holder| drop(it.pods.remove(&holder)),
        |it, holder| {
            it.network.unplugged.insert((holder, Path::Internal));
            it.pod(holder).fitness = Fitness::Faulty;
        },
    ];
    for (seed, (number, fault)) in (0..SEEDS).flat_map(|seed| faults.iter().enumerate().map(move |it| (seed, it))) {
        let (mut replicas, holder, standby) = busy_pair(seed);
        let older = replicas.now.checked_sub(100 * MILLISECOND).unwrap();
        fault(&mut replicas, holder);
        let took = replicas.until("the standby has taken over", |it| it.network.announced == Some(standby));
        assert!(took <= 310 * MILLISECOND, "fault {number} took {took:?}");
        let (known, all) = replicas.known_to(standby, older);
        assert!(known == all && all >= 99, "fault {number} left {known} of {all}");
    }
}

#[test]
fn no_cut_between_two_replicas_that_reach_the_router_moves_the_addresses() {
    for cuts in 1..16 {
        let (mut replicas, holder, standby) = busy_pair(cuts);
        let paths =
            [Path::Internal, Path::External].into_iter().flat_map(|it| [(holder, standby, it), (standby, holder, it)]);
        replicas.network.cut.extend(paths.enumerate().filter(|(bit, _)| cuts >> bit & 1 == 1).map(|(_, path)| path));
        for _ in 0..3000 {
            replicas.step();
            assert_eq!(replicas.holder(), Some(holder), "with {:?} cut", replicas.network.cut);
        }
    }
}

#[test]
fn a_holder_that_is_not_heard_gives_way_where_the_router_answers_no_pings() {
    let (mut replicas, holder, standby) = busy_pair(0);
    replicas.network.router_answers_pings = false;
    replicas.network.cut.extend([Path::Internal, Path::External].map(|path| (holder, standby, path)));
    replicas.until("the standby holds", |it| it.holder() == Some(standby));
    replicas.run(Duration::from_secs(3));
    assert_eq!(replicas.holder(), Some(standby));
}

#[test]
fn a_router_that_answers_neither_replica_stops_nothing() {
    let (mut replicas, holder, standby) = busy_pair(0);
    replicas.network.unplugged.extend([(holder, Path::External), (standby, Path::External)]);
    for _ in 0..3000 {
        replicas.step();
        assert!(replicas.translator(holder).is_some());
    }
}

#[test]
fn a_dead_holders_recorded_heartbeats_do_not_delay_its_successor() {
    let takeover = |is_replayed: bool| {
        let (mut replicas, holder, standby) = busy_pair(0);
        let mut recorded = replicas.network.recorded.clone().into_iter().filter(|(to, _)| *to == standby).cycle();
        replicas.pod(holder).kill();
        let took = replicas.until("the standby holds", |it| {
            recorded
                .next()
                .filter(|_| is_replayed)
                .into_iter()
                .for_each(|(to, heartbeat)| it.network.replay(to, heartbeat, it.now));
            it.holder() == Some(standby)
        });
        for (to, heartbeat) in recorded.take(2000).filter(|_| is_replayed) {
            replicas.network.replay(to, heartbeat, replicas.now);
            replicas.step();
            assert_eq!(replicas.holder(), Some(standby));
        }
        (took, replicas.pod(standby).outcome.takeovers)
    };
    assert_eq!(takeover(true), takeover(false));
}

#[test]
fn a_recorded_release_gives_nobody_the_addresses_again() {
    let (mut replicas, first, second) = busy_pair(0);
    for (from, to) in [(first, second), (second, first)] {
        replicas.pod(from).fitness = Fitness::NoSession;
        replicas.until("the addresses have moved", |it| it.holder() == Some(to));
        replicas.pod(from).fitness = Fitness::Fit;
        replicas.run(Duration::from_secs(1));
    }
    let now = replicas.now;
    replicas.pod(second).start(7, now);
    for (to, heartbeat) in replicas.network.recorded.clone() {
        replicas.network.replay(to, heartbeat, replicas.now);
        replicas.step();
        assert_eq!(replicas.holder(), Some(first));
    }
    assert_eq!(replicas.pod(second).outcome.takeovers, 0);
}

#[test]
fn a_standby_that_is_behind_says_so_and_a_terminating_holder_waits_until_it_has_caught_up() {
    let (mut replicas, holder, standby) = busy_pair(0);
    replicas.network.cut.insert((holder, standby, Path::Internal));
    replicas.until("it is behind", |it| {
        it.connect(holder);
        it.pod(standby).outcome.fault == Some(Fault::Behind(holder.to_string()))
    });
    replicas.pod(holder).fitness = Fitness::Terminating;
    replicas.run(Duration::from_secs(10));
    assert_eq!(replicas.holder(), Some(holder));
    assert!(replicas.pod(holder).outcome.has_successor);

    replicas.network.cut.clear();
    replicas.until("the standby holds", |it| it.holder() == Some(standby));
    let (known, all) = replicas.known_to(standby, replicas.now);
    assert!(known == all && all > 1000, "{known} of {all}");
}

#[test]
fn a_terminating_holder_waits_until_its_successor_is_prepared() {
    let (mut replicas, holder, standby) = busy_pair(0);
    replicas.pod(standby).fitness = Fitness::Unprepared;
    replicas.run(Duration::from_secs(1));
    replicas.pod(holder).fitness = Fitness::Terminating;
    replicas.run(Duration::from_secs(10));
    assert!(replicas.holder() == Some(holder) && replicas.pod(holder).outcome.has_successor);
    replicas.pod(standby).fitness = Fitness::Fit;
    replicas.run(Duration::from_secs(1));
    assert_eq!(replicas.holder(), Some(standby));
}

#[test]
fn the_replica_with_the_connections_takes_over_and_not_a_new_one() {
    for seed in 0..SEEDS {
        let (mut replicas, holder, standby) = busy_pair(seed);
        replicas.pods.remove(&holder);
        replicas.add();
        replicas.pod(standby).fitness = Fitness::NoSession;
        let older = replicas.now.checked_sub(100 * MILLISECOND).unwrap();
        replicas.settle();
        let (known, all) = replicas.known_to(replicas.holder().unwrap(), older);
        assert_eq!(known, all);
    }
}
