//! Rules name fields as v2 does. A report files their findings under the names that the author used.

use std::fmt::Display;

pub(super) use crate::api::syntax::Quoted;
use crate::api::{
    Findings, Severity,
    gateway::{CONVERSION, v1},
};

/// Findings of each severity that one review keeps.
const MOST: usize = 2_000;

#[derive(Clone, Debug, Default)]
pub(super) enum Layout {
    #[default]
    V2,
    /// Holds the v1 path of each source entry.
    V1(Vec<String>),
}

impl Layout {
    /// `is_selector` tells, for each source entry, which of v1's two lists it came from.
    pub fn v1(is_selector: impl Iterator<Item = bool>) -> Self {
        let (mut selectors, mut policies) = (0.., 0..);
        let path = |is_selector| {
            let (list, index) =
                if is_selector { ("selectors", selectors.next()) } else { ("policies", policies.next()) };
            format!("spec.{list}[{}]", index.unwrap_or(0))
        };
        Self::V1(is_selector.map(path).collect())
    }

    /// The author's name for a v2 path, or none if their version has no such field.
    fn path(&self, path: &str) -> Option<String> {
        let (Self::V1(sources), Some(below)) = (self, path.strip_prefix("spec.")) else { return Some(path.into()) };
        if below.split(['.', '[']).next().is_some_and(|field| v1::ADDED.contains(&field)) {
            return None;
        }
        if below == "sources" {
            return Some("spec.policies".into());
        }
        if let Some((index, rest)) = below.strip_prefix("sources[").and_then(|rest| rest.split_once(']')) {
            let entry = sources.get(index.parse::<usize>().ok()?)?;
            return match (entry.starts_with("spec.selectors"), rest.strip_prefix(".pods")) {
                (true, Some(rest)) => Some(format!("{entry}{rest}")),
                (true, None) => None,
                (false, _) if rest.starts_with(".except") => None,
                (false, _) => Some(format!("{entry}{}", rest.replacen(".cidrs", ".ipBlocks", 1))),
            };
        }
        let moved = v1::MOVED.iter().find_map(|(old, parent, new)| {
            let rest = below.strip_prefix(parent)?.strip_prefix('.')?.strip_prefix(new)?;
            Some(format!("spec.{old}{rest}"))
        });
        Some(moved.unwrap_or_else(|| path.into()))
    }
}

#[derive(Debug, Default)]
pub(super) struct FindingsBuilder {
    pub layout: Layout,
    pub findings: Findings,
    errors: usize,
    warnings: usize,
}

impl FindingsBuilder {
    pub fn new(layout: Layout) -> Self {
        Self { layout, ..Self::default() }
    }

    pub fn error(&mut self, field: impl Display, message: impl Display) {
        self.add(Severity::Error, field, message);
    }

    pub fn warn(&mut self, field: impl Display, message: impl Display) {
        self.add(Severity::Warning, field, message);
    }

    pub fn add(&mut self, severity: Severity, field: impl Display, message: impl Display) {
        let count = if severity == Severity::Error { &mut self.errors } else { &mut self.warnings };
        *count += 1;
        if *count > MOST {
            return;
        }
        let field = field.to_string();
        let (field, message) = match self.layout.path(&field) {
            Some(path) => (path, message.to_string()),
            None => (annotation(), format!("{field} of v2: {message}")),
        };
        match severity {
            Severity::Error => self.findings.error(field, message),
            Severity::Warning => self.findings.warn(field, message),
        }
    }

    /// The author's name for a field that a message mentions.
    pub fn name(&self, field: &str) -> String {
        self.layout.path(field).unwrap_or_else(|| field.into())
    }

    pub fn is_v1(&self) -> bool {
        matches!(self.layout, Layout::V1(_))
    }

    /// Returns `value`, or reports it and returns `least`.
    pub fn within<T>(&mut self, value: i32, least: T, most: T, field: &str) -> T
    where
        T: TryFrom<i32> + PartialOrd + Copy + Display,
    {
        T::try_from(value).ok().filter(|value| (least..=most).contains(value)).unwrap_or_else(|| {
            self.error(field, format_args!("must be from {least} to {most}, not {value}"));
            least
        })
    }

    /// Returns whether `count` is within `most`, and reports it if not.
    pub fn at_most(&mut self, field: impl Display, count: usize, most: usize, things: &str) -> bool {
        if count > most {
            self.error(field, format_args!("{count} {things} are more than the {most} that a gateway may have"));
        }
        count <= most
    }
}

pub(super) fn annotation() -> String {
    format!("metadata.annotations[{CONVERSION}]")
}

/// A count with its noun or verb, such as "1 node" or "2 nodes".
pub(super) fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
