//! What the views share in decoding.

use serde::{Deserialize, Deserializer};

/// A status condition of any kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

pub(super) fn condition<'a>(conditions: &'a [Condition], kind: &str, status: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind && condition.status == status)
}

/// Reads `null` as the default, because Go writes empty lists that way.
pub(super) fn nullable<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// The entries of a comma list that parse.
pub(crate) fn comma_list<T: std::str::FromStr>(list: &str) -> Vec<T> {
    list.split(',').filter_map(|entry| entry.trim().parse().ok()).collect()
}
