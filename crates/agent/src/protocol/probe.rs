//! Turns the attempts of `spec.probe` into a verdict that does not flap.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// So many attempts in a row make a failure, or end one.
pub const THRESHOLD: u32 = 3;

/// When the target goes down or comes back, replicas notice one after another. The two states in between keep that from
/// looking like one replica's fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Passing,
    /// It was passing, and the last attempt failed.
    Missed,
    Failed,
    /// It had failed, and the last attempt passed.
    Recovering,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub target: SocketAddr,
    pub state: State,
    /// Of the last failure, until it passes again.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cause: String,
}

#[derive(Debug, Default)]
pub struct History {
    verdict: Option<Verdict>,
    /// How many of the last attempts had the same result, and whether they passed.
    streak: (u32, bool),
}

impl History {
    /// `None` until the first attempt that passes, or the first failure.
    pub fn count(&mut self, target: SocketAddr, attempt: Result<(), String>) -> Option<Verdict> {
        let passed = attempt.is_ok();
        self.streak = (if self.streak.1 == passed { self.streak.0.saturating_add(1) } else { 1 }, passed);
        let previous = self.verdict.take();
        let state = match (previous.as_ref().map(|it| it.state), passed, self.streak.0 >= THRESHOLD) {
            (Some(State::Failed | State::Recovering), true, false) => State::Recovering,
            (_, true, _) => State::Passing,
            (Some(State::Failed | State::Recovering), false, _) | (_, false, true) => State::Failed,
            (Some(_), false, false) => State::Missed,
            (None, false, false) => return None,
        };
        let earlier = previous.filter(|_| state == State::Recovering).map(|it| it.cause);
        self.verdict = Some(Verdict { target, state, cause: attempt.err().or(earlier).unwrap_or_default() });
        self.verdict.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::{State::*, *};

    #[test]
    fn three_attempts_in_a_row_make_a_failure_and_three_end_it() {
        for (attempts, wanted) in [
            ("--", None),
            ("---", Some(Failed)),
            ("--+", Some(Passing)),
            ("+--", Some(Missed)),
            ("+--+--", Some(Missed)),
            ("+---", Some(Failed)),
            ("---++", Some(Recovering)),
            ("---++-", Some(Failed)),
            ("---+++", Some(Passing)),
        ] {
            let (mut history, target) = (History::default(), "203.0.113.7:443".parse().unwrap());
            let verdicts =
                attempts.chars().map(|it| history.count(target, (it == '+').then_some(()).ok_or("no".into())));
            assert_eq!(verdicts.last().flatten().map(|it| it.state), wanted, "{attempts}");
        }
    }
}
