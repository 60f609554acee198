//! What a seed does to the replicas: any faults, at any pace, and then none.

use std::time::Duration;

use agent::{
    protocol::election::{Fitness, Timers},
    settings::Bfd,
};

use super::{MILLISECOND, Path, Replicas};

const FAULTS: usize = 25;

/// Panics if an invariant does not hold.
pub fn run_replica_seed(seed: u64) {
    let mut replicas = Replicas::settled(2 + u8::from(seed.is_multiple_of(3)), timers(100), seed);
    replicas.network.most_delay = [1, 3, 15][replicas.random.usize(..3)];
    replicas.network.loss = [0, 0, 5][replicas.random.usize(..3)];
    for _ in 0..FAULTS {
        strike(&mut replicas);
        let most = [10, 100, 400, 1500][replicas.random.usize(..4)];
        for _ in 0..replicas.random.u32(..most) {
            let first = any_pod(&mut replicas);
            match replicas.random.u8(..30) {
                0 | 1 => replicas.connect(first),
                2 => replicas.close_one(),
                _ => {}
            }
            replicas.step();
        }
    }
    heal(&mut replicas);
    // Long enough for every message from before to have lost its meaning.
    replicas.run(Duration::from_secs(2));
    replicas.settle();
    let holder = replicas.holder().unwrap();
    replicas.run(Duration::from_secs(1));
    assert_eq!((replicas.holder(), replicas.network.announced), (Some(holder), Some(holder)));
    let table = |number| replicas.pods[number].table.values().map(|(it, _)| (it.tuple, it.egress)).collect::<Vec<_>>();
    for number in replicas.pods.keys() {
        assert_eq!(replicas.pods[number].outcome.term, replicas.pods[&holder].outcome.term);
        assert_eq!(replicas.translator(*number), Some((holder, true)));
        assert!(table(number) == table(&holder), "{number} has other connections than {holder}");
    }
}

pub fn timers(interval: u32) -> Timers {
    Timers::new(Some(&Bfd { min_tx: interval, multiplier: 3, ..Bfd::default() }))
}

fn any_pod(replicas: &mut Replicas) -> u8 {
    *replicas.pods.keys().nth(replicas.random.usize(..replicas.pods.len())).unwrap()
}

fn strike(replicas: &mut Replicas) {
    let (holder, any, other) = (replicas.holder(), any_pod(replicas), any_pod(replicas));
    let Replicas { now, random, .. } = replicas;
    let (now, victim, run) = (*now, holder.filter(|_| random.bool()).unwrap_or(any), random.u64(..));
    let (path, pause) = (if random.bool() { Path::Internal } else { Path::External }, MILLISECOND * random.u32(..700));
    let (fault, choice) = (random.u8(..16), random.usize(..));
    if replicas.network.is_verbose {
        println!("{:?} fault {fault} of {victim}, with {other}, {path:?} and {pause:?}", now - replicas.network.began);
    }
    let network = &mut replicas.network;
    match fault {
        0 => replicas.pod(victim).kill(),
        1 => replicas.pod(victim).start(run, now),
        2 => replicas.pod(victim).frozen_until = Some(now + pause),
        3 | 4 => network.unplugged = &network.unplugged ^ &[(victim, path)].into(),
        5 => network.cut.extend([(victim, other, path)]),
        6 => network.cut.extend([(victim, other, Path::Internal), (victim, other, Path::External)]),
        7 => {
            let directions = [(victim, other), (other, victim)];
            network
                .cut
                .extend(directions.into_iter().flat_map(|(a, b)| [(a, b, Path::Internal), (a, b, Path::External)]));
        }
        8 => {
            replicas.pod(victim).fitness =
                [Fitness::Faulty, Fitness::Terminating, Fitness::NoSession, Fitness::ProbeFailed][choice % 4];
        }
        9 => replicas.pod(victim).timers = timers([100, 200][choice % 2]),
        10 => {
            replicas.pods.remove(&victim);
            replicas.add();
        }
        11 => replicas.list_peers(),
        12 => {
            let from = choice % network.recorded.len();
            for (to, heartbeat) in network.recorded[from..].iter().take(20).cloned().collect::<Vec<_>>() {
                network.replay(to, heartbeat, now);
            }
        }
        13 => network.unplugged.clear(),
        _ => heal(replicas),
    }
}

fn heal(replicas: &mut Replicas) {
    replicas.network.unplugged.clear();
    replicas.network.cut.clear();
    for replica in replicas.pods.values_mut() {
        replica.fitness = Fitness::Fit;
        if !replica.is_alive() {
            replica.start(replicas.random.u64(..), replicas.now);
        }
    }
}
