//! Where each field of a value is written.

use std::{collections::BTreeMap, ops::Range};

#[derive(Clone, Debug, Default)]
pub struct Outline {
    /// In bytes: a scalar with its key, or the key or first character of anything larger.
    pub span: Range<usize>,
    pub fields: BTreeMap<String, Outline>,
    pub items: Vec<Outline>,
    /// Whether this field replaced an earlier one of its name.
    pub repeats: bool,
    /// Whether `<<` brought this field, which is then there to be replaced. On a key: whether it is `<<`.
    pub merged: bool,
}

impl Outline {
    /// Follows a path as far as it exists. Keys can hold dots and brackets, so the path is matched and not split.
    pub fn find(&self, path: &str) -> Range<usize> {
        let item = || {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            Some((self.items.get(index.parse::<usize>().ok()?)?, rest))
        };
        let field = self.fields.iter().rev().find_map(|(name, outline)| {
            let rest = match path.strip_prefix('[') {
                Some(inner) => inner.strip_prefix(name.as_str())?.strip_prefix(']')?,
                None => path.strip_prefix('.').unwrap_or(path).strip_prefix(name.as_str())?,
            };
            (rest.len() < path.len() && (rest.is_empty() || rest.starts_with(['.', '[']))).then_some((outline, rest))
        });
        field.or_else(item).map_or_else(|| self.span.clone(), |(outline, rest)| outline.find(rest))
    }

    pub fn repeated(&self) -> Vec<String> {
        let mut paths = Vec::new();
        self.gather("", &mut paths);
        paths
    }

    fn gather(&self, path: &str, paths: &mut Vec<String>) {
        if self.repeats {
            paths.push(path.into());
        }
        for (name, field) in &self.fields {
            field.gather(&if path.is_empty() { name.clone() } else { format!("{path}.{name}") }, paths);
        }
        for (index, item) in self.items.iter().enumerate() {
            item.gather(&format!("{path}[{index}]"), paths);
        }
    }

    pub fn into_items(mut self, field: &str) -> Vec<Self> {
        self.fields.remove(field).unwrap_or_default().items
    }
}
