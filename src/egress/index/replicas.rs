//! Which pods are a gateway's own. The proof is the chain of owners, as any pod can wear the label.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::{Cluster, Key, Meta, MultiMap};

/// An owner reference cannot cross namespaces, so an object is known by its namespace and its UID.
type Uid = Key;

/// Which owner each object has.
#[derive(Debug)]
struct Owned<T> {
    owner_of: BTreeMap<Key, T>,
    owned_by: MultiMap<T, Key>,
}

impl<T> Default for Owned<T> {
    fn default() -> Self {
        Self { owner_of: BTreeMap::new(), owned_by: MultiMap::default() }
    }
}

impl<T: Ord + Clone> Owned<T> {
    /// Returns the owners before and after.
    fn set(&mut self, key: &Key, owner: Option<T>) -> impl Iterator<Item = T> + use<T> {
        let old = self.owner_of.remove(key);
        if let Some(old) = &old {
            self.owned_by.set(old.clone(), key.clone(), false);
        }
        if let Some(owner) = &owner {
            self.owned_by.set(owner.clone(), key.clone(), true);
            self.owner_of.insert(key.clone(), owner.clone());
        }
        old.into_iter().chain(owner)
    }
}

#[derive(Debug, Default)]
pub struct ReplicaIndex {
    /// By the UID of their ReplicaSet, and of their Deployment.
    pods: Owned<Uid>,
    replica_sets: Owned<Uid>,
    /// The gateway of each Deployment and ReplicaSet, which here are known by their UIDs.
    workloads: Owned<Key>,
    replicas: Owned<Key>,
    nodes: Owned<String>,
}

impl ReplicaIndex {
    pub fn gateway_of(&self, pod: &Key) -> Option<&Key> {
        self.replicas.owner_of.get(pod)
    }

    pub fn pods_of<'a>(&'a self, gateway: &Key) -> impl Iterator<Item = &'a Key> + use<'a> {
        self.replicas.owned_by.get(gateway)
    }

    /// The gateways that have a replica on a node.
    pub fn gateways_on<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a Key> + use<'a> {
        self.nodes.owned_by.get(node).filter_map(|pod| self.gateway_of(pod))
    }

    /// Notes the owners of pods and ReplicaSets that changed. Returns the gateways to [`refresh`](Self::refresh).
    pub fn note_owners<'a>(
        &mut self,
        pods: impl Iterator<Item = &'a Key>,
        replica_sets: impl Iterator<Item = &'a Key>,
        cluster: &Cluster,
    ) -> BTreeSet<Key> {
        let mut owners = Vec::new();
        for key in pods {
            let pod = cluster.pods.get(key).and_then(|pod| pod.gateway.as_deref());
            owners.extend(self.pods.set(key, pod.map(|pod| Uid::new(&key.namespace, &pod.owner))));
            drop(self.nodes.set(key, pod.map(|pod| pod.node.clone())));
        }
        for key in replica_sets {
            let owner = cluster.replica_sets.get(key).and_then(|set| set.metadata.controller());
            owners.extend(self.replica_sets.set(key, owner.map(|uid| Uid::new(&key.namespace, uid))));
        }
        owners.iter().filter_map(|owner| self.workloads.owner_of.get(owner)).cloned().collect()
    }

    /// Follows the chain down from a gateway's Deployments. Returns the pods that joined or left the gateway.
    pub fn refresh(&mut self, gateway: &Key, deployments: &[&Meta], cluster: &Cluster) -> Vec<Key> {
        let uid = |object: &Meta| Uid::new(&object.namespace, &object.uid);
        let sets = deployments.iter().flat_map(|it| self.replica_sets.owned_by.get(&uid(it)));
        let sets: Vec<&Meta> = sets.filter_map(|set| Some(&cluster.replica_sets.get(set)?.metadata)).collect();
        let pods = sets.iter().flat_map(|set| self.pods.owned_by.get(&uid(set))).cloned().collect();
        replace(&mut self.workloads, gateway, &sets.iter().chain(deployments).map(|object| uid(object)).collect());
        replace(&mut self.replicas, gateway, &pods)
    }
}

/// Makes `now` all that a gateway owns, and returns what it gained or lost.
fn replace(owned: &mut Owned<Key>, gateway: &Key, now: &BTreeSet<Key>) -> Vec<Key> {
    let before: BTreeSet<Key> = owned.owned_by.get(gateway).cloned().collect();
    let changed: Vec<Key> = before.symmetric_difference(now).cloned().collect();
    for key in &changed {
        drop(owned.set(key, now.contains(key).then(|| gateway.clone())));
    }
    changed
}
