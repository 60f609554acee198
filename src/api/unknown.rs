//! What to tell the author of a field that no schema has.

use serde_json::Value;

/// The characters of a name that are compared and shown.
const LONGEST: usize = 80;

/// An unknown field, with its name cut short.
pub struct Unknown<'a> {
    pub name: &'a str,
    value: &'a Value,
}

impl<'a> Unknown<'a> {
    pub fn new(name: &'a str, value: &'a Value) -> Self {
        Self { name: name.char_indices().nth(LONGEST).map_or(name, |(end, _)| &name[..end]), value }
    }

    /// What was probably meant, given the fields that may stand in its place, and how many typos to allow for.
    pub fn guess(&self, known: &[&str], most_edits: usize) -> Option<String> {
        if known.contains(&"matchLabels") && !self.value.is_object() && !self.value.is_array() {
            return Some("put labels under matchLabels".into());
        }
        let (edits, nearest) = known.iter().map(|known| (strsim::levenshtein(known, self.name), known)).min()?;
        (edits <= most_edits).then(|| format!("did you mean {nearest}?"))
    }

    pub fn message(hint: Option<String>) -> String {
        hint.map_or_else(|| "unknown field".into(), |hint| format!("unknown field; {hint}"))
    }
}
