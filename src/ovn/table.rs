//! One cached table, indexed by owner and by unique key.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::record::Record;
use crate::api::{Key, MultiMap};
use ovsdb::{Change, Uuid};

#[derive(Debug, Default)]
pub(super) struct Table<R> {
    /// Boxed, because a hash map keeps up to half of its slots empty.
    rows: HashMap<Uuid, Box<R>>,
    by_owner: MultiMap<Key, Uuid>,
    by_key: HashMap<String, Uuid>,
    /// Foreign rows whose members were not kept: network policies can have a great many.
    partial: HashSet<Uuid>,
    /// One of those was labelled as ours afterwards.
    pub incomplete: bool,
}

impl<R: Record> Table<R> {
    /// Applies a change, and adds the row's owners before and after it to `touched`.
    pub fn apply(&mut self, uuid: Uuid, change: Change, touched: &mut BTreeSet<Key>) {
        let mut record = self.remove(uuid, touched).unwrap_or_default();
        let (Change::Insert(columns) | Change::Modify(columns)) = change else {
            self.partial.remove(&uuid);
            return;
        };
        for (column, difference) in columns {
            record.patch(&column, difference);
        }
        if let Some(owner) = record.owner() {
            self.incomplete |= self.partial.contains(&uuid);
            self.by_owner.set(owner.clone(), uuid, true);
            touched.insert(owner);
        } else if record.is_adoptable() {
            self.incomplete |= self.partial.contains(&uuid);
        } else if record.shed() {
            self.partial.insert(uuid);
        }
        self.by_key.extend(record.key().map(|key| (key, uuid)));
        self.rows.insert(uuid, record);
    }

    fn remove(&mut self, uuid: Uuid, touched: &mut BTreeSet<Key>) -> Option<Box<R>> {
        let record = self.rows.remove(&uuid)?;
        // Another row of the same transaction may have taken the key already.
        if let Some(key) = record.key().filter(|key| self.by_key.get(key) == Some(&uuid)) {
            self.by_key.remove(&key);
        }
        if let Some(owner) = record.owner() {
            self.by_owner.set(owner.clone(), uuid, false);
            touched.insert(owner);
        }
        Some(record)
    }

    pub fn get(&self, uuid: Uuid) -> Option<&R> {
        self.rows.get(&uuid).map(Box::as_ref)
    }

    pub fn is_partial(&self, uuid: Uuid) -> bool {
        self.partial.contains(&uuid)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Uuid, &R)> {
        self.rows.iter().map(|(uuid, record)| (*uuid, &**record))
    }

    pub fn find(&self, key: &str) -> Option<(Uuid, &R)> {
        let uuid = *self.by_key.get(key)?;
        Some((uuid, self.get(uuid)?))
    }

    pub fn of<'a>(&'a self, owner: &Key) -> impl Iterator<Item = (Uuid, &'a R)> + use<'a, R> {
        self.by_owner.get(owner).filter_map(|uuid| Some((*uuid, self.get(*uuid)?)))
    }

    pub fn owners(&self) -> impl Iterator<Item = &Key> {
        self.by_owner.keys()
    }

    pub fn has_owner(&self, owner: &Key) -> bool {
        self.by_owner.get(owner).next().is_some()
    }
}
