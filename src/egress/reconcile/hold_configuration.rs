//! Keeps the webhooks that hold pods equal to the gateways' selectors, and learns when the API server uses them.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::json;

use super::inputs::Inputs;
use crate::{
    api::{ApiWrite, Key, WriteError, WriteResult, views::MutatingWebhooks},
    egress::render::{HoldEntry, hold_webhooks},
    runtime::step::Time,
};

/// Each write has every API server compile the whole list again, so changes in quick succession share one.
const WRITE_INTERVAL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);
/// A failed write or probe that is made good sooner, as during an upgrade, does not show in any status.
const PATIENCE: Duration = Duration::from_secs(5);

/// Whether a gateway's new pods are held.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Holding {
    /// Or they need not be.
    #[default]
    InEffect,
    Pending,
    Failed(String),
}

pub enum HoldAction {
    Write(ApiWrite),
    /// Wait until the API server uses the list with this revision.
    Probe(String),
}

/// A list of webhooks, and the serial number of the last change that it holds.
#[derive(Clone, Default)]
struct Revision {
    name: String,
    serial: u64,
}

#[derive(Default)]
pub struct HoldConfiguration {
    /// Each gateway's, with the serial number of their last change.
    entries: BTreeMap<Key, (BTreeSet<HoldEntry>, u64)>,
    serial: u64,
    has_gateways: bool,
    /// Those of the namespaces that are not copies from a backup.
    incarnations: BTreeSet<String>,
    /// Whether the object and the entries have been compared since either changed.
    is_compared: bool,
    /// The one that is being written or probed, with the UID of the object.
    attempt: Option<(Revision, String)>,
    /// The revision that the object is known to have, with its UID and generation. Others may amend a list.
    stored: Option<(String, String, i64)>,
    in_use: Option<Revision>,
    next_attempt: Time,
    /// Why it is not in use, and from when the statuses say so.
    failure: Option<(String, Time)>,
    /// What the statuses have been told.
    reported: (Option<u64>, Option<String>),
}

impl HoldConfiguration {
    /// Takes a gateway that was resolved again, or is gone.
    pub fn update(&mut self, key: &Key, Inputs { index, cluster, .. }: &Inputs) {
        let gateway = index.gateways.get(key).filter(|_| index.config.hold_webhooks.is_some());
        let entries = gateway.map(|it| HoldEntry::all_of(it, cluster, &index.config.admit)).filter(|it| !it.is_empty());
        if self.entries.get(key).map(|(old, _)| old) != entries.as_ref() {
            (self.serial, self.is_compared) = (self.serial + 1, false);
            self.entries.remove(key);
            self.entries.extend(entries.map(|entries| (key.clone(), (entries, self.serial))));
        }
    }

    pub fn set_incarnations(&mut self, incarnations: BTreeSet<String>) {
        (self.incarnations, self.is_compared) = (incarnations, false);
    }

    /// Whether the API server uses the list as it should be.
    pub fn is_settled(&self) -> bool {
        self.is_compared && self.attempt.is_none() && self.in_use.is_some()
    }

    pub fn object_changed(&mut self) {
        self.is_compared = false;
    }

