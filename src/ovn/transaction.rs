//! The changes of many owners, gathered into one atomic write.

use std::collections::{BTreeMap, BTreeSet};

use ovsdb::{Atom, Datum, Mutation, Operation};

use super::{
    Members, Northbound, Obstacle, Owner, Rows,
    draft::{Draft, Edits, Parent},
    sequence::{GLOBAL, Sequence},
};
use crate::api::Key;

/// Guarded operations that commit together or not at all.
#[derive(Debug, Default)]
pub struct Transaction {
    owners: BTreeSet<Key>,
    edits: Edits,
}

impl Transaction {
    pub(super) fn of(edits: Edits) -> Self {
        Self { edits, ..Self::default() }
    }

    /// Adds what turns the owner's present rows into `wanted`; on an error, adds nothing. Rows are the owner's by its
    /// key, whatever UID they carry, so `Rows::default()` removes them all. Ports that OVN lacks are left out of groups.
    ///
    /// A BFD session follows its address: it is taken from another of our owners, unless that owner came earlier in this
    /// transaction and still wants it.
    pub fn converge(&mut self, northbound: &Northbound, owner: &Owner, wanted: &Rows) -> Result<(), Obstacle> {
        if self.owners.contains(&owner.key) {
            return Err(Obstacle::Invalid(format!("{} is in this transaction twice", owner.key)));
        }
        let edits = Draft::new(&self.edits, northbound, owner).converge(wanted)?;
        self.owners.insert(owner.key.clone());
        self.edits.append(edits);
        Ok(())
    }

    /// Like [`converge`](Self::converge), where only some ports' membership may differ. It costs what `wanted` lists.
    /// Groups that the owner does not have are left out.
    pub fn converge_members(&mut self, northbound: &Northbound, owner: &Owner, wanted: &Members) {
        let edits = Draft::new(&self.edits, northbound, owner).converge_members(wanted);
        self.edits.append(edits);
    }

    /// Raises [`Sequence::requested`], as `ovn-nbctl --wait` does.
    pub fn request_progress(&mut self, northbound: &Northbound) {
        let raise = |(uuid, _)| Operation::mutate(GLOBAL, uuid, vec![Mutation::increment(Sequence::COLUMNS[0])]);
        self.edits.writes.extend(northbound.global.map(raise));
    }

    /// For an owner whose rows are to stay as they are: removes only the BFD sessions of ports that are gone. Some
    /// releases of ovn-northd crash on such a row, and the others report it as up for ever.
    pub fn prune(&mut self, northbound: &Northbound, owner: &Owner) {
        let edits = Draft::new(&self.edits, northbound, owner).prune();
        self.edits.append(edits);
    }

    /// Whether there is nothing to send.
    pub fn is_empty(&self) -> bool {
        self.edits.notes.is_empty() && self.edits.writes.is_empty()
    }

    /// One line for each row that changes.
    pub fn describe(&self) -> &[String] {
        &self.edits.notes
    }

    /// Every guard goes ahead of every write, because guards describe the cache, which has none of the writes.
    pub fn into_operations(self, lock: Option<&'static str>) -> Vec<Operation> {
        let Edits { guards, writes, attach, detach, .. } = self.edits;
        // A mutation costs the server the whole column, so each column gets one.
        let mut parents: BTreeMap<Parent, (Vec<Atom>, Vec<Atom>)> = BTreeMap::new();
        for (parent, row) in attach {
            parents.entry(parent).or_default().0.push(row);
        }
        for (parent, row) in detach {
            parents.entry(parent).or_default().1.push(row.into());
        }
        let references = parents.into_iter().map(|((table, row, column), (attach, detach))| {
            let (attach, detach) = (Datum::Set(attach), Datum::Set(detach));
            Operation::mutate(table, row, vec![Mutation::delete(column, detach), Mutation::insert(column, attach)])
        });
        let preamble = lock.map(Operation::assert_lock).into_iter().chain([Operation::comment("postern")]);
        preamble.chain(guards).chain(writes).chain(references).collect()
    }
}
