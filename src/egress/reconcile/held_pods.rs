//! When to remove each held pod's scheduling gate.
//!
//! ```text
//! Waiting ── its ports are in the gateways' rows ──> Routed ── sb_cfg has reached a later nb_cfg ──> Due ──> Releasing
//! ```
//!
//! `hv_cfg` would stand still on any dead chassis. `sb_cfg` is enough, as the pod's node reads the southbound database in
//! order, and the pod's own binding comes later.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use super::{inputs::Inputs, ovn_queue::OvnQueue, progress::Progress};
use crate::{
    api::{ApiWrite, Key, MultiMap, Notice, WriteResult, gateway::ROUTED, views::Pod},
    egress::{
        admit::pods::title,
        names::RowNames,
        render::{Hold, OvnResult},
    },
    runtime::step::{Access, Backoff, Time, Timers, Write},
};

/// A pod that is held for less is not worth an event.
const FIRST_REPORT: Duration = Duration::from_secs(2);
const LATER_REPORTS: Duration = Duration::from_secs(10);
/// Every chassis answers a raised `nb_cfg` with a write, so the pods of this long share one, and longer with more nodes.
const RAISE_INTERVAL: Duration = Duration::from_millis(100);
const PER_NODE: Duration = Duration::from_millis(1);
/// So that a burst of pods does not queue ahead of the gateways' own writes.
const AT_ONCE: usize = 16;
const UNREACHABLE: &str = "OVN's northbound database is unreachable";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Waiting,
    /// With the value that `sb_cfg` must reach, once that is known.
    Routed(Option<i64>),
    Due,
    Releasing,
}

#[derive(Default)]
struct Held {
    uid: String,
    stage: Stage,
    /// The gateway that it waits for.
    gateway: Option<Key>,
    routed_by: Vec<Key>,
    why: String,
    reported: String,
}

pub struct HeldPods {
    pods: BTreeMap<Key, Held>,
    /// Those that need another look.
    pub changed: BTreeSet<Key>,
    by_gateway: MultiMap<Key, Key>,
    /// Those that are routed. A pod may have left that stage since.
    routed: BTreeMap<Option<i64>, Vec<Key>>,
    due: VecDeque<Key>,
    unanswered: usize,
    next_raise: Time,
    reports: Timers,
    retries: Backoff,
    was_holding: bool,
}

/// Why a pod is not routed, and the gateway on which that depends.
type Wait = (String, Option<Key>);

/// The gateways whose rows have the pod, or `None` if it need not be routed.
type Verdict = Result<Option<Vec<Key>>, Wait>;

fn judge(key: &Key, pod: &Pod, (ovn, access): (&OvnQueue, &Access), inputs: &Inputs) -> Verdict {
    let selecting = match Hold::of(key, pod, inputs.index, inputs.cluster, inputs.northbound) {
        Hold::Needless => return Ok(None),
        Hold::NoPort if matches!(access, Access::Unreachable(_)) => return Err((UNREACHABLE.into(), None)),
        Hold::NoPort => return Err((Hold::NO_PORT.into(), None)),
        Hold::Blocked(why, gateway) => return Err((why, gateway)),
        Hold::Rows(selecting) => selecting,
    };
    for (gateway, ports) in &selecting {
        let group = RowNames::of(gateway).pods();
        let why = match ovn.result(gateway, access) {
            OvnResult::Unreachable(_) => UNREACHABLE,
            OvnResult::Failed(_) => "its rows cannot be written to OVN",
            result if result.is_committed() && ports.iter().all(|it| inputs.northbound.is_member(&group, it)) => {
                continue;
            }
            _ => "its rows in OVN do not have the pod yet",
        };
        return Err((format!("{} selects it, and {why}", title(gateway, &key.namespace)), Some(gateway.clone())));
    }
    Ok(Some(selecting.into_iter().map(|(gateway, _)| gateway).collect()))
}

impl HeldPods {
    pub fn new(seed: u64) -> Self {
        Self {
            pods: BTreeMap::new(),
            changed: BTreeSet::new(),
            by_gateway: MultiMap::default(),
            routed: BTreeMap::new(),
            due: VecDeque::new(),
            unanswered: 0,
            next_raise: Time::default(),
            reports: Timers::default(),
            retries: Backoff::new(seed),
            was_holding: true,
        }
    }

    pub fn len(&self) -> usize {
        self.pods.len()
    }

    pub fn gateway_changed(&mut self, gateway: &Key) {
        self.changed.extend(self.by_gateway.get(gateway).cloned());
    }

