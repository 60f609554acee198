//! When a BFD session's row is taken away and written again.
//!
//! ovn-controller writes a session's status only when the session changes. If the row turns `down` by any other way, it stays
//! so while the session runs: ovn-northd resets a row that no policy names for a moment, and a restored southbound database
//! has old rows. Only a new row starts a new session.

use std::{iter::successors, time::Duration};

/// Well above the 5 s that OVN can take to report a session.
const FIRST: Duration = Duration::from_secs(10);
/// The pauses double up to this, because a replica that really is cut off looks the same.
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// ovn-controller keeps the old session unless it sees that the row has gone.
const ABSENCE: Duration = Duration::from_secs(2);

/// When the present or the next absence begins.
fn start(down_for: Duration) -> Duration {
    let mut starts = successors(Some(FIRST), |start| Some(*start + LONGEST_PAUSE.min(*start)));
    starts.find(|start| down_for < *start + ABSENCE).unwrap_or(FIRST)
}

/// Whether a ready pod's session that has been down for so long has no row now.
pub fn is_restarting(down_for: Duration) -> bool {
    start(down_for) <= down_for
}

/// The next value of `down_for` at which that changes.
pub fn next_restart_change(down_for: Duration) -> Duration {
    start(down_for) + if is_restarting(down_for) { ABSENCE } else { Duration::ZERO }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restarts_get_rarer_and_never_end() {
        let changes = successors(Some(Duration::ZERO), |at| Some(next_restart_change(*at)));
        let starts: Vec<u64> = changes.filter(|at| is_restarting(*at)).map(|at| at.as_secs()).take(8).collect();
        assert_eq!(starts, [10, 20, 40, 80, 160, 320, 620, 920]);
        assert_eq!(next_restart_change(Duration::from_secs(11)), Duration::from_secs(12));
    }
}
