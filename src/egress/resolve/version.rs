//! Where a gateway is in its life.

use std::sync::Arc;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};

use crate::{
    api::{
        Cluster, Key,
        gateway::{
            FINALIZER,
            v2::{Gateway, is_paused},
        },
    },
    egress::names,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    Active,
    /// Also one that was never decoded. It only ceases to be Ready, and other gateways keep out of its band.
    Paused,
    /// Deleted, and its rows still serve the pods that are being deleted with it.
    Terminating,
    /// Its rows go, or it is gone.
    Deleting,
}

/// Which of its sources a deleted gateway still has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Deletion {
    #[default]
    AllSources,
    /// The pods that were deleted by then, or whose namespace was.
    PodsDeletedBy(Timestamp),
    Finished,
}

/// The parts of a gateway whose change has it resolved again. Most of the status is not among them.
#[derive(Clone, Debug)]
pub struct Version {
    pub uid: String,
    stored: Option<Arc<Gateway>>,
    pub(super) lifecycle: Lifecycle,
    /// The Deployment that its pods have yet to move from. Only the status, which no tenant writes, can name one.
    pub(super) previous_workload: Option<Key>,
}

impl PartialEq for Version {
    /// The generation would not do: an edit of the conversion annotation through v1 changes the spec and leaves that.
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|version| {
            let stored = version.stored.as_ref().map(|gateway| (&gateway.spec, &gateway.metadata.annotations));
            (&version.uid, version.lifecycle, &version.previous_workload, stored)
        });
        ours == theirs
    }
}

/// The key of a gateway's Deployment and budget.
pub(super) fn workload_key(gateway: &Gateway, namespace: &str) -> Key {
    Key::new(namespace, names::workload(&gateway.spec.workload.prefix, &gateway.key()))
}

impl Version {
    /// `namespace` is that of the gateway pods.
    pub fn of(key: &Key, cluster: &Cluster, namespace: &str) -> Option<Self> {
        let Some(gateway) = cluster.gateways.get(key) else {
            let unread =
                Self { uid: String::new(), stored: None, lifecycle: Lifecycle::Paused, previous_workload: None };
            return cluster.gateways.undecodable.contains_key(key).then_some(unread);
        };
        let ObjectMeta { uid, deletion_timestamp, finalizers, .. } = &gateway.metadata;
        let lifecycle = match deletion_timestamp {
            _ if is_paused(&gateway.metadata) => Lifecycle::Paused,
            Some(_) if finalizers.iter().flatten().any(|name| name == FINALIZER) => Lifecycle::Terminating,
            Some(_) => Lifecycle::Deleting,
            None => Lifecycle::Active,
        };
        let previous_workload =
            gateway.reported_workload().filter(|reported| *reported != workload_key(gateway, namespace));
        Some(Self { uid: uid.clone().unwrap_or_default(), stored: Some(gateway.clone()), lifecycle, previous_workload })
    }
}
