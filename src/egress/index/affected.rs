//! What a batch of changes means for each gateway.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::Key;

/// Whatever else is set, the gateway's replicas and status need another look.
#[derive(Debug, Default)]
pub struct Effect {
    /// Any of its rows may differ.
    pub rows: bool,
    /// Switch ports whose membership of its groups may differ.
    pub ports: BTreeSet<String>,
    /// Its Deployment or budget may differ.
    pub workload: bool,
}

#[derive(Debug, Default)]
pub struct Affected(pub BTreeMap<Key, Effect>);

impl Affected {
    pub fn of(&mut self, gateway: &Key) -> &mut Effect {
        self.0.entry(gateway.clone()).or_default()
    }
}
