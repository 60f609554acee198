//! Schemas that several fields have.

use super::builder::{Schema, list, object, string};
use crate::api::gateway::limits;

pub(super) fn name() -> Schema {
    string().at_most(limits::NAME)
}

pub(super) fn requirement(operators: &str) -> Schema {
    object()
        .field("key", string(), "The name to look up.")
        .field("operator", string(), operators)
        .field("values", list(string()), "The values to compare with. Empty for Exists and DoesNotExist.")
        .required("key")
        .required("operator")
}

pub(super) fn cidrs(most: usize) -> Schema {
    list(string().pattern("^[0-9A-Fa-f:.]+(/[0-9]{1,3})?$")).at_most(most)
}
