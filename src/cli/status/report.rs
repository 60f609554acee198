//! What `postern status` has found.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;

use super::gateways;
use crate::cli::{
    live::{Failure, Listed},
    output::{self, Problem},
};

#[derive(Default, Serialize)]
pub struct StatusReport {
    pub installation: BTreeMap<String, String>,
    pub gateways: Vec<gateways::Row>,
    pub problems: Vec<Problem>,
    /// What could not be looked at.
    pub notes: Vec<String>,
}

impl StatusReport {
    pub fn fact(&mut self, subject: &str, fact: String) {
        self.installation.insert(subject.into(), fact);
    }

    pub fn problem(&mut self, what: impl Into<String>, fix: impl Into<String>) {
        self.problems.push(Problem::new(what, fix));
    }

    /// Turns a missing right into a note, so that a tenant still sees the rest.
    pub fn allowed<T>(&mut self, result: Listed<T>) -> Listed<Option<T>> {
        if let Err(Failure::Forbidden(kind)) = &result {
            self.notes.push(format!("you may not list {kind}, so part of the installation was not checked"));
            return Ok(None);
        }
        result.map(Some)
    }
}

impl fmt::Display for StatusReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut facts: Vec<_> = self.installation.iter().map(|(name, fact)| vec![name.clone(), fact.clone()]).collect();
        facts.sort_by_key(|fact| fact[0] != "controller");
        if !facts.is_empty() {
            writeln!(f, "{}", output::table(&facts))?;
        }
        let has_module = |name: &str| self.installation.keys().any(|fact| fact.starts_with(&format!("module {name}")));
        if !self.gateways.is_empty() {
            writeln!(f, "{}", gateways::table(&self.gateways))?;
        } else if has_module("egress") || !has_module("") {
            writeln!(f, "No gateways.\n")?;
        }
        self.problems.iter().try_for_each(|problem| problem.fmt(f))?;
        if self.problems.is_empty() {
            writeln!(f, "No problems found.")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))
    }
}
