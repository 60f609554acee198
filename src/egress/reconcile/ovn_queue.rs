//! Which gateways' rows go into which transaction, and when they are tried again.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    coupling::Cause,
    groups::{OverlapGroups, PendingChange},
    held_up::joining_members,
    inputs::Inputs,
    progress::Progress,
};
use crate::{
    api::Key,
    egress::render::{OvnResult, Plan, Routing},
    ovn::{Error, Members, Obstacle, Rows, Transaction},
    runtime::step::{Access, Backoff, Time},
};

/// Every chassis answers a raised `nb_cfg` with a write, so a probe or a change of members raises it at most this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(2200);
/// So many members of port groups cost ovsdb-server about as much as the other rows of a gateway.
const PORTS_PER_GATEWAY: usize = 100;

/// Whether it came with many others, and a serial number. So a single change does not wait behind a flood.
type Place = (bool, u64);

/// What is remembered of a gateway's rows.
#[derive(Default)]
struct RowState {
    /// What the last rendering was made from.
    routing: Option<Routing>,
    /// The value of `nb_cfg` that covers them.
    sequence: Option<i64>,
    /// Why they could not be written.
    failure: Option<String>,
    /// After a failed transaction its group is tried by itself, so that it holds up no other.
    is_suspect: bool,
}

enum Wanted {
    Rows(Rows),
    Members(Members),
    /// The rows stay as they are.
    Kept,
}

/// Gateways that are written and retried together.
type OverlapGroup = Vec<Key>;

pub struct OvnQueue {
    /// Gateways in one transaction, unless a group has more. One with many pods counts as several.
    batch: usize,
    pending: BTreeMap<Key, PendingChange>,
    /// The pending gateways that do not wait for a retry, in both directions.
    order: BTreeMap<Place, Key>,
    places: BTreeMap<Key, Place>,
    serial: u64,
    /// The gateways of the transaction under way, each with whether more than its members may change.
    committing: BTreeMap<Key, bool>,
    groups_committing: usize,
    states: BTreeMap<Key, RowState>,
    retries: Backoff,
    pub progress: Progress,
    /// Those that wait for the nodes, by the value of `nb_cfg`.
    unapplied: BTreeSet<(i64, Key)>,
    progress_requested: Option<Time>,
    /// When to raise `nb_cfg` for changes that went without, so that it shows whether they are applied.
    progress_due: Option<Time>,
    /// The gateways whose [`result`](Self::result) may have changed.
    pub decided: BTreeSet<Key>,
}

