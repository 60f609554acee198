//! Which pods are a gateway's own. The proof is the chain of owners, as any pod can wear the label.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::entry::Entry;
use crate::api::{Cluster, Key, views::Deployment};

#[derive(Debug, Default)]
pub struct Crews {
    gateway_of: BTreeMap<Key, Key>,
    pods_of: BTreeMap<Key, BTreeSet<Key>>,
}

/// The gateway's Deployment, if there is one and it is the gateway's.
pub fn deployment<'a>(key: &Key, entry: &Entry, cluster: &'a Cluster) -> Option<&'a Deployment> {
    let deployment = cluster.deployments.get(&Key::new(&key.namespace, &entry.workload))?;
    (deployment.metadata.controller() == Some(&entry.version.uid)).then_some(deployment)
}

pub fn in_namespace<'a, T>(map: &'a BTreeMap<Key, T>, namespace: &'a str) -> impl Iterator<Item = (&'a Key, &'a T)> {
    map.range(Key::new(namespace, "")..).take_while(move |(key, _)| key.namespace == namespace)
}

impl Crews {
    pub fn gateway_of(&self, pod: &Key) -> Option<&Key> {
        self.gateway_of.get(pod)
    }

    pub fn pods_of(&self, gateway: &Key) -> impl Iterator<Item = &Key> {
        self.pods_of.get(gateway).into_iter().flatten()
    }

    /// Every gateway pod, with its gateway.
    pub fn iter(&self) -> impl Iterator<Item = (&Key, &Key)> {
        self.gateway_of.iter()
    }

    /// Follows the owners in one namespace. Returns each pod that joined or left a gateway, with that gateway.
    pub fn refresh(&mut self, namespace: &str, entries: &BTreeMap<Key, Entry>, cluster: &Cluster) -> Vec<(Key, Key)> {
        let deployments: HashMap<&str, &Key> = in_namespace(entries, namespace)
            .filter_map(|(key, entry)| Some((deployment(key, entry, cluster)?.metadata.uid.as_str(), key)))
            .collect();
        let replica_sets: HashMap<&str, &Key> = cluster
            .replica_sets
            .in_namespace(namespace)
            .filter_map(|(_, set)| Some((set.metadata.uid.as_str(), *deployments.get(set.metadata.controller()?)?)))
            .collect();
        let now: BTreeSet<(&Key, &Key)> = cluster
            .pods
            .in_namespace(namespace)
            .filter_map(|(key, pod)| Some((key, *replica_sets.get(pod.gateway.as_ref()?.owner.as_str())?)))
            .collect();
        let before: BTreeSet<(&Key, &Key)> = in_namespace(&self.gateway_of, namespace).collect();
        let owned = |(pod, gateway): &(&Key, &Key)| ((*pod).clone(), (*gateway).clone());
        let left: Vec<_> = before.difference(&now).map(owned).collect();
        let joined: Vec<_> = now.difference(&before).map(owned).collect();
        for (pod, gateway) in &left {
            self.gateway_of.remove(pod);
            if self.pods_of.get_mut(gateway).is_some_and(|pods| pods.remove(pod) && pods.is_empty()) {
                self.pods_of.remove(gateway);
            }
        }
        for (pod, gateway) in &joined {
            self.gateway_of.insert(pod.clone(), gateway.clone());
            self.pods_of.entry(gateway.clone()).or_default().insert(pod.clone());
        }
        [left, joined].concat()
    }
}
