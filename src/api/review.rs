//! What the admission rules of every kind share: an update is refused only for what it makes wrong.

use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Finding, Findings, Severity};

/// Decodes an object and has `validate` look at it, and at the one that it replaces. Nothing stops a deletion.
pub fn review<T: DeserializeOwned>(object: &Value, old: Option<&Value>, validate: impl Fn(&T) -> Findings) -> Findings {
    let findings = |object: &Value| match serde_path_to_error::deserialize(object) {
        Ok(decoded) => validate(&decoded),
        Err(error) => {
            let mut findings = Findings::default();
            findings.error(error.path().to_string(), error.inner().to_string());
            findings
        }
    };
    match old.filter(|old| old.is_object()) {
        Some(old) if old["metadata"]["deletionTimestamp"].is_string() => Findings::default(),
        Some(old) => ratchet(findings(object), &findings(old)),
        None => findings(object),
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
pub fn ratchet(new: Findings, old: &Findings) -> Findings {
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
