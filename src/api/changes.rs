//! Which objects of a [`Cluster`](super::Cluster) were added, changed or removed.

use std::collections::{BTreeMap, BTreeSet};

use super::{Key, Kind, View};

/// A set, so that a reader who falls behind holds each key once and loses none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes(BTreeMap<Kind, BTreeSet<Key>>);

impl Changes {
    pub fn note(&mut self, kind: Kind, key: Key) {
        self.0.entry(kind).or_default().insert(key);
    }

    pub fn of<T: View>(&self) -> impl Iterator<Item = &Key> {
        self.of_kind(T::KIND)
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Key> {
        self.0.get(&kind).into_iter().flatten()
    }

    pub fn any<T: View>(&self) -> bool {
        self.0.contains_key(&T::KIND)
    }
}
