//! The holder's end of one stream. The caller brings the kernel's events, its listing and the clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::{Change, Entry, Frame, Tuple};

pub(super) const SNAPSHOT_INTERVAL: Duration = Duration::from_mins(1);
/// An empty frame shows that an idle standby is still current.
const KEEPALIVE: Duration = Duration::from_millis(200);
/// A standby that lacks older changes is behind.
const MOST_LAG: Duration = Duration::from_secs(1);

/// How far a standby has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// It has the whole table as it was then.
    pub as_of: Option<Instant>,
    /// The offer since whose start it has had everything.
    pub flushed: Option<u64>,
}

impl Progress {
    pub fn is_current(&self, now: Instant) -> bool {
        self.as_of.is_some_and(|as_of| now < as_of + MOST_LAG)
    }
}

#[derive(Clone, Debug)]
pub struct Sender {
    holder: u64,
    pending: BTreeMap<Tuple, Change>,
    /// While a snapshot runs: the connections that have had an event. The listing may be older than that.
    changed: Option<BTreeSet<Tuple>>,
    begins: bool,
    ends: bool,
    /// When the last snapshot ended, unless events have been lost since.
    whole_since: Option<Instant>,
    sent_at: Option<Instant>,
    /// What the answer to the last frame will mean.
    unanswered: Progress,
    progress: Progress,
}

impl Sender {
    /// `holder` is the agent's run.
    pub fn new(holder: u64) -> Self {
        Self {
            holder,
            pending: BTreeMap::new(),
            changed: None,
            begins: false,
            ends: false,
            whole_since: None,
            sent_at: None,
            unanswered: Progress::default(),
            progress: Progress::default(),
        }
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }

    pub fn event(&mut self, change: Change) {
        if let Some(changed) = &mut self.changed {
            changed.insert(change.tuple());
        }
        self.pending.insert(change.tuple(), change);
    }

    /// The caller discards the events that it has not read yet too.
    pub fn events_lost(&mut self) {
        *self = Self::new(self.holder);
    }

    /// Returns whether to start listing the table from its beginning. An offer does not wait for a mere repetition.
    pub fn begin_snapshot(&mut self, offer: Option<u64>, now: Instant) -> bool {
        if offer.is_some() && self.whole_since.is_some() {
            self.changed = None;
            return false;
        }
        let is_due = self.changed.is_none() && self.whole_since.is_none_or(|since| now >= since + SNAPSHOT_INTERVAL);
        if is_due {
            (self.changed, self.begins) = (Some(BTreeSet::new()), true);
        }
        is_due
    }

    pub fn is_listing(&self) -> bool {
        self.changed.is_some()
    }

    pub fn listed(&mut self, entry: Entry) {
        if self.changed.as_ref().is_some_and(|changed| !changed.contains(&entry.tuple)) {
            self.pending.insert(entry.tuple, Change::Put(entry));
        }
    }

    pub fn listing_ended(&mut self, now: Instant) {
        (self.changed, self.ends, self.whole_since) = (None, true, Some(now));
    }

    /// The next frame, if one is due. `has_all_events` says that every event before `now`, and before `offer` began, has
    /// been passed in.
    pub fn frame(&mut self, has_all_events: bool, offer: Option<u64>, now: Instant) -> Option<Frame> {
        let is_idle = self.pending.is_empty() && !self.begins && !self.ends;
        if is_idle && offer == self.progress.flushed && self.sent_at.is_some_and(|at| now < at + KEEPALIVE) {
            return None;
        }
        let is_complete = has_all_events && self.whole_since.is_some();
        self.unanswered = if is_complete { Progress { as_of: Some(now), flushed: offer } } else { self.progress };
        self.sent_at = Some(now);
        Some(Frame {
            holder: self.holder,
            begins_snapshot: std::mem::take(&mut self.begins),
            changes: std::mem::take(&mut self.pending).into_values().collect(),
            ends_snapshot: std::mem::take(&mut self.ends),
        })
    }

    /// The standby has applied the last frame.
    pub fn answered(&mut self) {
        self.progress = self.unanswered;
    }
}
