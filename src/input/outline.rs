//! Where each field of a value is written.

use std::{fmt::Write, ops::Range};

#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// In bytes: a scalar with its key, or the key or first character of anything larger.
    pub span: Range<usize>,
    /// In the order of their names, once [`close`](Self::close) has run. A map would take ten times the memory.
    pub fields: Vec<(String, Outline)>,
    pub items: Vec<Outline>,
    /// Whether this field replaced an earlier one of its name.
    pub repeats: bool,
    /// Whether `<<` brought this field, which is then there to be replaced. On a key: whether it is `<<`.
    pub merged: bool,
}

impl Outline {
    /// Keeps the last field of each name.
    pub fn close(&mut self) {
        self.fields.sort_by(|a, b| a.0.cmp(&b.0));
        self.fields.dedup_by(|(name, later), (kept_name, kept)| {
            let is_same = name == kept_name;
            if is_same {
                later.repeats |= !kept.merged && !later.merged;
                std::mem::swap(later, kept);
            }
            is_same
        });
        self.fields.shrink_to_fit();
        self.items.shrink_to_fit();
    }

    fn field(&self, name: &str) -> Option<&Self> {
        self.fields.binary_search_by(|(other, _)| other.as_str().cmp(name)).ok().map(|at| &self.fields[at].1)
    }

    /// Follows a path as far as it exists. Keys can hold dots and brackets, so each possible end is tried, the last first.
    pub fn find(&self, path: &str) -> Range<usize> {
        let item = || {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            Some((self.items.get(index.parse::<usize>().ok()?)?, rest))
        };
        let (inner, closing) =
            path.strip_prefix('[').map_or((path.strip_prefix('.').unwrap_or(path), ""), |it| (it, "]"));
        let mut ends = [inner.len()].into_iter().chain(inner.rmatch_indices(['.', '[']).map(|(at, _)| at));
        let field = ends.find_map(|end| {
            let (outline, rest) = (self.field(inner[..end].strip_suffix(closing)?)?, &inner[end..]);
            (rest.len() < path.len()).then_some((outline, rest))
        });
        field.or_else(item).map_or_else(|| self.span.clone(), |(outline, rest)| outline.find(rest))
    }

    pub fn repeated(&self) -> Vec<String> {
        let mut paths = Vec::new();
        self.gather(&mut String::new(), &mut paths);
        paths
    }

    fn gather(&self, path: &mut String, paths: &mut Vec<String>) {
        paths.extend(self.repeats.then(|| path.clone()));
        let length = path.len();
        for (name, field) in &self.fields {
            path.extend([if length == 0 { "" } else { "." }, name]);
            field.gather(path, paths);
            path.truncate(length);
        }
        for (index, item) in self.items.iter().enumerate() {
            write!(path, "[{index}]").ok();
            item.gather(path, paths);
            path.truncate(length);
        }
    }

    pub fn into_items(self, field: &str) -> Vec<Self> {
        self.fields.into_iter().find(|(name, _)| name == field).unwrap_or_default().1.items
    }
}
