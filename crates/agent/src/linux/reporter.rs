//! Writes the agent's reports into its log.

use std::io::Write;
use std::time::{Duration, Instant};

use crate::report::Report;

/// The kubelet rotates the log, and the controller reads only its end.
const REPETITION: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Reporter {
    written: u64,
    last: Option<(Report, Instant)>,
}

impl Reporter {
    /// Takes back the last report, if there was one.
    pub fn withdraw(&mut self) {
        if self.last.as_ref().is_some_and(|(last, _)| *last != Report::default()) {
            self.write(&Report::default());
        }
    }

    pub fn write(&mut self, report: &Report) {
        if self.last.as_ref().is_none_or(|(last, at)| last != report || at.elapsed() >= REPETITION) {
            (self.written, self.last) = (self.written + 1, Some((report.clone(), Instant::now())));
            // A log that takes nothing is no reason to stop forwarding.
            let _ = writeln!(std::io::stdout(), "{}", report.line(self.written));
        }
    }
}
