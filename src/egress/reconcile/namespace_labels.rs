//! Labels the namespaces that have gateways, so that a copy from a backup is known by its first pod.
//!
//! A restore creates pods before custom resources, and nothing selects them meanwhile. So the API server has Postern hold
//! every pod of a namespace whose label is not that of a living one, until as many gateways are back as it had.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::jiff::SignedDuration;
use serde_json::json;

use super::inputs::Inputs;
use crate::{
    api::{
        ApiWrite, Key, Verb, View, WriteResult,
        gateway::{
            COUNT_LABEL, INCARNATION_LABEL,
            v2::{Gateway, WhenUnavailable, is_paused},
        },
        views::Namespace,
    },
    runtime::step::{Backoff, Time, Timers},
};

/// A restore may leave gateways out.
const PATIENCE: SignedDuration = SignedDuration::from_mins(10);

pub struct NamespaceLabels {
    /// The gateways that drop from their creation, and whether each has been acted on, by namespace.
    gateways: BTreeMap<Key, BTreeMap<String, bool>>,
    /// By namespace, for those that have the label, or are about to.
    incarnations: BTreeMap<Key, String>,
    due: BTreeSet<Key>,
    deadlines: Timers,
    retries: Backoff,
}

/// It promises that none of its pods leaves by a node, from the moment that it is stored.
fn drops_from_creation(gateway: &Gateway) -> bool {
    gateway.spec.when_unavailable == WhenUnavailable::DropFromCreation && gateway.metadata.deletion_timestamp.is_none()
}

/// A paused one gets no status, and holds the pods that it selects.
fn is_acted_on(gateway: &Gateway) -> bool {
    gateway.status.is_some() || is_paused(&gateway.metadata)
}

impl NamespaceLabels {
    pub fn new(seed: u64) -> Self {
        let (gateways, incarnations, due) = Default::default();
        Self { gateways, incarnations, due, deadlines: Timers::default(), retries: Backoff::new(seed) }
    }

    pub fn incarnations(&self) -> BTreeSet<String> {
        self.incarnations.values().cloned().collect()
    }

    /// Takes gateways and namespaces that may have changed. Returns whether [`incarnations`](Self::incarnations) has.
    pub fn update<'a>(
        &mut self,
        gateways: impl Iterator<Item = &'a Key>,
        namespaces: impl Iterator<Item = &'a Key>,
        Inputs { cluster, .. }: &Inputs,
    ) -> bool {
        let mut changed: BTreeSet<Key> = namespaces.cloned().collect();
        for key in gateways {
            let gateway = cluster.gateways.get(key).filter(|gateway| drops_from_creation(gateway));
            let unread = cluster.gateways.undecodable.contains_key(key).then_some(true);
            let of_namespace = self.gateways.entry(Key::global(&key.namespace)).or_default();
            let (old, new) = (of_namespace.remove(&key.name), gateway.map(|it| is_acted_on(it)).or(unread));
            of_namespace.extend(new.map(|it| (key.name.clone(), it)));
            changed.extend((old != new || of_namespace.is_empty()).then(|| Key::global(&key.namespace)));
        }
        let mut differs = false;
        for key in changed {
            if self.gateways.get(&key).is_some_and(BTreeMap::is_empty) {
                self.gateways.remove(&key);
            }
            // A namespace that is being deleted takes no pods, and may be restored the moment that it is gone.
            let namespace = cluster.namespaces.get(&key).filter(|namespace| namespace.deleted.is_none());
            let has_label = |it: &Namespace| it.labels.get(INCARNATION_LABEL).is_some();
            let concerned = namespace.filter(|it| self.gateways.contains_key(&key) || has_label(it));
            let (old, new) = (self.incarnations.remove(&key), concerned.map(|it| it.incarnation()));
            differs |= old != new;
            self.due.extend(new.is_some().then(|| key.clone()));
            self.incarnations.extend(new.map(|it| (key, it)));
        }
        differs
    }

    /// `is_listed` says that the webhooks know every incarnation. A label that they do not know has all pods held.
    pub fn advance(&mut self, is_listed: bool, inputs: &Inputs) -> Vec<ApiWrite> {
        self.due.extend(self.deadlines.take_due(inputs.now).into_iter().chain(self.retries.take_due(inputs.now)));
        let due = if is_listed { std::mem::take(&mut self.due) } else { BTreeSet::new() };
        due.into_iter().filter_map(|key| self.write(key, inputs)).collect()
    }

    fn write(&mut self, key: Key, Inputs { cluster, now, date, .. }: &Inputs) -> Option<ApiWrite> {
        let namespace = cluster.namespaces.get(&key).filter(|namespace| namespace.deleted.is_none())?;
        let gateways = self.gateways.get(&key);
        let present = [INCARNATION_LABEL, COUNT_LABEL].map(|name| namespace.labels.get(name).map(String::from));
        if namespace.is_restored() {
            let back = gateways.map_or(0, |all| all.values().filter(|it| **it).count());
            let expected: usize = present[1].as_ref().and_then(|count| count.parse().ok()).unwrap_or_default();
            let waited = namespace.created.map_or(PATIENCE, |created| date.duration_since(created));
            if back < expected && waited < PATIENCE {
                self.deadlines.at(&key, *now + Duration::try_from(PATIENCE - waited).unwrap_or_default());
                return None;
            }
        }
        let wanted = [gateways.map(|_| namespace.incarnation()), gateways.map(|all| all.len().to_string())];
        let labels = json!({INCARNATION_LABEL: wanted[0], COUNT_LABEL: wanted[1]});
        let body = json!({"metadata": {"uid": namespace.uid, "labels": labels}});
        (wanted != present).then_some(ApiWrite { kind: Namespace::KIND, key, verb: Verb::Patch, body })
    }

    /// After a success the watch has the namespace looked at again, and so mends writes that passed each other.
    pub fn finish(&mut self, key: &Key, result: &WriteResult, now: Time) {
        if result.is_ok() { self.retries.succeeded(key) } else { self.retries.failed(key, now) }
    }

    pub fn next_due(&self) -> Option<Time> {
        self.deadlines.next_due().into_iter().chain(self.retries.next_due()).min()
    }
}
