//! The Deployments and budgets that Postern made, and that belong to no gateway: those of one that was deleted by force,
//! those that its pods have moved from, and those that a backup has brought back.

use std::collections::BTreeSet;

use crate::{
    api::{
        Cluster, Key, Kind, Meta, View,
        gateway::{LABEL, NAMESPACE_LABEL, v2::is_paused},
        views::{Budget, Deployment},
    },
    egress::names::{self, MANAGED_BY},
};

#[derive(Debug, Default)]
pub struct LeftoverIndex(BTreeSet<(Kind, Key)>);

fn metadata<'a>(kind: Kind, key: &Key, cluster: &'a Cluster) -> Option<&'a Meta> {
    if kind == Deployment::KIND {
        // Until then, restored ReplicaSets have no owner, and would outlive it.
        cluster.deployments.get(key).filter(|it| it.is_observed()).map(|it| &it.metadata)
    } else {
        cluster.budgets.get(key).map(|it| &it.metadata)
    }
}

impl LeftoverIndex {
    /// Takes the key of a workload that has changed, or whose gateway has.
    pub fn review(&mut self, key: &Key, is_owned: impl Fn(&Meta) -> bool, cluster: &Cluster) {
        for kind in [Deployment::KIND, Budget::KIND] {
            let is_left = metadata(kind, key, cluster).is_some_and(|object| {
                object.labels.get(MANAGED_BY.0) == Some(MANAGED_BY.1)
                    && object.deletion_timestamp.is_none()
                    && !is_owned(object)
            });
            if is_left {
                self.0.insert((kind, key.clone()))
            } else {
                self.0.remove(&(kind, key.clone()))
            };
        }
    }

    /// Those that may go. Nothing is written for a gateway that is paused, and one that cannot be read may own any.
    pub fn all<'a>(&'a self, cluster: &'a Cluster) -> impl Iterator<Item = (Kind, &'a Meta)> {
        let all = self.0.iter().filter_map(|(kind, key)| Some((*kind, metadata(*kind, key, cluster)?)));
        all.filter(|(_, object)| {
            let namespace = object.labels.get(NAMESPACE_LABEL).unwrap_or(&object.namespace);
            let paused = cluster.gateways.in_namespace(namespace).filter(|(_, it)| is_paused(&it.metadata));
            let unread = cluster.gateways.undecodable.keys().filter(|key| key.namespace == namespace);
            !paused
                .map(|(key, _)| key)
                .chain(unread)
                .any(|key| object.labels.get(LABEL) == Some(&names::label(&key.name)))
        })
    }
}
