//! Schedules gateways' API writes: one set at a time for a gateway, and a retry that backs off if any of it fails.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    inputs::Inputs,
    write_state::{Facts, WriteState},
};
use crate::{
    api::{ApiWrite, Event, Key, Notice, Verb, View, WriteError, WriteResult, gateway::v2::Gateway},
    egress::render::OvnResult,
    runtime::step::{Backoff, Counts, Time, Timers},
};

/// Gateways with writes under way. The others wait as keys, which take less memory than their writes.
const AT_ONCE: usize = 16;
/// Gateways looked at in one step, so that a transaction which is due does not wait for thousands.
const PER_STEP: usize = 64;

pub enum ApiAction {
    Write(Key, ApiWrite),
    /// Read the latest warning events of the gateway's pods with these UIDs.
    ListWarnings(Key, Vec<String>),
    Event(Event),
}

#[derive(Default)]
struct Job {
    unanswered: usize,
    /// Whether the gateway needs another look afterwards.
    again: bool,
    /// Some write is still to do.
    incomplete: bool,
    /// And not only because the cache was behind.
    failed: bool,
}

pub struct ApiQueue {
    /// Each with the UID and the generation that it is about.
    states: BTreeMap<Key, ((String, Option<i64>), WriteState)>,
    order: VecDeque<Key>,
    queued: BTreeSet<Key>,
    jobs: BTreeMap<Key, Job>,
    retries: Backoff,
    reminders: Timers,
    actions: Vec<ApiAction>,
    /// Whether any gateway has asked, since this was last taken, to learn whether a chassis is dead.
    pub wants_probe: bool,
    pub counts: Counts,
}

impl ApiQueue {
    pub fn new(seed: u64) -> Self {
        Self {
            states: BTreeMap::new(),
            order: VecDeque::new(),
            queued: BTreeSet::new(),
            jobs: BTreeMap::new(),
            retries: Backoff::new(seed),
            reminders: Timers::default(),
            actions: Vec::new(),
            wants_probe: false,
            counts: Counts::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.jobs.len() + self.order.len()
    }

    pub fn add(&mut self, key: Key) {
        if let Some(job) = self.jobs.get_mut(&key) {
            job.again = true;
        } else if self.queued.insert(key.clone()) {
            self.order.push_back(key);
        }
    }

    pub fn workload_changed(&mut self, key: &Key) {
        self.states.entry(key.clone()).and_modify(|(_, state)| state.is_workload_current = false);
    }

    pub fn has_work(&self) -> bool {
        !self.order.is_empty() && self.jobs.len() < AT_ONCE
    }

    pub fn next_due(&self) -> Option<Time> {
        self.retries.next_due().into_iter().chain(self.reminders.next_due()).min()
    }

    pub fn advance(&mut self, facts: impl Fn(&Key) -> Facts, inputs: &Inputs) -> Vec<ApiAction> {
        for key in self.retries.take_due(inputs.now).into_iter().chain(self.reminders.take_due(inputs.now)) {
            self.add(key);
        }
        for _ in 0..PER_STEP {
            let Some(key) = self.has_work().then(|| self.order.pop_front()).flatten() else { break };
            self.queued.remove(&key);
            self.start(&key, &facts(&key), inputs);
        }
        std::mem::take(&mut self.actions)
    }

    fn start(&mut self, key: &Key, facts: &Facts, inputs: &Inputs) {
        let Some(gateway) = inputs.cluster.gateways.get(key) else {
            self.states.remove(key);
            return self.retries.succeeded(key);
        };
        let (known, state) = self.states.entry(key.clone()).or_default();
        let version = (gateway.metadata.uid.clone().unwrap_or_default(), gateway.metadata.generation);
        if known.0 != version.0 {
            *state = WriteState::default();
        }
        if std::mem::replace(known, version) != *known {
            state.failure = None;
            self.retries.succeeded(key);
        }
        let due = state.due(&inputs.plan(key), gateway, facts, !self.retries.is_waiting(key), inputs);
        self.wants_probe |= due.wants_probe;
        if let Some(time) = due.look_again {
            self.reminders.at(key, time);
        }
        let unanswered = due.writes.len() + usize::from(!due.stuck.is_empty());
        let is_well = !matches!(facts.rows, OvnResult::Failed(_) | OvnResult::Unreachable(_) | OvnResult::Stalled);
        let job = Job { unanswered, failed: !is_well, ..Job::default() };
        if unanswered == 0 {
            return self.end(key, &job, inputs.now);
        }
        self.jobs.insert(key.clone(), job);
        let version = gateway.metadata.resource_version.as_deref().unwrap_or_default();
        self.actions.extend(
            due.writes.into_iter().map(|it| ApiAction::Write(key.clone(), it.into_api(key, version, inputs.date))),
        );
        self.actions.extend((!due.stuck.is_empty()).then(|| ApiAction::ListWarnings(key.clone(), due.stuck)));
    }

    pub fn finish_write(&mut self, key: &Key, write: &ApiWrite, result: &WriteResult, inputs: &Inputs) {
        let Some((job, ((uid, _), state))) = self.jobs.get_mut(key).zip(self.states.get_mut(key)) else { return };
        job.again |= state.finish(write, result, inputs);
        job.incomplete |= result.is_err();
        job.failed |= !matches!(result, Ok(_) | Err(WriteError::Outdated));
        let notices = match write.verb {
            _ if write.kind == Gateway::KIND => std::mem::take(&mut state.notices),
            Verb::ForceDelete => {
                let message =
                    format!("replacing pod {}: its node is not Ready, and OVN has lost a chassis", write.key.name);
                vec![Notice::warning("ReplicaReplaced", message)]
            }
            _ => Vec::new(),
        };
        self.actions.extend(
            notices.into_iter().filter(|_| result.is_ok()).map(|it| ApiAction::Event(it.about::<Gateway>(key, uid))),
        );
        self.answered(key, inputs.now);
    }

    /// `warnings` is `None` if they could not be read.
    pub fn finish_warnings(&mut self, key: &Key, warnings: Option<BTreeMap<String, String>>, now: Time) {
        if let Some(((job, (_, state)), warnings)) = self.jobs.get_mut(key).zip(self.states.get_mut(key)).zip(warnings)
        {
            job.again |= std::mem::replace(&mut state.warnings, warnings) != state.warnings;
        }
        self.answered(key, now);
    }

    fn answered(&mut self, key: &Key, now: Time) {
        let Some(mut job) = self.jobs.remove(key) else { return };
        job.unanswered -= 1;
        if job.unanswered > 0 {
            self.jobs.insert(key.clone(), job);
        } else {
            self.end(key, &job, now);
        }
    }

    fn end(&mut self, key: &Key, job: &Job, now: Time) {
        let has_failure = self.states.get(key).is_some_and(|(_, state)| state.failure.is_some());
        // A retry that is scheduled already stands, or every status that fails would put the workload's off further.
        if job.incomplete && !self.retries.is_waiting(key) {
            self.retries.failed(key, now);
        } else if !job.incomplete && !has_failure {
            self.retries.succeeded(key);
        }
        self.counts.reconciled(!job.failed && !has_failure);
        if job.again {
            self.add(key.clone());
        }
    }
}
