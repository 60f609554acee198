//! The objects of one kind, and indexes over them.

use std::{any::Any, collections::BTreeMap, fmt, ops::Bound, sync::Arc};

use parking_lot::Mutex;

use super::Key;

/// A lookup structure that a table keeps current, one object at a time.
pub trait TableIndex<T>: Any + Send + Sync {
    fn update(&mut self, key: &Key, old: Option<&Arc<T>>, new: Option<&Arc<T>>);
}

/// Keys and objects are shared, so that a copy of a table costs two pointers for each object.
pub struct Table<T> {
    objects: BTreeMap<Arc<Key>, Arc<T>>,
    /// Objects that exist and could not be decoded, with the reason. Their last good form stays in the table.
    pub undecodable: BTreeMap<Key, String>,
    /// Whether the table holds every object of its kind. Until then, absence proves nothing.
    pub synced: bool,
    indexes: Mutex<Vec<Arc<dyn TableIndex<T>>>>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), undecodable: BTreeMap::new(), synced: false, indexes: Mutex::default() }
    }
}

impl<T> Clone for Table<T> {
    fn clone(&self) -> Self {
        let Self { objects, undecodable, synced, .. } = self;
        Self { objects: objects.clone(), undecodable: undecodable.clone(), synced: *synced, ..Self::default() }
    }
}

impl<T: fmt::Debug> fmt::Debug for Table<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.objects.fmt(f)
    }
}

impl<T: 'static> Table<T> {
    pub fn get(&self, key: &Key) -> Option<&Arc<T>> {
        self.objects.get(key)
    }

    /// The object with the table's own copy of its key.
    pub fn entry(&self, key: &Key) -> Option<(&Arc<Key>, &Arc<T>)> {
        self.objects.get_key_value(key)
    }

    /// Looks up a cluster-scoped object.
    pub fn named(&self, name: &str) -> Option<&Arc<T>> {
        self.get(&Key::global(name))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Arc<T>)> {
        self.objects.iter().map(|(key, object)| (&**key, object))
    }

    /// Those of undecodable objects too, which may come twice.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.iter().map(|(key, _)| key).chain(self.undecodable.keys())
    }

    pub fn in_namespace<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a Key, &'a Arc<T>)> {
        self.starting_at(&Key::new(namespace, "")).take_while(move |(key, _)| key.namespace == namespace)
    }

    /// The namespaces that hold an object, each found without walking its objects.
    pub fn namespaces(&self) -> impl Iterator<Item = &str> {
        let after = |(key, _): &(&Key, _)| self.starting_at(&Key::new(format!("{}\0", key.namespace), "")).next();
        std::iter::successors(self.iter().next(), after).map(|(key, _)| key.namespace.as_str())
    }

    fn starting_at<'a>(&'a self, first: &Key) -> impl Iterator<Item = (&'a Key, &'a Arc<T>)> + use<'a, T> {
        self.objects.range::<Key, _>((Bound::Included(first), Bound::Unbounded)).map(|(key, object)| (&**key, object))
    }

    pub fn len(&self) -> usize {
        self.objects.len()
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    /// The index of this type. It is built at the first call, and follows each change from then on.
    pub fn index<I: TableIndex<T> + Default>(&self) -> Arc<I> {
        let mut all = self.indexes.lock();
        let typed = |index: &Arc<dyn TableIndex<T>>| (index.clone() as Arc<dyn Any + Send + Sync>).downcast().ok();
        all.iter().find_map(typed).unwrap_or_else(|| {
            let mut index = I::default();
            self.iter().for_each(|(key, object)| index.update(key, None, Some(object)));
            let index = Arc::new(index);
            all.push(index.clone());
            index
        })
    }

    pub fn insert(&mut self, key: Key, object: T) {
        self.insert_shared(Arc::new(key), Arc::new(object));
    }

    pub fn insert_shared(&mut self, key: Arc<Key>, object: Arc<T>) {
        self.undecodable.remove(&key);
        self.update_indexes(&key, Some(&object));
        self.objects.insert(key, object);
    }

    /// Returns whether the object was known.
    pub fn remove(&mut self, key: &Key) -> bool {
        self.update_indexes(key, None);
        self.undecodable.remove(key).is_some() | self.objects.remove(key).is_some()
    }

    /// An index that a reader still holds cannot change, so it is dropped and built again.
    fn update_indexes(&mut self, key: &Key, new: Option<&Arc<T>>) {
        let Self { objects, indexes, .. } = self;
        let update = |index: &mut dyn TableIndex<T>| index.update(key, objects.get(key), new);
        indexes.get_mut().retain_mut(|index| Arc::get_mut(index).map(update).is_some());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Sum {
        total: i32,
        updates: u32,
    }

    impl TableIndex<i32> for Sum {
        fn update(&mut self, _: &Key, old: Option<&Arc<i32>>, new: Option<&Arc<i32>>) {
            self.total += new.map_or(0, |it| **it) - old.map_or(0, |it| **it);
            self.updates += 1;
        }
    }

    #[test]
    fn an_index_takes_one_update_for_each_change_unless_a_reader_held_it() {
        let mut table = Table::default();
        let state = |table: &Table<i32>| (table.index::<Sum>().total, table.index::<Sum>().updates);
        table.insert(Key::global("a"), 1);
        assert_eq!(state(&table), (1, 1));
        table.insert(Key::global("a"), 2);
        table.insert(Key::global("b"), 10);
        assert_eq!(state(&table), (12, 3));
        let held = table.index::<Sum>();
        table.remove(&Key::global("a"));
        assert_eq!((held.total, state(&table)), (12, (10, 1)));
    }
}
