//! Since when each gateway pod has not been ready.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    api::{Cluster, Key},
    egress::{assign::UNREADY_GRACES, index::ClusterIndex},
    runtime::step::Time,
};

/// By gateway, and by the pod's UID. A new leader starts counting again.
#[derive(Default)]
pub struct UnreadyPods(BTreeMap<Key, BTreeMap<String, Time>>);

impl UnreadyPods {
    /// Looks at a gateway's pods, and returns when the next grace period ends.
    pub fn update(&mut self, gateway: &Key, index: &ClusterIndex, cluster: &Cluster, now: Time) -> Option<Time> {
        let before = self.0.remove(gateway).unwrap_or_default();
        let pods = index.replicas.pods_of(gateway).filter_map(|key| cluster.pods.get(key)?.gateway.as_deref());
        let unready = pods.filter(|pod| pod.running && !pod.ready);
        let since: BTreeMap<_, _> =
            unready.map(|pod| (pod.uid.clone(), *before.get(&pod.uid).unwrap_or(&now))).collect();
        let next =
            since.values().flat_map(|since| UNREADY_GRACES.map(|grace| *since + grace)).filter(|end| *end > now).min();
        self.0.extend((!since.is_empty()).then(|| (gateway.clone(), since)));
        next
    }

    pub fn duration(&self, gateway: &Key, uid: &str, now: Time) -> Duration {
        self.0.get(gateway).and_then(|pods| pods.get(uid)).map_or(Duration::ZERO, |since| now - *since)
    }
}
