//! Publishes Kubernetes events.

use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client,
    runtime::events::{self, EventType, Reporter},
};

use crate::api::{Event, Notice, hash};

const PUBLISH_TIMEOUT: Duration = Duration::from_secs(15);
/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;

#[derive(Clone)]
pub struct Recorder(events::Recorder);

impl Recorder {
    pub fn new(client: Client, instance: &str) -> Self {
        Self(events::Recorder::new(
            client,
            Reporter { controller: super::MANAGER.into(), instance: Some(instance.into()) },
        ))
    }

    /// A failure is only logged: the status says the same, and a terminating namespace takes no events.
    pub async fn publish(&self, Event { kind, key, uid, notice }: Event) {
        let Notice { warning, reason, mut message } = notice;
        message.truncate(message.floor_char_boundary(NOTE_BYTES));
        let reference = ObjectReference {
            api_version: Some(kind.api_version()),
            kind: Some(kind.name.into()),
            namespace: Some(key.namespace.clone()).filter(|namespace| !namespace.is_empty()),
            name: Some(key.name.clone()),
            uid: Some(uid),
            ..ObjectReference::default()
        };
        let type_ = if warning { EventType::Warning } else { EventType::Normal };
        // The recorder counts an event of the same reason and action as a repeat, and would keep the earlier message.
        let action = format!("Reconcile-{}", hash(&message, 4));
        let event = events::Event { type_, reason, note: Some(message), action, secondary: None };
        if let Ok(Err(error)) = tokio::time::timeout(PUBLISH_TIMEOUT, self.0.publish(&event, &reference)).await {
            tracing::info!(object = %key, error = super::describe_error(error), "cannot publish an event");
        }
    }
}
