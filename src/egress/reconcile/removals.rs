//! Deletes what must not be there: the workloads of no gateway, and pods with an address that is not theirs.

use std::collections::{BTreeMap, BTreeSet};

use super::{EgressRequest, inputs::Inputs};
use crate::{
    api::{ApiWrite, Key, Kind, Notice, View, WriteError, WriteResult, views::Pod},
    egress::index::Offence,
    runtime::step::{Backoff, Time, Write},
};

pub struct Removals {
    /// The UIDs of the objects whose deletion is under way or done, until the watch shows that.
    asked: BTreeSet<String>,
    /// By UID.
    retries: Backoff,
    /// To publish once the pod with this UID is deleted.
    notices: BTreeMap<String, Notice>,
}

impl Removals {
    pub fn new(seed: u64) -> Self {
        Self { asked: BTreeSet::new(), retries: Backoff::new(seed), notices: BTreeMap::new() }
    }

    pub fn advance(&mut self, Inputs { index, cluster, now, .. }: &Inputs) -> Vec<Write<EgressRequest>> {
        self.retries.take_due(*now);
        let leftovers =
            index.leftovers.all(cluster).map(|(kind, object)| (kind, object.key(), object.uid.as_str(), None));
        let pods =
            index.offences(cluster).map(|Offence { pod, uid, address }| (Pod::KIND, pod.clone(), uid, Some(address)));
        let all: Vec<(Kind, Key, &str, _)> = leftovers.chain(pods).collect();
        let present: BTreeSet<&str> = all.iter().map(|(_, _, uid, _)| *uid).collect();
        self.asked.retain(|uid| present.contains(uid.as_str()));
        let mut writes = Vec::new();
        for (kind, key, uid, address) in all {
            if !self.retries.is_waiting(&Key::global(uid)) && self.asked.insert(uid.into()) {
                let why = |address| {
                    format!("deleted, because {address} is reserved for an egress gateway; ask for another address")
                };
                self.notices.extend(address.map(|it| (uid.into(), Notice::warning("AddressReserved", why(it)))));
                // A pod keeps its address through its grace period, which its owner chooses.
                let delete = if address.is_some() { ApiWrite::delete_soon } else { ApiWrite::delete_by_uid };
                writes.push(Write::Api(key.clone(), delete(kind, &key, uid)));
            }
        }
        writes
    }

    pub fn finish(&mut self, write: &ApiWrite, result: &WriteResult, now: Time) -> Option<Write<EgressRequest>> {
        let uid = write.body["metadata"]["uid"].as_str()?;
        let notice = self.notices.remove(uid);
        if matches!(result, Ok(_) | Err(WriteError::Outdated)) {
            self.retries.succeeded(&Key::global(uid));
        } else {
            self.asked.remove(uid);
            self.retries.failed(&Key::global(uid), now);
        }
        notice.filter(|_| result.is_ok()).map(|notice| Write::Event(notice.about::<Pod>(&write.key, uid)))
    }

    pub fn next_due(&self) -> Option<Time> {
        self.retries.next_due()
    }
}
