//! Order and retries for a module whose objects do not depend on each other.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt::Display,
};

use super::{Backoff, Counts, Goal, Mode, Rivals, Time, Timers, Write};
use crate::api::{Event, Key, Subject, WriteError};

/// Keys with a write under way.
const AT_ONCE: usize = 16;

/// What should be done about one key.
#[derive(Debug)]
pub struct Plan<Step> {
    /// Performed in order, up to the first that fails. None when nothing differs.
    pub steps: Vec<Step>,
    /// What is so for now. Each is published when a plan first holds it, after that plan's steps.
    pub events: Vec<Event>,
    /// What the steps lead to, and the object that is told if another controller keeps undoing them.
    pub goal: Option<(Goal, Subject)>,
}

impl<Step> Default for Plan<Step> {
    fn default() -> Self {
        Self { steps: Vec::new(), events: Vec::new(), goal: None }
    }
}

/// What is left of a plan that has a step under way.
struct Running<Step> {
    steps: VecDeque<Step>,
    events: Vec<Event>,
    /// The goal, and the last step in words. The steps before it only prepare, as a status that says so does, and may well
    /// repeat while the last one fails.
    achievement: Option<(Goal, String)>,
}

/// A key is whatever is planned and retried as one: an object, or the whole cluster.
pub struct KeyQueue<Step> {
    mode: Mode,
    dirty: BTreeSet<Key>,
    running: BTreeMap<Key, Running<Step>>,
    published: BTreeMap<Key, Vec<Event>>,
    ready: Vec<Write<(Key, Step)>>,
    retries: Backoff,
    rivals: Rivals,
    /// When each key whose steps are withheld is planned again.
    pauses: Timers,
    counts: Counts,
}

impl<Step: Display> KeyQueue<Step> {
    pub fn new(mode: Mode, seed: u64) -> Self {
        Self {
            mode,
            dirty: BTreeSet::new(),
            running: BTreeMap::new(),
            published: BTreeMap::new(),
            ready: Vec::new(),
            retries: Backoff::new(seed),
            rivals: Rivals::default(),
            pauses: Timers::default(),
            counts: Counts::default(),
        }
    }

    /// Has these planned again.
    pub fn mark(&mut self, keys: impl IntoIterator<Item = Key>) {
        self.dirty.extend(keys);
    }

    /// Takes the result of a key's step.
    pub fn finish<T>(&mut self, key: &Key, result: &Result<T, WriteError>, now: Time) {
        let Some(running) = self.running.get_mut(key) else { return };
        if let Some(step) = running.steps.pop_front().filter(|_| result.is_ok()) {
            return self.ready.push(Write::Backend((key.clone(), step)));
        }
        let Some(Running { events, achievement, .. }) = self.running.remove(key) else { return };
        if let Some((goal, step)) = achievement.filter(|_| result.is_ok()) {
            self.rivals.wrote(key, &goal, step, now);
        }
        self.ready.extend(events.into_iter().map(Write::Event));
        self.counts.reconciled(matches!(result, Ok(_) | Err(WriteError::Outdated)));
        if result.is_ok() { self.retries.succeeded(key) } else { self.retries.failed(key, now) }
    }

    /// Plans the keys that are due. Each step to start comes as a [`Write::Backend`], and needs a [`finish`](Self::finish).
    pub fn advance(&mut self, now: Time, mut plan: impl FnMut(&Key) -> Plan<Step>) -> Vec<Write<(Key, Step)>> {
        self.dirty.extend(self.retries.take_due(now).into_iter().chain(self.pauses.take_due(now)));
        while self.running.len() < AT_ONCE
            && let Some(key) = self.dirty.iter().find(|key| !self.running.contains_key(key)).cloned()
        {
            self.dirty.remove(&key);
            let Plan { mut steps, mut events, goal } = plan(&key);
            let (goal, subject) = goal.unzip();
            let words = steps.last().map(Step::to_string);
            if let Some((notice, until)) = self.rivals.withhold(&key, &goal.clone().unwrap_or_default(), words, now) {
                steps.clear();
                events.retain(|event| event.notice.warning);
                events.extend(subject.map(|subject| subject.event(notice)));
                self.pauses.at(&key, until);
            }
            let known = self.published.remove(&key).unwrap_or_default();
            let news: Vec<_> = events.iter().filter(|event| !known.contains(event)).cloned().collect();
            if !events.is_empty() {
                self.published.insert(key.clone(), events);
            }
            let steps: VecDeque<_> = if self.mode == Mode::Manage {
                steps.into()
            } else {
                self.ready.push(Write::Preview(key.clone(), steps.iter().map(Step::to_string).collect()));
                VecDeque::new()
            };
            let achievement = goal.zip(steps.back().map(Step::to_string));
            self.running.insert(key.clone(), Running { steps, events: news, achievement });
            self.finish(&key, &Ok(()), now);
        }
        self.counts.contested = self.rivals.count(now);
        std::mem::take(&mut self.ready)
    }

