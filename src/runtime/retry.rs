//! When to look at each object again, if nothing prompts it sooner.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use crate::api::Key;

const FIRST: Duration = Duration::from_millis(200);
const LAST: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub struct Retries {
    due: BTreeMap<Key, Instant>,
    delays: BTreeMap<Key, Duration>,
}

impl Retries {
    /// Schedules another try, later for each failure in a row.
    pub fn failed(&mut self, key: &Key) {
        let delay = self.delays.get(key).map_or(FIRST, |delay| (*delay * 2).min(LAST));
        self.delays.insert(key.clone(), delay);
        self.due.insert(key.clone(), Instant::now() + delay.mul_f64(1.0 + fastrand::f64() / 4.0));
    }

    pub fn succeeded(&mut self, key: &Key) {
        self.delays.remove(key);
        self.due.remove(key);
    }

    /// Schedules a look at `when`, unless one comes sooner.
    pub fn at(&mut self, key: &Key, when: Instant) {
        self.due.entry(key.clone()).and_modify(|due| *due = when.min(*due)).or_insert(when);
    }

    /// Whether the object has failed so often in a row that it is no longer bad luck.
    pub fn is_persistent(&self, key: &Key) -> bool {
        self.delays.get(key).is_some_and(|delay| *delay >= FIRST * 16)
    }

    pub fn is_waiting(&self, key: &Key) -> bool {
        self.due.contains_key(key)
    }

    pub fn take_due(&mut self) -> BTreeSet<Key> {
        let now = Instant::now();
        self.due.extract_if(.., |_, due| *due <= now).map(|(key, _)| key).collect()
    }

    /// When the next object is due.
    pub fn next(&self) -> Option<Instant> {
        self.due.values().min().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_object_backs_off_alone_up_to_a_bound_and_starts_over_after_a_success() {
        let (mut retries, broken, unlucky) = (Retries::default(), Key::global("broken"), Key::global("unlucky"));
        (0..3).for_each(|_| retries.failed(&broken));
        retries.failed(&unlucky);
        assert_eq!((retries.delays[&broken], retries.delays[&unlucky]), (FIRST * 4, FIRST));
        (0..100).for_each(|_| retries.failed(&broken));
        assert_eq!(retries.delays[&broken], LAST);
        retries.succeeded(&broken);
        retries.failed(&broken);
        assert_eq!(retries.delays[&broken], FIRST);
    }

    #[test]
    fn the_earlier_of_two_looks_stands_and_is_taken_once() {
        let (mut retries, key) = (Retries::default(), Key::global("a"));
        retries.at(&key, Instant::now());
        retries.at(&key, Instant::now() + Duration::from_hours(1));
        assert_eq!(retries.take_due(), [key].into());
        assert_eq!(retries.next(), None);
    }
}
