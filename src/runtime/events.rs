//! Kubernetes events.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client,
    runtime::events::{Event, EventType, Recorder, Reporter},
};

use crate::api::{Key, Kind, View, hash};

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;

/// Something worth telling an object's owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

impl Notice {
    pub fn normal(reason: &str, message: impl Into<String>) -> Self {
        Self { warning: false, reason: reason.into(), message: message.into() }
    }

    pub fn warning(reason: &str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }

    pub fn about<T: View>(self, key: &Key, uid: &str) -> Report {
        Report { kind: T::KIND, key: key.clone(), uid: uid.into(), notice: self }
    }
}

/// A notice, and the object that it is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub kind: Kind,
    pub key: Key,
    pub uid: String,
    pub notice: Notice,
}

#[derive(Clone)]
pub struct Events(Recorder);

impl Events {
    pub fn new(client: Client, instance: &str) -> Self {
        Self(Recorder::new(client, Reporter { controller: super::MANAGER.into(), instance: Some(instance.into()) }))
    }

    /// A failure is only logged: the status says the same, and a terminating namespace takes no events.
    pub async fn publish(&self, kind: Kind, key: &Key, uid: &str, notice: Notice) {
        let Notice { warning, reason, mut message } = notice;
        message.truncate(message.floor_char_boundary(NOTE_BYTES));
        let reference = ObjectReference {
            api_version: Some(kind.api_version()),
            kind: Some(kind.name.into()),
            namespace: Some(key.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            name: Some(key.name.clone()),
            uid: Some(uid.into()),
            ..ObjectReference::default()
        };
        let type_ = if warning { EventType::Warning } else { EventType::Normal };
        // The recorder counts an event of the same reason and action as a repeat, and would keep the earlier message.
        let action = format!("Reconcile-{}", hash(&message, 4));
        let event = Event { type_, reason, note: Some(message), action, secondary: None };
        if let Err(error) = self.0.publish(&event, &reference).await {
            tracing::info!(object = %key, error = super::explain(error), "cannot publish an event");
        }
    }
}
