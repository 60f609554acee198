//! What a caller implements to keep its own form of some tables.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use super::{Row, Uuid, error::Fault};

/// The columns to watch, by table.
pub type Selection = BTreeMap<&'static str, Vec<&'static str>>;

/// A local copy of part of a database. Its default stands in until the first connection.
pub trait Replica: Default + Send + Sync + 'static {
    /// The name of the database.
    const DATABASE: &'static str;

    /// An empty replica and the columns that it needs, or the reason why this schema will not do.
    fn prepare(schema: &Schema) -> Result<(Self, Selection), String>;

    /// Takes in one changed row. The rows of a transaction come in no particular order, under one lock.
    fn apply(&mut self, table: &str, uuid: Uuid, change: Change);

    /// Whether the replica has found that it lacks something, and must be loaded afresh.
    fn needs_reload(&self) -> bool {
        false
    }
}

/// What happened to a row.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    /// A new row, without the columns that have their default value.
    #[serde(alias = "initial")]
    Insert(Row),
    /// The columns that changed. One that holds at most one value gives its new value. A larger set gives the members
    /// that came or went. A map gives new and changed entries with their new value, and removed ones with their old.
    Modify(Row),
    Delete,
}

/// The tables and columns that a server has.
#[derive(Debug, PartialEq, Deserialize)]
pub struct Schema {
    #[serde(default)]
    pub version: String,
    tables: BTreeMap<String, Table>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Table {
    columns: Map<String, Value>,
}

impl Schema {
    pub fn has(&self, table: &str, column: &str) -> bool {
        self.tables.get(table).is_some_and(|table| table.columns.contains_key(column))
    }
}

/// Decodes a `table-updates2` object, one row at a time.
pub(crate) fn each_change(updates: &RawValue, mut visit: impl FnMut(&str, Uuid, Change)) -> Result<(), Fault> {
    let tables: BTreeMap<String, BTreeMap<Uuid, &RawValue>> = serde_json::from_str(updates.get())?;
    for (table, rows) in tables {
        for (uuid, change) in rows {
            visit(&table, uuid, serde_json::from_str(change.get())?);
        }
    }
    Ok(())
}
