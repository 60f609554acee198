//! What a replica knows of its connection to the external gateway, which it asks once after each round of heartbeats.

use std::time::{Duration, Instant};

use super::Timers;

/// Questions are counted and not time, so that a starved process does not blame the router.
const MISSES_TO_FAIL: u8 = 4;

#[derive(Clone, Debug, Default)]
pub struct Router {
    unanswered: Option<Instant>,
    misses: u8,
    /// When the first and the last question of an unbroken series of answered ones were asked.
    answered: Option<(Instant, Instant)>,
}

impl Router {
    pub fn ask(&mut self, timers: Timers, now: Instant) {
        // News can bring a round forward, and then the last question has had no time.
        if self.unanswered.replace(now).is_some_and(|asked| now >= asked + timers.interval() / 2) {
            self.misses = self.misses.saturating_add(1);
        }
    }

    pub fn answer(&mut self, timers: Timers) {
        let Some(asked) = self.unanswered.take() else { return };
        let goes_on = |(_, last): &(Instant, Instant)| self.misses == 0 && asked <= *last + timers.interval() * 3;
        self.answered = Some((self.answered.filter(goes_on).map_or(asked, |(first, _)| first), asked));
        self.misses = 0;
    }

    /// When the last question that it answered was asked.
    pub fn confirmed(&self) -> Option<Instant> {
        self.answered.map(|(_, last)| last)
    }

    pub fn is_lost(&self) -> bool {
        self.answered.is_none() || self.misses >= MISSES_TO_FAIL
    }

    /// Whether any heartbeat of the last `span`, from a peer that reaches the router, would have arrived.
    pub fn has_listened(&self, span: Duration, timers: Timers, now: Instant) -> bool {
        let is_unbroken = |(first, last)| now >= first + span && now <= last + timers.interval() * 3;
        self.misses == 0 && self.answered.is_some_and(is_unbroken)
    }
}
