//! Where a gateway is in its life.

use std::sync::Arc;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::ObjectMeta, jiff::Timestamp};

use crate::api::{
    Cluster, Key,
    gateway::{
        FINALIZER,
        v2::{Gateway, is_paused},
    },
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

/// The parts of a gateway whose change has it resolved again. A status is not among them.
#[derive(Clone, Debug)]
pub struct Version {
    pub uid: String,
    stored: Option<Arc<Gateway>>,
    pub(super) lifecycle: Lifecycle,
}

impl PartialEq for Version {
    /// The generation would not do: an edit of the conversion annotation through v1 changes the spec and leaves that.
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|version| {
            let stored = version.stored.as_ref().map(|gateway| (&gateway.spec, &gateway.metadata.annotations));
            (&version.uid, version.lifecycle, stored)
        });
        ours == theirs
    }
}

impl Version {
    pub fn of(key: &Key, cluster: &Cluster) -> Option<Self> {
        let Some(gateway) = cluster.gateways.get(key) else {
            let unread = Self { uid: String::new(), stored: None, lifecycle: Lifecycle::Paused };
            return cluster.gateways.undecodable.contains_key(key).then_some(unread);
        };
        let ObjectMeta { uid, deletion_timestamp, finalizers, .. } = &gateway.metadata;
        let lifecycle = match deletion_timestamp {
            _ if is_paused(&gateway.metadata) => Lifecycle::Paused,
            Some(_) if finalizers.iter().flatten().any(|name| name == FINALIZER) => Lifecycle::Terminating,
            Some(_) => Lifecycle::Deleting,
            None => Lifecycle::Active,
        };
        Some(Self { uid: uid.clone().unwrap_or_default(), stored: Some(gateway.clone()), lifecycle })
    }
}