    pub fn next_due(&self) -> Option<Time> {
        self.retries.next_due().into_iter().chain(self.pauses.next_due()).min()
    }

    pub fn take_counts(&mut self) -> Counts {
        let waiting_twice = self.running.keys().filter(|key| self.dirty.contains(key)).count();
        Counts { queued: self.running.len() + self.dirty.len() - waiting_twice, ..std::mem::take(&mut self.counts) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{Notice, views::Node};

    fn advance(queue: &mut KeyQueue<&'static str>, now: Time) -> Vec<String> {
        let plan = |key: &Key| Plan {
            steps: vec!["one", "two"],
            events: vec![Notice::normal("Seen", "").about::<Node>(key, "")],
            goal: Some((Goal::default(), Subject::of::<Node>(key, ""))),
        };
        let word = |write| match write {
            Write::Backend((_, step)) => String::from(step),
            Write::Event(event) => event.notice.reason,
            Write::Preview(_, steps) => steps.join("+"),
            Write::Api(..) => unreachable!(),
        };
        queue.advance(now, plan).into_iter().map(word).collect()
    }

    #[test]
    fn a_failure_ends_a_plan_which_starts_over_later_and_repeats_no_event() {
        let (mut queue, key, now) = (KeyQueue::new(Mode::Manage, 0), Key::global("a"), Time::default());
        queue.mark([key.clone()]);
        assert_eq!(advance(&mut queue, now), ["one"]);
        queue.finish::<()>(&key, &Err(WriteError::NoAnswer), now);
        assert_eq!(advance(&mut queue, now), ["Seen"]);
        let later = queue.next_due().unwrap();
        assert_eq!(advance(&mut queue, later), ["one"]);
        queue.finish(&key, &Ok(()), later);
        assert_eq!(advance(&mut queue, later), ["two"]);
        queue.finish(&key, &Ok(()), later);
        assert_eq!((advance(&mut queue, later), queue.next_due()), (vec![], None));
    }

    #[test]
    fn steps_that_are_undone_again_and_again_wait_and_say_so_once() {
        let (mut queue, key, now) = (KeyQueue::new(Mode::Manage, 0), Key::global("a"), Time::default());
        let mut said = Vec::new();
        for _ in 0..10 {
            queue.mark([key.clone()]);
            while let words @ [_, ..] = &advance(&mut queue, now)[..] {
                said.extend_from_slice(words);
                queue.finish(&key, &Ok(()), now);
            }
        }
        assert_eq!(said.join(" "), "one two Seen one two one two one two RivalWriter");
        assert_eq!(queue.take_counts().contested, 1);
        let later = queue.next_due().unwrap();
        assert_eq!(advance(&mut queue, later), ["one"]);
    }

    #[test]
    fn a_step_that_succeeds_before_one_that_fails_is_no_sign_of_a_rival() {
        let (mut queue, key, mut now) = (KeyQueue::new(Mode::Manage, 0), Key::global("a"), Time::default());
        queue.mark([key.clone()]);
        for _ in 0..10 {
            assert_eq!(advance(&mut queue, now), ["one"]);
            queue.finish(&key, &Ok(()), now);
            assert_eq!(advance(&mut queue, now), ["two"]);
            queue.finish::<()>(&key, &Err(WriteError::NoAnswer), now);
            advance(&mut queue, now);
            now = queue.next_due().unwrap();
        }
        assert_eq!(queue.take_counts().contested, 0);
    }

    #[test]
    fn observing_starts_no_step() {
        let mut queue = KeyQueue::new(Mode::Observe, 0);
        queue.mark([Key::global("a")]);
        assert_eq!(advance(&mut queue, Time::default()), ["one+two", "Seen"]);
    }
}