impl OvnQueue {
    pub fn new(batch: usize, seed: u64) -> Self {
        Self {
            batch,
            pending: BTreeMap::new(),
            order: BTreeMap::new(),
            places: BTreeMap::new(),
            serial: 0,
            committing: BTreeMap::new(),
            groups_committing: 0,
            states: BTreeMap::new(),
            retries: Backoff::new(seed),
            progress: Progress::default(),
            unapplied: BTreeSet::new(),
            progress_requested: None,
            progress_due: None,
            decided: BTreeSet::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.pending.len() + self.committing.len()
    }

    /// Takes the gateways that a step's changes affect.
    pub fn add(&mut self, causes: Vec<(Key, Cause)>, inputs: &Inputs) {
        let is_flood = causes.len() > self.batch;
        for (key, mut cause) in causes {
            let written = self.states.get(&key).and_then(|state| state.routing.as_ref());
            cause.next_hops = !cause.rows && written != Some(&inputs.plan(&key).routing());
            if cause.needs_rendering() || !cause.ports.is_empty() {
                self.enqueue(&key, cause, Some(is_flood));
            }
            // Its other writes need not wait, as a new pod's settings must not.
            self.decided.insert(key);
        }
    }

    /// With no `is_flood`, it waits for its retry.
    fn enqueue(&mut self, key: &Key, cause: Cause, is_flood: Option<bool>) {
        self.pending.entry(key.clone()).or_default().add(cause);
        if let Some(is_flood) =
            is_flood.filter(|is_flood| self.places.get(key).is_none_or(|(was, _)| *was && !is_flood))
        {
            self.serial += 1;
            self.places.insert(key.clone(), (is_flood, self.serial)).map(|old| self.order.remove(&old));
            self.order.insert((is_flood, self.serial), key.clone());
        }
    }

    /// Follows the counters and the clock. Returns whether the result of every gateway may have changed.
    pub fn follow(&mut self, inputs: &Inputs) -> bool {
        let was_stalled = self.progress.is_stalled();
        if self.progress.update(inputs.northbound.sequence(), inputs.now) {
            self.states.values_mut().for_each(|state| state.sequence = None);
            self.unapplied.clear();
        }
        while self.unapplied.first().is_some_and(|(sequence, _)| *sequence <= self.progress.applied()) {
            self.decided.extend(self.unapplied.pop_first().map(|(_, key)| key));
        }
        for key in self.retries.take_due(inputs.now) {
            self.enqueue(&key, Cause { rows: true, ..Cause::default() }, Some(true));
        }
        was_stalled != self.progress.is_stalled()
    }

    pub fn result(&self, key: &Key, access: &Access) -> OvnResult {
        let state = self.states.get(key);
        let is_outdated = self.committing.get(key) == Some(&true)
            || self.pending.get(key).is_some_and(|it| it.cause().needs_rendering());
        match (access, state.and_then(|state| state.failure.as_ref()), state.and_then(|state| state.sequence)) {
            (Access::Unreachable(cause), ..) => OvnResult::Unreachable(cause.clone()),
            (Access::Ready, Some(cause), _) => OvnResult::Failed(cause.clone()),
            (Access::Connecting, ..) | (.., None) => OvnResult::Pending,
            _ if is_outdated => OvnResult::Pending,
            _ if self.progress.is_stalled() => OvnResult::Stalled,
            (.., Some(sequence)) if sequence <= self.progress.applied() => OvnResult::Applied,
            _ => OvnResult::Committed,
        }
    }

    pub fn has_work(&self, now: Time) -> bool {
        !self.order.is_empty() || self.progress_due.is_some_and(|due| due <= now)
    }

    pub fn next_due(&self, now: Time) -> Option<Time> {
        self.retries
            .next_due()
            .into_iter()
            .chain(self.progress.next_due())
            .chain(self.progress_due.filter(|due| *due > now))
            .min()
    }

    /// The next batch. With `probe`, `nb_cfg` is raised even if nothing differs, to learn whether every chassis lives.
    /// With `for_pods` it is raised at once.
    pub fn next_transaction(&mut self, probe: bool, for_pods: bool, inputs: &Inputs) -> Option<Transaction> {
        let groups = self.take_groups(inputs);
        let mut groups: Vec<Vec<(Plan, Wanted)>> =
            groups.iter().map(|group| group.iter().map(|key| self.render(key, inputs)).collect()).collect();
        let mut joining = Vec::new();
        let (mut transaction, differing) = loop {
            match converge(&groups, inputs) {
                Ok(done) => break done,
                Err(failure) => {
                    let (at, culprit, obstacle) = *failure;
                    let held_up = groups.remove(at);
                    let keys: Vec<&Key> = held_up.iter().map(|(plan, _)| &plan.key).collect();
                    for (plan, _) in &held_up {
                        let cause = if plan.key == culprit { obstacle.to_string() } else { HELD_UP.into() };
                        self.fail(&plan.key, Some(cause), inputs.now);
                        joining.push((plan.owner(), joining_members(plan, &keys, inputs)));
                    }
                }
            }
        };
        // Their result needs no record, as these gateways are retried anyway.
        for (owner, members) in joining {
            transaction.converge_members(inputs.northbound, &owner, &members);
        }
        self.groups_committing = 0;
        for group in groups {
            // One with nothing to write is right as it is, whatever becomes of the rest.
            let (changed, unchanged): (Vec<_>, Vec<_>) =
                group.into_iter().partition(|(plan, _)| differing.contains(&plan.key));
            self.groups_committing += usize::from(!changed.is_empty());
            self.committing
                .extend(changed.into_iter().map(|(plan, wanted)| (plan.key, !matches!(wanted, Wanted::Members(_)))));
            for (plan, _) in unchanged {
                self.succeed(&plan.key, false, inputs);
            }
        }
        let is_due = self.progress_requested.is_none_or(|last| inputs.now >= last + PROGRESS_INTERVAL);
        if for_pods
            || self.committing.values().any(|is_structural| *is_structural)
            || is_due && (probe || self.progress_due.is_some() || !transaction.is_empty())
        {
            transaction.request_progress(inputs.northbound);
            (self.progress_requested, self.progress_due) = (Some(inputs.now), None);
        } else if !transaction.is_empty() {
            self.progress_due = self.progress_requested.map(|last| last + PROGRESS_INTERVAL);
        }
        (!transaction.is_empty()).then_some(transaction)
    }

    /// Whole groups from the front of the queue, up to the size of a batch.
    fn take_groups(&self, inputs: &Inputs) -> Vec<OverlapGroup> {
        let is_suspect = |key: &&Key| self.states.get(key).is_some_and(|state| state.is_suspect);
        let weight = |key: &&Key| {
            let cause = self.pending[*key].cause();
            let ports = if cause.needs_rendering() { inputs.index.selected.of(key).count() } else { cause.ports.len() };
            1 + ports / PORTS_PER_GATEWAY
        };
        let mut overlap_groups = OverlapGroups::new(&self.pending, inputs);
        let (mut groups, mut taken, mut load) = (Vec::new(), BTreeSet::new(), 0);
        for key in self.order.values() {
            if taken.contains(key) {
                continue;
            }
            let group = overlap_groups.of(key);
            let goes_alone = group.iter().any(is_suspect);
            load += group.iter().map(weight).sum::<usize>();
            if !groups.is_empty() && (goes_alone || load > self.batch) {
                break;
            }
            taken.extend(group.iter().copied());
            groups.push(group.iter().copied().cloned().collect());
            if goes_alone {
                break;
            }
        }
        groups
    }

    /// Takes a gateway out of the queue.
    fn render(&mut self, key: &Key, inputs: &Inputs) -> (Plan, Wanted) {
        let change = self.pending.remove(key).unwrap_or_default();
        self.places.remove(key).map(|place| self.order.remove(&place));
        let cause = change.cause();
        let (plan, state) = (inputs.plan(key), self.states.entry(key.clone()).or_default());
        let routing = Some(plan.routing());
        let wanted = if cause.needs_rendering() || state.routing != routing {
            plan.rows(inputs.index, inputs.northbound).map_or(Wanted::Kept, Wanted::Rows)
        } else {
            Wanted::Members(plan.members(&cause.ports, inputs.index))
        };
        state.routing = routing;
        (plan, wanted)
    }

    /// Takes the result of the transaction under way. The cache already shows it.
    pub fn finish(&mut self, result: &Result<(), Error>, inputs: &Inputs) {
        for (key, is_structural) in std::mem::take(&mut self.committing) {
            let Err(error) = result else {
                self.succeed(&key, is_structural, inputs);
                continue;
            };
            // With the link or the lock lost, the status tells of that if it lasts.
            if matches!(error, Error::Down(_) | Error::Interrupted | Error::NotLockOwner) {
                self.fail(&key, None, inputs.now);
                continue;
            }
            let was_suspect = std::mem::replace(&mut self.states.entry(key.clone()).or_default().is_suspect, true);
            if !was_suspect && (error.is_conflict() || self.groups_committing > 1) {
                // The change that failed a guard is in the cache already, and a refusal may be another group's.
                self.enqueue(&key, Cause { rows: true, ..Cause::default() }, Some(false));
            } else {
                let is_lasting = !error.is_conflict() || self.retries.is_persistent(&key);
                self.fail(&key, is_lasting.then(|| error.to_string()), inputs.now);
            }
        }
    }

    /// `has_changed` if the nodes have yet to get more than a change of members.
    fn succeed(&mut self, key: &Key, has_changed: bool, inputs: &Inputs) {
        self.retries.succeeded(key);
        self.decided.insert(key.clone());
        if !inputs.index.gateways.contains_key(key) {
            self.states.remove(key);
            return;
        }
        let state = self.states.entry(key.clone()).or_default();
        let sequence = state.sequence.filter(|_| !has_changed).unwrap_or(self.progress.requested());
        (state.sequence, state.failure, state.is_suspect) = (Some(sequence), None, false);
        self.unapplied.extend((sequence > self.progress.applied()).then(|| (sequence, key.clone())));
    }

    fn fail(&mut self, key: &Key, cause: Option<String>, now: Time) {
        let state = self.states.entry(key.clone()).or_default();
        // A transaction whose reply was lost may have committed, so the old number no longer covers the rows.
        state.sequence = None;
        if let Some(cause) = cause {
            tracing::warn!(gateway = %key, cause, "cannot write to OVN");
            state.failure = Some(cause);
            self.decided.insert(key.clone());
        }
        self.enqueue(key, Cause { rows: true, ..Cause::default() }, None);
        self.retries.failed(key, now);
    }
}

const HELD_UP: &str = "its rows must change together with those of an overlapping gateway, which cannot be written";

/// The place of the first group that cannot be written, the gateway to blame, and why.
type Blocked = (usize, Key, Obstacle);

/// The transaction, and the gateways that differ.
fn converge(groups: &[Vec<(Plan, Wanted)>], inputs: &Inputs) -> Result<(Transaction, BTreeSet<Key>), Box<Blocked>> {
    let (mut transaction, mut differing) = (Transaction::default(), BTreeSet::new());
    for (at, group) in groups.iter().enumerate() {
        for (plan, wanted) in group {
            let (before, owner) = (transaction.describe().len(), plan.owner());
            match wanted {
                Wanted::Rows(rows) => {
                    transaction.converge(inputs.northbound, &owner, rows).map_err(|it| (at, plan.key.clone(), it))?;
                }
                Wanted::Members(members) => transaction.converge_members(inputs.northbound, &owner, members),
                Wanted::Kept => transaction.prune(inputs.northbound, &owner),
            }
            differing.extend((transaction.describe().len() > before).then_some(owner.key));
        }
    }
    Ok((transaction, differing))
}
