//! A map from keys to sets, which holds no empty set.

use std::{borrow::Borrow, collections::BTreeMap};

/// Most sets have one or two members, for which a sorted list takes a fraction of a tree's memory.
#[derive(Debug)]
pub struct MultiMap<K, V>(BTreeMap<K, Vec<V>>);

impl<K, V> Default for MultiMap<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, V: Ord> MultiMap<K, V> {
    pub fn get<'a, Q: Ord + ?Sized>(&'a self, key: &Q) -> impl Iterator<Item = &'a V> + use<'a, K, V, Q>
    where
        K: Borrow<Q>,
    {
        self.0.get(key).into_iter().flatten()
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the pair if it should be `present`, and otherwise removes it.
    pub fn set(&mut self, key: K, value: V, present: bool) {
        if present {
            let values = self.0.entry(key).or_insert_with(|| Vec::with_capacity(1));
            if let Err(at) = values.binary_search(&value) {
                values.insert(at, value);
            }
        } else if let Some(values) = self.0.get_mut(&key)
            && let Ok(at) = values.binary_search(&value)
        {
            values.remove(at);
            if values.is_empty() {
                self.0.remove(&key);
            }
        }
    }
}
