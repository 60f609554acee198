//! Which objects of a kind are read, and how they reach their table. A list of these can hold different kinds.

use std::{any::Any, sync::Arc};

use serde_json::Value;

use super::{Cluster, Key, Kind, Table, View};

/// A view of any kind.
pub type AnyView = Arc<dyn Any + Send + Sync>;

#[derive(Clone, Copy)]
pub struct KindLoader {
    pub kind: Kind,
    pub namespaced: bool,
    pub filter: Filter,
    /// Whether a cluster may lack the kind, which then counts as having no objects.
    pub optional: bool,
    pub table: fn(&Cluster) -> &dyn AnyTable,
    pub table_mut: fn(&mut Cluster) -> &mut dyn AnyTable,
    pub decode_text: fn(&str) -> serde_json::Result<AnyView>,
    pub decode_value: fn(&Value) -> serde_json::Result<AnyView>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    All,
    /// Objects that have this label.
    Labelled(&'static str),
    Namespace(&'static str),
    /// One object, by namespace and name.
    Named((&'static str, &'static str)),
}

impl KindLoader {
    pub const fn of<T: View>() -> Self {
        Self {
            kind: T::KIND,
            namespaced: T::NAMESPACED,
            filter: Filter::All,
            optional: false,
            table: |cluster| T::table(cluster),
            table_mut: |cluster| T::table_mut(cluster),
            decode_text: |text| Ok(Arc::new(serde_json::from_str::<T>(text)?)),
            decode_value: |value| Ok(Arc::new(T::deserialize(value)?)),
        }
    }

    #[must_use]
    pub const fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    #[must_use]
    pub const fn only(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }
}

/// A [`Table`] of any kind.
pub trait AnyTable {
    /// Stores an object, or the reason why it cannot be read. Returns whether the table changed.
    fn store(&mut self, key: Key, view: Result<AnyView, String>) -> bool;
    /// Returns whether the table changed.
    fn delete(&mut self, key: &Key) -> bool;
    fn all_keys(&self) -> Box<dyn Iterator<Item = &Key> + '_>;
    fn count_undecodable(&self) -> usize;
    fn is_synced(&self) -> bool;
    fn set_synced(&mut self);
    /// Makes this table equal to the one of its kind in `source`.
    fn copy_all(&mut self, source: &Cluster);
    /// The same for one key.
    fn copy(&mut self, source: &Cluster, key: &Key);
}

impl<T: View> AnyTable for Table<T> {
    fn store(&mut self, key: Key, view: Result<AnyView, String>) -> bool {
        match view.and_then(|view| view.downcast::<T>().map_err(|_| format!("this is no {}", T::KIND.name))) {
            Ok(view) if self.get(&key) == Some(&view) && !self.undecodable.contains_key(&key) => return false,
            Ok(view) => self.insert_shared(Arc::new(key), view),
            Err(reason) => drop(self.undecodable.insert(key, reason)),
        }
        true
    }

    fn delete(&mut self, key: &Key) -> bool {
        self.remove(key)
    }

    fn all_keys(&self) -> Box<dyn Iterator<Item = &Key> + '_> {
        Box::new(self.keys())
    }

    fn count_undecodable(&self) -> usize {
        self.undecodable.len()
    }

    fn is_synced(&self) -> bool {
        self.synced
    }

    fn set_synced(&mut self) {
        self.synced = true;
    }

    fn copy_all(&mut self, source: &Cluster) {
        *self = T::table(source).clone();
    }

    fn copy(&mut self, source: &Cluster, key: &Key) {
        let source = T::table(source);
        match source.entry(key) {
            Some((key, object)) => self.insert_shared(key.clone(), object.clone()),
            None => drop(self.remove(key)),
        }
        self.undecodable.extend(source.undecodable.get(key).map(|reason| (key.clone(), reason.clone())));
    }
}
