//! What an update may change, and what it may leave wrong.

use std::collections::HashMap;

use super::{
    Subject,
    report::{Quoted, Report},
};
use crate::api::{Finding, Findings, Severity};

pub(super) fn check_immutable(new: &Subject, old: &Subject, report: &mut Report) {
    let prefixes = (new.spec.workload.prefix.as_str(), old.spec.workload.prefix.as_str());
    for (field, (new, old)) in [("spec.vpc", (new.vpc(), old.vpc())), ("spec.workload.prefix", prefixes)] {
        if new != old {
            let (old, new) = (Quoted(old), Quoted(new));
            report.error(field, format_args!("cannot change from {old} to {new}; create a new gateway instead"));
        }
    }
}

/// An error apart from its place in any list, which edits to other entries shift. Messages quote the value at fault.
fn identity(finding: &Finding) -> (String, String) {
    let unindexed = |text: &str| {
        let parts = text.split('[').enumerate();
        parts.map(|(at, part)| part.trim_start_matches(|c: char| at > 0 && c.is_ascii_digit())).collect()
    };
    (unindexed(&finding.field), unindexed(&finding.message))
}

/// Turns the errors that the old object had too into warnings.
pub(super) fn ratchet(new: Findings, old: &Findings) -> Findings {
    let mut had: HashMap<_, usize> = HashMap::new();
    for error in old.errors() {
        *had.entry(identity(error)).or_default() += 1;
    }
    let excuse = |mut finding: Finding| {
        if finding.severity == Severity::Error
            && let Some(count @ 1..) = had.get_mut(&identity(&finding))
        {
            *count -= 1;
            finding.severity = Severity::Warning;
            finding.message += " (already so before this change)";
        }
        finding
    };
    new.into_iter().map(excuse).collect()
}
