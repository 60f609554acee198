//! The writes to the API server that a gateway can need.

use std::fmt;

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    api::{
        ApiWrite, Key, Kind, Notice, Verb,
        gateway::{SELECTORS_MIGRATED, SETTINGS, status::Status, v2::Gateway},
        views::{Deployment, Pod, SERVING},
    },
    input,
};

/// Any change to a pod makes kube-ovn look at it again. Nothing reads this one.
const ADDRESS_REQUESTED: &str = "postern.dev/address-requested";

#[derive(Clone, Debug, PartialEq)]
pub enum GatewayWrite {
    /// Replace the gateway's finalizers.
    Finalizers(Vec<String>),
    /// Server-side apply. Unless the object is `known` to be ours, first make sure that it is nobody else's.
    Apply {
        kind: Kind,
        object: Value,
        known: bool,
    },
    Scale {
        deployment: Key,
        uid: String,
        replicas: i32,
    },
    /// The Deployment or the budget of a gateway that is deleted, or a pod that has an egress address as its own.
    Delete {
        kind: Kind,
        key: Key,
        uid: String,
    },
    /// Touch the gateway, so that defaulting writes out its namespace selectors. A patch of the spec would take the
    /// field from whoever applies it.
    MigrateSelectors {
        uid: String,
    },
    /// `material` if they change how the agent treats packets.
    Settings {
        pod: Key,
        uid: String,
        settings: String,
        material: bool,
    },
    Gate {
        pod: Key,
        uid: String,
        serving: bool,
    },
    /// Touch a pod that has no address yet, so that kube-ovn tries again at once.
    RequestAddress {
        pod: Key,
        uid: String,
    },
    /// Remove a pod whose node is dead.
    Replace {
        pod: Key,
        uid: String,
    },
    /// `minor` if only the count of selected pods changed.
    Status {
        status: Box<Status>,
        notices: Vec<Notice>,
        minor: bool,
    },
}

impl GatewayWrite {
    /// `None` if the Deployment has so many already.
    pub fn scale(deployment: &Deployment, replicas: i32) -> Option<Self> {
        let (key, uid) = (deployment.metadata.key(), deployment.metadata.uid.clone());
        (deployment.replicas != replicas).then_some(Self::Scale { deployment: key, uid, replicas })
    }

    /// A write to the gateway itself fails unless it still has `version`.
    pub fn into_api(self, gateway: &Key, version: &str, date: Timestamp) -> ApiWrite {
        match self {
            Self::Finalizers(all) => {
                let patch = ApiWrite::patch::<Gateway>(gateway, version, json!({"metadata": {"finalizers": all}}));
                ApiWrite { verb: Verb::Finalizers, ..patch }
            }
            Self::Apply { kind, object, known } => ApiWrite::apply(kind, input::key(&object), object, known),
            Self::Scale { deployment, uid, replicas } => ApiWrite::scale::<Deployment>(&deployment, &uid, replicas),
            Self::Delete { kind, key, uid } => ApiWrite::delete_by_uid(kind, &key, &uid),
            Self::MigrateSelectors { uid } => {
                ApiWrite::annotate::<Gateway>(gateway, &uid, SELECTORS_MIGRATED, Some(&date.to_string()))
            }
            Self::Settings { pod, uid, settings, .. } => {
                ApiWrite::annotate::<Pod>(&pod, &uid, SETTINGS, Some(&settings))
            }
            Self::Gate { pod, uid, serving } => {
                let (status, time) = (if serving { "True" } else { "False" }, date.strftime("%FT%TZ").to_string());
                let condition = json!({"type": SERVING, "status": status, "lastTransitionTime": time});
                ApiWrite::condition::<Pod>(&pod, &uid, &condition)
            }
            Self::RequestAddress { pod, uid } => {
                ApiWrite::annotate::<Pod>(&pod, &uid, ADDRESS_REQUESTED, Some(&date.to_string()))
            }
            Self::Replace { pod, uid } => ApiWrite::force_delete::<Pod>(&pod, &uid),
            Self::Status { status, .. } => ApiWrite::status::<Gateway>(gateway, version, &json!(status)),
        }
    }
}

impl fmt::Display for GatewayWrite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finalizers(finalizers) => write!(f, "set the finalizers to {finalizers:?}"),
            Self::Apply { kind, object, known } => {
                write!(f, "{} {} {}", if *known { "update" } else { "create" }, kind.name, input::key(object))
            }
            Self::Scale { deployment, replicas, .. } => write!(f, "scale Deployment {deployment} to {replicas}"),
            Self::Delete { kind, key, .. } => write!(f, "delete {} {key}", kind.name),
            Self::MigrateSelectors { .. } => f.write_str("write out namespaceSelector: {} where it is implied"),
            Self::Settings { pod, .. } => write!(f, "update the settings of pod {pod}"),
            Self::Gate { pod, serving, .. } => write!(f, "set the readiness gate of pod {pod} to {serving}"),
            Self::RequestAddress { pod, .. } => write!(f, "ask kube-ovn again for the addresses of pod {pod}"),
            Self::Replace { pod, .. } => write!(f, "replace pod {pod}"),
            Self::Status { .. } => f.write_str("update the status"),
        }
    }
}
