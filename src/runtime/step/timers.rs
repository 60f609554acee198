//! When to look at each object again, if nothing prompts it sooner.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::Time;
use crate::api::Key;

const FIRST: Duration = Duration::from_millis(200);
const LAST: Duration = Duration::from_secs(30);

/// At most one time for each key.
#[derive(Debug, Default)]
pub struct Timers {
    by_key: BTreeMap<Key, Time>,
    by_time: BTreeSet<(Time, Key)>,
}

impl Timers {
    /// Schedules a look at `when`, unless one comes sooner.
    pub fn at(&mut self, key: &Key, when: Time) {
        if self.by_key.get(key).is_none_or(|due| when < *due) {
            self.cancel(key);
            self.by_key.insert(key.clone(), when);
            self.by_time.insert((when, key.clone()));
        }
    }

    pub fn cancel(&mut self, key: &Key) {
        if let Some((key, due)) = self.by_key.remove_entry(key) {
            self.by_time.remove(&(due, key));
        }
    }

    pub fn take_due(&mut self, now: Time) -> Vec<Key> {
        let due: Vec<Key> = self.by_time.iter().take_while(|(at, _)| *at <= now).map(|(_, key)| key.clone()).collect();
        for key in &due {
            self.cancel(key);
        }
        due
    }

    pub fn next_due(&self) -> Option<Time> {
        self.by_time.first().map(|(at, _)| *at)
    }
}

/// Retries that come later for each failure in a row.
#[derive(Debug)]
pub struct Backoff {
    timers: Timers,
    delays: BTreeMap<Key, Duration>,
    jitter: fastrand::Rng,
}

impl Backoff {
    pub fn new(seed: u64) -> Self {
        Self { timers: Timers::default(), delays: BTreeMap::new(), jitter: fastrand::Rng::with_seed(seed) }
    }

    pub fn failed(&mut self, key: &Key, now: Time) {
        let delay = self.delays.get(key).map_or(FIRST, |delay| (*delay * 2).min(LAST));
        self.delays.insert(key.clone(), delay);
        self.timers.cancel(key);
        self.timers.at(key, now + delay.mul_f64(1.0 + self.jitter.f64() / 4.0));
    }

    pub fn succeeded(&mut self, key: &Key) {
        self.delays.remove(key);
        self.timers.cancel(key);
    }

    /// Whether the object has failed so often in a row that it is no longer bad luck.
    pub fn is_persistent(&self, key: &Key) -> bool {
        self.delays.get(key).is_some_and(|delay| *delay >= FIRST * 16)
    }

    pub fn is_waiting(&self, key: &Key) -> bool {
        self.timers.by_key.contains_key(key)
    }

    pub fn take_due(&mut self, now: Time) -> Vec<Key> {
        self.timers.take_due(now)
    }

    pub fn next_due(&self) -> Option<Time> {
        self.timers.next_due()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_object_backs_off_alone_up_to_a_bound_and_starts_over_after_a_success() {
        let (mut retries, broken, unlucky) = (Backoff::new(0), Key::global("broken"), Key::global("unlucky"));
        (0..3).for_each(|_| retries.failed(&broken, Time::default()));
        retries.failed(&unlucky, Time::default());
        assert_eq!((retries.delays[&broken], retries.delays[&unlucky]), (FIRST * 4, FIRST));
        (0..100).for_each(|_| retries.failed(&broken, Time::default()));
        assert_eq!(retries.delays[&broken], LAST);
        retries.succeeded(&broken);
        retries.failed(&broken, Time::default());
        assert_eq!(retries.delays[&broken], FIRST);
    }

    #[test]
    fn the_earlier_of_two_looks_stands_and_is_taken_once() {
        let (mut timers, key) = (Timers::default(), Key::global("a"));
        timers.at(&key, Time(FIRST));
        timers.at(&key, Time(LAST));
        assert_eq!((timers.take_due(Time::default()), timers.take_due(Time(FIRST))), (vec![], vec![key]));
        assert_eq!(timers.next_due(), None);
    }
}
