//! Copies the reports in agents' logs to an annotation of their pods, where every plan finds them.

use std::{collections::BTreeMap, time::Duration};

use agent::report::Report;
use serde_json::json;

use super::{EgressRequest, inputs::Inputs};
use crate::{
    api::{ApiWrite, Key, WriteResult, gateway::REPORT, views::Pod},
    egress::{index::ClusterIndex, resolve::Lifecycle},
    runtime::step::{Time, Timers, Write},
};

const RETRY: Duration = Duration::from_secs(1);
/// The longest pause after failures, which grows by a [`RETRY`] with each.
const MOST_RETRIES: u32 = 5;

#[derive(Default)]
pub struct AgentReports {
    /// The pods that are being read or written, or wait to be read again.
    followed: BTreeMap<Key, Followed>,
    due: Timers,
}

#[derive(Default)]
struct Followed {
    uid: String,
    /// What the annotation has, or is about to.
    known: Option<Report>,
    failures: u32,
}

impl AgentReports {
    pub fn note<'a>(&mut self, pods: impl Iterator<Item = &'a Key>, Inputs { cluster, now, .. }: &Inputs) {
        for key in pods {
            let pod = cluster.pods.get(key).and_then(|pod| pod.gateway.as_deref());
            if let Some(pod) = pod.filter(|pod| pod.running && !self.followed.contains_key(key) && pod.has_reports()) {
                self.followed
                    .insert(key.clone(), Followed { uid: pod.uid.clone(), known: pod.report.clone(), failures: 0 });
                self.due.at(key, *now);
            }
        }
    }

    pub fn advance(&mut self, Inputs { index, cluster, now, .. }: &Inputs) -> Vec<Write<EgressRequest>> {
        let mut writes = Vec::new();
        for key in self.due.take_due(*now) {
            let pod = cluster.pods.get(&key).and_then(|pod| pod.gateway.as_deref()).filter(|pod| pod.running);
            let pod =
                pod.filter(|pod| pod.has_reports() || pod.report.as_ref().is_some_and(|it| *it != Report::default()));
            let Some((pod, followed)) = pod.zip(self.followed.get_mut(&key)) else {
                self.followed.remove(&key);
                continue;
            };
            followed.uid.clone_from(&pod.uid);
            if is_writable(&key, index) {
                writes.push(Write::Backend(EgressRequest::AwaitReport(key, followed.known.clone())));
            } else {
                self.due.at(&key, *now + RETRY);
            }
        }
        writes
    }

    /// A log that cannot be read leaves the last report standing. Without one, the cause takes its place.
    pub fn finish_read(
        &mut self,
        key: &Key,
        read: Result<Option<Report>, String>,
        inputs: &Inputs,
    ) -> Option<ApiWrite> {
        let followed = self.followed.get_mut(key)?;
        followed.failures = if read.is_ok() { 0 } else { (followed.failures + 1).min(MOST_RETRIES) };
        let report = read.unwrap_or_else(|cause| {
            let fault = Some(format!("its log cannot be read: {cause}"));
            (followed.known.is_none() && followed.failures == MOST_RETRIES)
                .then(|| Report { fault, ..Report::default() })
        });
        let Some(report) = report.filter(|_| is_writable(key, inputs.index)) else {
            self.due.at(key, inputs.now + RETRY * followed.failures.max(1));
            return None;
        };
        let write = ApiWrite::annotate::<Pod>(key, &followed.uid, REPORT, Some(&json!(report).to_string()));
        followed.known = Some(report);
        Some(write)
    }

    pub fn finish_write(&mut self, key: &Key, result: &WriteResult, now: Time) {
        if let Some(followed) = self.followed.get_mut(key) {
            followed.known.take_if(|_| result.is_err());
            self.due.at(key, if result.is_ok() { now } else { now + RETRY });
        }
    }

    pub fn next_due(&self) -> Option<Time> {
        self.due.next_due()
    }
}

/// The pod's owner may not be known yet, and nothing is written for a gateway that is paused.
fn is_writable(pod: &Key, index: &ClusterIndex) -> bool {
    let gateway = index.replicas.gateway_of(pod).and_then(|key| index.gateways.get(key));
    gateway.is_some_and(|gateway| gateway.lifecycle != Lifecycle::Paused)
}
