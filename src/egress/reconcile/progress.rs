//! How far OVN has applied what was written.

use std::{collections::VecDeque, time::Duration};

use crate::{ovn::Sequence, runtime::step::Time};

/// A chassis that has not installed a change after this long is taken for dead, and nothing waits for it any more.
const CHASSIS_TIMEOUT: Duration = Duration::from_secs(4);
/// How long ovn-northd may stand still with work to do.
const NORTHD_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Progress {
    seen: Sequence,
    /// What every live chassis has installed.
    applied: i64,
    /// The values of `sb_cfg` that some chassis has not reached, each with when it was first seen.
    unreached: VecDeque<(i64, Time)>,
    /// Since when ovn-northd has been behind, without moving.
    northd_waiting_since: Option<Time>,
    /// When it last passed a change on while a chassis was overdue.
    overdue_confirmed: Option<Time>,
    now: Time,
}

impl Progress {
    /// Returns whether the counters went back, as they do when the database is restored.
    pub fn update(&mut self, sequence: Option<Sequence>, now: Time) -> bool {
        let sequence = sequence.unwrap_or_default();
        let went_back = sequence.requested < self.seen.requested;
        if went_back {
            *self = Self::default();
        }
        let has_moved = sequence.southbound != self.seen.southbound;
        let since = self.northd_waiting_since.filter(|_| !has_moved).unwrap_or(now);
        self.northd_waiting_since = (sequence.southbound < sequence.requested).then_some(since);
        if self.unreached.back().is_none_or(|(last, _)| *last < sequence.southbound) {
            self.unreached.push_back((sequence.southbound, now));
        }
        self.unreached.retain(|(value, _)| *value > sequence.chassis);
        (self.seen, self.now) = (sequence, now);
        // Of those that are overdue, only the latest tells anything.
        while self.unreached.get(1).is_some_and(|(_, since)| now >= *since + CHASSIS_TIMEOUT) {
            self.unreached.pop_front();
        }
        self.applied =
            self.applied.max(sequence.chassis.min(sequence.southbound)).max(self.overdue().unwrap_or_default());
        self.overdue_confirmed =
            has_moved.then_some(now).or(self.overdue_confirmed).filter(|_| self.overdue().is_some());
        went_back
    }

    fn overdue(&self) -> Option<i64> {
        self.unreached.front().filter(|(_, since)| self.now >= *since + CHASSIS_TIMEOUT).map(|(value, _)| *value)
    }

    /// The number that stands for everything which has been committed so far.
    pub fn requested(&self) -> i64 {
        self.seen.requested
    }

    /// What ovn-northd has passed on. A node installs that before it lets a new pod start.
    pub fn southbound(&self) -> i64 {
        self.seen.southbound
    }

    pub fn applied(&self) -> i64 {
        self.applied
    }

    /// It is ovn-northd that reports on the chassis, so this needs a recent sign that ovn-northd runs.
    pub fn has_dead_chassis(&self) -> bool {
        self.overdue_confirmed.is_some_and(|at| self.now < at + CHASSIS_TIMEOUT)
    }

    pub fn is_stalled(&self) -> bool {
        self.northd_waiting_since.is_some_and(|since| self.now >= since + NORTHD_TIMEOUT)
    }

    pub fn next_due(&self) -> Option<Time> {
        let chassis = self.unreached.iter().take(2).map(|(_, since)| *since + CHASSIS_TIMEOUT);
        chassis.chain(self.northd_waiting_since.map(|since| since + NORTHD_TIMEOUT)).filter(|due| *due > self.now).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry is a second, and `nb_cfg`, `sb_cfg` and `hv_cfg` as seen then.
    fn after(history: &[(u64, [i64; 3])]) -> (i64, bool, bool) {
        let mut progress = Progress::default();
        for &(second, [requested, southbound, chassis]) in history {
            progress.update(Some(Sequence { requested, southbound, chassis }), Time(Duration::from_secs(second)));
        }
        (progress.applied(), progress.has_dead_chassis(), progress.is_stalled())
    }

    #[test]
    fn a_change_is_applied_once_every_chassis_has_it_or_has_had_its_time() {
        assert_eq!(after(&[(0, [7, 7, 6]), (1, [7, 7, 7])]), (7, false, false));
        assert_eq!(after(&[(0, [7, 7, 6]), (3, [8, 8, 6])]), (6, false, false));
        assert_eq!(after(&[(0, [7, 7, 6]), (3, [8, 8, 6]), (4, [8, 8, 6])]), (7, false, false));
        assert_eq!(after(&[(0, [7, 7, 6]), (5, [8, 8, 6])]), (7, true, false));
        assert_eq!(after(&[(0, [7, 7, 6]), (4, [7, 7, 6]), (5, [2, 2, 2])]), (2, false, false));
    }

    #[test]
    fn northd_is_stalled_only_while_it_is_behind_and_stands_still() {
        assert_eq!(after(&[(0, [7, 6, 6]), (10, [9, 6, 6])]), (6, false, true));
        assert_eq!(after(&[(0, [7, 6, 6]), (9, [9, 7, 7]), (12, [9, 7, 7])]), (7, false, false));
        assert_eq!(after(&[(0, [7, 7, 7]), (60, [8, 7, 7])]), (7, false, false));
    }
}