    /// Unless `is_holding`, every pod is let go.
    pub fn advance<Request>(
        &mut self,
        is_holding: bool,
        (ovn, access): (&OvnQueue, &Access),
        inputs: &Inputs,
    ) -> Vec<Write<Request>> {
        let progress = &ovn.progress;
        // A restored database has lower counters.
        let went_back = self.highest_wanted().is_some_and(|wanted| wanted > progress.requested() + 1);
        if std::mem::replace(&mut self.was_holding, is_holding) != is_holding || went_back {
            for key in std::mem::take(&mut self.routed).into_values().flatten() {
                self.pods.entry(key).and_modify(|held| held.stage = Stage::Waiting);
            }
            self.changed.extend(self.pods.keys().cloned());
        }
        let reached = self.routed.extract_if(Some(i64::MIN)..=Some(progress.southbound()), |_, _| true);
        self.changed.extend(reached.flat_map(|(_, pods)| pods));
        let reports = self.reports.take_due(inputs.now);
        self.changed.extend(self.retries.take_due(inputs.now).into_iter().chain(reports.iter().cloned()));
        for key in std::mem::take(&mut self.changed) {
            let verdict = |pod: &Pod| if is_holding { judge(&key, pod, (ovn, access), inputs) } else { Ok(None) };
            self.review(&key, verdict, progress.southbound(), inputs);
        }

        let mut writes = Vec::new();
        for key in reports {
            let Some(held) = self.pods.get_mut(&key) else { continue };
            self.reports.at(&key, inputs.now + LATER_REPORTS);
            if held.reported != held.why {
                held.reported.clone_from(&held.why);
                let notice = Notice::warning("HeldUntilRouted", format!("the pod is held, because {}", held.why));
                writes.push(Write::Event(notice.about::<Pod>(&key, &held.uid)));
            }
        }
        while let Some(key) = (self.unanswered < AT_ONCE).then(|| self.due.pop_front()).flatten() {
            if let Some(held) = self.pods.get_mut(&key).filter(|held| held.stage == Stage::Due) {
                (held.stage, self.unanswered) = (Stage::Releasing, self.unanswered + 1);
                writes.push(Write::Api(key.clone(), ApiWrite::ungate::<Pod>(&key, &held.uid, ROUTED)));
            }
        }
        writes
    }

    fn review(&mut self, key: &Key, verdict: impl Fn(&Pod) -> Verdict, southbound: i64, inputs: &Inputs) {
        let mut known = self.pods.remove(key);
        if let Some(gateway) = known.as_mut().and_then(|held| held.gateway.take()) {
            self.by_gateway.set(gateway, key.clone(), false);
        }
        let pod = inputs.cluster.pods.get(key).and_then(|pod| Some((pod, &pod.held()?.uid)));
        let known = known.filter(|held| pod.is_some_and(|(_, uid)| *uid == held.uid));
        if known.is_none() {
            self.reports.cancel(key);
            self.retries.succeeded(key);
        }
        let Some((pod, uid)) = pod else { return };
        let mut held = known.unwrap_or_else(|| {
            self.reports.at(key, inputs.now + FIRST_REPORT);
            Held { uid: uid.clone(), ..Held::default() }
        });
        if held.stage != Stage::Releasing && !self.retries.is_waiting(key) {
            held.stage = match (verdict(pod), held.stage) {
                (Err((why, gateway)), _) => {
                    if let Some(gateway) = &gateway {
                        self.by_gateway.set(gateway.clone(), key.clone(), true);
                    }
                    (held.why, held.gateway) = (why, gateway);
                    Stage::Waiting
                }
                (Ok(Some(gateways)), stage) if stage == Stage::Waiting || gateways != held.routed_by => {
                    held.routed_by = gateways;
                    held.why = "OVN has not applied its rows yet; check ovn-northd and the northbound database".into();
                    self.routed.entry(None).or_default().push(key.clone());
                    Stage::Routed(None)
                }
                (Ok(Some(_)), Stage::Routed(wanted)) if wanted.is_none_or(|it| it > southbound) => held.stage,
                (Ok(_), stage) => {
                    held.why.clone_from(&held.reported);
                    self.due.extend((stage != Stage::Due).then(|| key.clone()));
                    Stage::Due
                }
            };
        }
        self.pods.insert(key.clone(), held);
    }

    pub fn finish(&mut self, write: &ApiWrite, result: &WriteResult, now: Time) {
        self.unanswered -= 1;
        let held = self.pods.get_mut(&write.key).filter(|held| write.body["metadata"]["uid"] == *held.uid);
        if let Some((held, cause)) = held.zip(result.as_ref().err()) {
            (held.stage, held.why) = (Stage::Waiting, format!("its scheduling gate cannot be removed: {cause}"));
            self.retries.failed(&write.key, now);
        }
    }

    fn highest_wanted(&self) -> Option<i64> {
        *self.routed.last_key_value()?.0
    }

    /// When `nb_cfg` should next be raised. A transaction that was to raise it may have failed.
    pub fn raise_due(&self, progress: &Progress) -> Option<Time> {
        let is_wanted = self.routed.contains_key(&None) || self.highest_wanted() > Some(progress.requested());
        is_wanted.then_some(self.next_raise)
    }

    /// Call when a transaction can be sent. Returns whether that must raise `nb_cfg`.
    pub fn take_raise(&mut self, progress: &Progress, inputs: &Inputs) -> bool {
        if self.raise_due(progress).is_none_or(|due| due > inputs.now) {
            return false;
        }
        let (wanted, nodes) =
            (Some(progress.requested() + 1), inputs.cluster.nodes.len().try_into().unwrap_or(u32::MAX));
        for key in self.routed.remove(&None).unwrap_or_default() {
            if let Some(held) = self.pods.get_mut(&key).filter(|held| held.stage == Stage::Routed(None)) {
                held.stage = Stage::Routed(wanted);
                self.routed.entry(wanted).or_default().push(key);
            }
        }
        self.next_raise = inputs.now + RAISE_INTERVAL + PER_NODE * nodes;
        true
    }

    pub fn next_due(&self, now: Time) -> Option<Time> {
        [(!self.changed.is_empty()).then_some(now), self.reports.next_due(), self.retries.next_due()]
            .into_iter()
            .flatten()
            .min()
    }
}
