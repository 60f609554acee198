//! One owner's edits, kept apart from a transaction until they are known to be possible.

use std::collections::{BTreeMap, BTreeSet};

use ovsdb::{Atom, Condition, Datum, Operation, Row, Uuid};

use super::{Owner, record::Record};
use crate::api::Key;

/// A column of references in a row that is not ours: its table, the row, and the column.
pub(super) type Parent = (&'static str, Uuid, &'static str);

#[derive(Debug, Default)]
pub(super) struct Edits {
    pub guards: Vec<Operation>,
    pub writes: Vec<Operation>,
    /// References to add and to remove. The server deletes a policy or a `QoS` rule that has none left.
    pub attach: Vec<(Parent, Atom)>,
    pub detach: Vec<(Parent, Uuid)>,
    pub deleted: BTreeSet<Uuid>,
    /// Who has which unique key of which table once these commit.
    pub claims: BTreeMap<(&'static str, String), Key>,
    pub notes: Vec<String>,
}

impl Edits {
    pub fn append(&mut self, other: Self) {
        self.guards.extend(other.guards);
        self.writes.extend(other.writes);
        self.attach.extend(other.attach);
        self.detach.extend(other.detach);
        self.deleted.extend(other.deleted);
        self.claims.extend(other.claims);
        self.notes.extend(other.notes);
    }
}

pub(super) struct Draft<'a, C> {
    /// Those of the owners that are in the transaction already.
    pub earlier: &'a Edits,
    pub northbound: &'a C,
    pub owner: &'a Owner,
    pub edits: Edits,
    /// Whether anything changes besides members.
    pub structural: bool,
}

impl<'a, C> Draft<'a, C> {
    pub fn new(earlier: &'a Edits, northbound: &'a C, owner: &'a Owner) -> Self {
        Self { earlier, northbound, owner, edits: Edits::default(), structural: false }
    }

    pub fn insert<R: Record>(&mut self, key: &str, mut columns: Row) -> Atom {
        let name = format!("row{}", self.earlier.writes.len() + self.edits.writes.len());
        self.structural = true;
        self.note::<R>("create", key, "");
        columns.retain(|_, value| *value != Datum::Set(Vec::new()) && *value != Datum::Map(Vec::new()));
        self.edits.writes.push(Operation::insert(R::TABLE, name.clone(), columns));
        Atom::Named(name)
    }

    pub fn update<R: Record>(&mut self, uuid: Uuid, key: &str, present: &R, mut columns: Row) {
        let present = present.columns();
        columns.retain(|column, value| present.get(column) != Some(value));
        if !columns.is_empty() {
            self.structural = true;
            self.note::<R>("change", key, &format!(": {}", columns.keys().cloned().collect::<Vec<_>>().join(", ")));
            self.edits.writes.push(Operation::update(R::TABLE, uuid, columns));
        }
    }

    pub fn delete<R: Record>(&mut self, uuid: Uuid, key: &str, detail: &str) {
        if !self.earlier.deleted.contains(&uuid) {
            self.structural = true;
            self.note::<R>("delete", key, detail);
            self.edits.deleted.insert(uuid);
            self.edits.writes.push(Operation::delete(R::TABLE, uuid));
        }
    }

    /// Requires that the row is as the cache has it. A guard by UUID costs the server no search.
    pub fn guard_row<R: Record>(&mut self, uuid: Uuid, columns: Row) {
        self.edits.guards.push(Operation::expect(R::TABLE, vec![Condition::row(uuid)], [(uuid, columns)]));
    }

    pub fn note<R: Record>(&mut self, verb: &str, key: &str, detail: &str) {
        self.edits.notes.push(format!("{}: {verb} {} {key}{detail}", self.owner.key, R::TABLE));
    }
}
