//! `SEEDS=first..end` picks others than the first, and `SEED=number` runs one and prints all that happens.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

/// Seeds that once found a fault.
const FOUND: &[u64] = &[340, 402, 417, 581, 740, 4065, 8969, 15076, 48160, 48700, 56645];

const FOUND_IN_THE_ELECTION: &[u64] = &[256, 450, 492, 1091, 1408, 1501, 5460];

fn controller(seed: u64) {
    sim::run_seed(seed);
}

fn chosen(by_default: u64) -> Vec<u64> {
    let number = |text: &str| text.parse().expect("a seed is a whole number");
    let range = match (std::env::var("SEED"), std::env::var("SEEDS")) {
        (Ok(seed), _) => number(&seed)..number(&seed) + 1,
        (_, Ok(range)) => {
            range.split_once("..").map(|(first, end)| number(first)..number(end)).expect("write SEEDS as first..end")
        }
        _ => 0..by_default,
    };
    range.collect()
}

/// The first few that fail.
fn failures(seeds: &[u64], run: fn(u64)) -> Vec<u64> {
    let (next, failed) = (AtomicU64::new(0), AtomicU64::new(0));
    let work = || {
        let take =
            || seeds.get(usize::try_from(next.fetch_add(1, Relaxed)).ok()?).filter(|_| failed.load(Relaxed) < 10);
        let fails = |seed: &u64| std::panic::catch_unwind(|| run(*seed)).is_err();
        let count = |seed: &u64| println!("failure {} is seed {seed}", failed.fetch_add(1, Relaxed) + 1);
        std::iter::from_fn(take).copied().filter(fails).inspect(count).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(work)).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn no_seed_violates_an_invariant() {
    assert_eq!(failures(&chosen(1000), controller), [0; 0], "run one again with SEED=number");
}

#[test]
fn no_seed_gives_the_egress_addresses_two_holders() {
    assert_eq!(failures(&chosen(200), sim::replicas::run_replica_seed), [0; 0], "run one again with SEED=number");
}

#[test]
fn seeds_that_once_failed_pass() {
    assert_eq!(failures(FOUND, controller), [0; 0]);
    assert_eq!(failures(FOUND_IN_THE_ELECTION, sim::replicas::run_replica_seed), [0; 0]);
}

#[test]
fn a_seed_does_the_same_each_time() {
    assert_eq!(sim::run_seed(1).ovn.history(), sim::run_seed(1).ovn.history());
}