    pub fn advance(&mut self, inputs: &Inputs) -> Option<HoldAction> {
        let Inputs { index, cluster, now, .. } = *inputs;
        let name = index.config.hold_webhooks.as_ref()?;
        self.is_compared &= std::mem::replace(&mut self.has_gateways, !index.gateways.is_empty()) == self.has_gateways;
        if self.is_compared || self.attempt.is_some() || now < self.next_attempt {
            return None;
        }
        self.is_compared = true;
        let object = cluster.mutating_webhooks.named(name);
        let template = object.and_then(|it| it.webhooks.iter().find(|it| it["name"] == hold_webhooks::TEMPLATE));
        let Some((object, template)) = object.zip(template) else {
            (self.in_use, self.stored) = (None, None);
            // Held pods are let go at once, so no gateway may stay Ready.
            let cause =
                format!("the MutatingWebhookConfiguration {name} is missing or emptied; upgrade the chart with Helm");
            self.failure = Some((cause, now));
            return None;
        };
        let entries = self.entries.values().flat_map(|(entries, _)| entries).cloned();
        let (wanted, list) = hold_webhooks::render(template, (entries, &self.incarnations), self.has_gateways);
        let (metadata, revision) = (&object.metadata, Revision { name: wanted.clone(), serial: self.serial });
        if object.webhooks == list {
            self.stored = Some((wanted.clone(), metadata.uid.clone(), metadata.generation));
        }
        // The watch may not have shown the last write yet.
        let stored = self
            .stored
            .as_ref()
            .filter(|(_, uid, generation)| *uid == metadata.uid && *generation >= metadata.generation);
        self.in_use.take_if(|_| stored.is_none());
        let is_stored = stored.is_some_and(|(stored, ..)| *stored == wanted);
        if is_stored && self.in_use.as_ref().is_some_and(|in_use| in_use.name == wanted) {
            (self.in_use, self.failure) = (Some(revision), None);
            return None;
        }
        (self.attempt, self.next_attempt) = (Some((revision, metadata.uid.clone())), now + WRITE_INTERVAL);
        let write = || {
            ApiWrite::patch::<MutatingWebhooks>(
                &Key::global(name),
                &metadata.resource_version,
                json!({"webhooks": list}),
            )
        };
        Some(if is_stored { HoldAction::Probe(wanted) } else { HoldAction::Write(write()) })
    }

    pub fn finish_write(&mut self, result: &WriteResult, now: Time) -> Option<HoldAction> {
        let (revision, uid) = self.attempt.clone()?;
        match result {
            Ok(generation) => {
                self.stored = Some((revision.name.clone(), uid, generation.unwrap_or_default()));
                return Some(HoldAction::Probe(revision.name));
            }
            Err(WriteError::Outdated) => (self.attempt, self.is_compared) = (None, false),
            Err(cause) => self.retry(format!("cannot write their webhooks: {cause}"), now),
        }
        None
    }

    pub fn finish_probe(&mut self, result: Result<(), String>, now: Time) {
        match result {
            Ok(()) => (self.in_use, self.failure) = (self.attempt.take().map(|(revision, _)| revision), None),
            Err(cause) => self.retry(format!("the API server does not use their webhooks: {cause}"), now),
        }
    }

    fn retry(&mut self, cause: String, now: Time) {
        (self.attempt, self.is_compared, self.next_attempt) = (None, false, now + RETRY);
        self.failure = Some((cause, self.failure.as_ref().map_or(now + PATIENCE, |(_, from)| *from)));
    }

    /// The gateways whose [`holding`](Self::holding) may have changed since the last call.
    pub fn take_decided(&mut self, now: Time) -> Vec<Key> {
        let failure = self.failure.as_ref().filter(|(_, from)| now >= *from).map(|(cause, _)| cause.clone());
        let before = std::mem::replace(&mut self.reported, (self.in_use.as_ref().map(|it| it.serial), failure));
        if before == self.reported {
            return Vec::new();
        }
        let settled = before.0.min(self.reported.0);
        self.entries.iter().filter(|(_, (_, serial))| Some(*serial) > settled).map(|(key, _)| key.clone()).collect()
    }

    pub fn holding(&self, key: &Key) -> Holding {
        match (self.entries.get(key), &self.reported) {
            (Some((_, serial)), (in_use, failure)) if Some(*serial) > *in_use => {
                failure.clone().map_or(Holding::Pending, Holding::Failed)
            }
            _ => Holding::InEffect,
        }
    }

    pub fn next_due(&self, now: Time) -> Option<Time> {
        let attempt = (!self.is_compared && self.attempt.is_none()).then_some(self.next_attempt);
        attempt.into_iter().chain(self.failure.as_ref().map(|(_, from)| *from)).filter(|due| *due > now).min()
    }
}
