//! The pods that have Postern's scheduling gate, and the gateways that may want them held.

use std::{collections::BTreeSet, sync::Arc};

use super::matchers::{MatcherIndex, PodMatcher};
use crate::{
    api::{Cluster, Key, Labels},
    egress::spec::PodSource,
};

#[derive(Debug, Default)]
pub struct HeldIndex {
    matchers: MatcherIndex,
    pods: BTreeSet<Key>,
    /// Those that need another look, or are held no more. The reader empties it.
    pub changed: BTreeSet<Key>,
}

impl HeldIndex {
    pub fn set_sources(&mut self, gateway: &Key, sources: &[PodSource]) {
        let matcher = (!sources.is_empty()).then(|| PodMatcher::Labels {
            router: Arc::default(),
            sources: sources.into(),
            deleted_by: None,
        });
        if self.matchers.get(gateway) != matcher.as_ref() {
            self.matchers.set(&Arc::new(gateway.clone()), matcher);
            self.changed.extend(self.pods.iter().cloned());
        }
    }

    /// Takes a pod that has changed, or whose namespace or port has.
    pub fn review(&mut self, key: &Key, cluster: &Cluster) {
        let is_held = cluster.pods.get(key).is_some_and(|pod| pod.held().is_some());
        if is_held {
            self.pods.insert(key.clone());
        }
        if is_held || self.pods.remove(key) {
            self.changed.insert(key.clone());
        }
    }

    /// The gateways with sources that match these labels, each with those sources.
    pub fn gateways(&self, namespace: &Labels, pod: &Labels) -> Vec<(&Key, Vec<&PodSource>)> {
        self.matchers.by_labels(namespace, pod, None).into_iter().map(|(key, (_, sources))| (&**key, sources)).collect()
    }
}
