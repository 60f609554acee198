//! Notices another controller that undoes our writes, so that the two do not take turns for ever.
//!
//! The sign of one is a write that has succeeded, and is needed again and again while what we want stays the same.

use std::{collections::BTreeMap, fmt, time::Duration};

use super::Time;
use crate::api::{Key, Notice, hash};

/// How often one write may succeed for one goal. A person's edit or two are put back.
const MOST_REPEATS: u32 = 4;
const PAUSE_MINUTES: u64 = 15;
const PAUSE: Duration = Duration::from_mins(PAUSE_MINUTES);

/// A digest of the state that a key's writes lead to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Goal(String);

impl Goal {
    pub fn new(wanted: &impl fmt::Debug) -> Self {
        Self(hash(&format!("{wanted:?}"), 8))
    }
}

struct History {
    goal: Goal,
    /// How often each write has succeeded.
    repeats: BTreeMap<String, u32>,
    expires: Time,
    /// The write that repeated too often. From then on all are withheld, as half of what we want is of no use.
    undone: Option<String>,
    is_withheld: bool,
}

#[derive(Default)]
pub struct Rivals(BTreeMap<Key, History>);

impl Rivals {
    pub fn wrote(&mut self, key: &Key, goal: &Goal, write: String, now: Time) {
        let earlier = self.0.remove(key).filter(|it| it.goal == *goal && now < it.expires);
        let mut repeats = earlier.map(|it| it.repeats).unwrap_or_default();
        *repeats.entry(write).or_default() += 1;
        let history = History { goal: goal.clone(), repeats, expires: now + PAUSE, undone: None, is_withheld: false };
        self.0.insert(key.clone(), history);
    }

    /// If `writes` must not be made, returns why, and when they may be.
    pub fn withhold(
        &mut self,
        key: &Key,
        goal: &Goal,
        writes: impl IntoIterator<Item = String>,
        now: Time,
    ) -> Option<(Notice, Time)> {
        let history = self.0.get_mut(key)?;
        let is_current = history.goal == *goal && now < history.expires;
        let writes: Vec<_> = writes.into_iter().filter(|_| is_current).collect();
        let repeated = writes.iter().find(|write| history.repeats.get(*write) >= Some(&MOST_REPEATS));
        history.undone = history.undone.take().or(repeated.cloned());
        let undone = history.undone.as_ref().filter(|_| !writes.is_empty());
        history.is_withheld = undone.is_some();
        let message = format!(
            "Postern had to {} {MOST_REPEATS} times, so another controller undoes that; Postern leaves it alone for \
             {PAUSE_MINUTES} minutes. Stop that controller, or set the module's mode to observe",
            undone?
        );
        Some((Notice::warning("RivalWriter", message), history.expires))
    }

    /// Forgets what is too old to count, and returns how many keys have their writes withheld.
    pub fn count(&mut self, now: Time) -> usize {
        self.0.retain(|_, history| now < history.expires);
        self.0.values().filter(|history| history.is_withheld).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_write_that_repeats_for_one_goal_is_withheld_and_only_for_a_while() {
        let (mut rivals, key, now) = (Rivals::default(), Key::global("a"), Time::default());
        let mut attempt = |goal: u32, now| {
            let withheld = rivals.withhold(&key, &Goal::new(&goal), ["paint it".into()], now);
            if withheld.is_none() {
                rivals.wrote(&key, &Goal::new(&goal), "paint it".into(), now);
            }
            (withheld.map(|(notice, _)| notice.message), rivals.count(now))
        };
        for turn in 0..20 {
            assert_eq!(attempt(turn % 2, now), (None, 0), "what we want goes back and forth");
        }
        (0..4).for_each(|_| assert_eq!(attempt(7, now), (None, 0)));
        let (message, count) = attempt(7, now);
        assert!(message.unwrap().starts_with("Postern had to paint it 4 times") && count == 1);
        assert_eq!(attempt(7, now + PAUSE), (None, 0));
    }

    #[test]
    fn once_one_write_is_withheld_so_are_the_others() {
        let (mut rivals, key, goal, now) = (Rivals::default(), Key::global("a"), Goal::default(), Time::default());
        (0..4).for_each(|_| rivals.wrote(&key, &goal, "paint it".into(), now));
        let mut is_withheld = |write: &str| rivals.withhold(&key, &goal, [write.into()], now).is_some();
        assert_eq!(["dry it", "paint it", "dry it"].map(&mut is_withheld), [false, true, true]);
    }
}
