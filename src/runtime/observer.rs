//! `observe` mode: says what `manage` would write.

use std::collections::BTreeMap;

use super::metrics::Controllers;
use crate::api::Key;

pub struct Observer {
    module: &'static str,
    metrics: Controllers,
    /// The changes last logged for each object that has any.
    logged: BTreeMap<Key, Vec<String>>,
    held_back: usize,
}

impl Observer {
    pub fn new(module: &'static str, metrics: &Controllers) -> Self {
        metrics.held_back(module, 0);
        Self { module, metrics: metrics.clone(), logged: BTreeMap::new(), held_back: 0 }
    }

    /// Logs an object's changes, unless they are those that were last logged.
    pub fn report(&mut self, key: &Key, changes: Vec<String>) {
        let before = self.logged.remove(key).unwrap_or_default();
        if before != changes {
            tracing::info!(module = self.module, object = %key, ?changes, "would change");
        }
        self.held_back = self.held_back + changes.len() - before.len();
        if !changes.is_empty() {
            self.logged.insert(key.clone(), changes);
        }
        self.metrics.held_back(self.module, self.held_back);
    }
}
