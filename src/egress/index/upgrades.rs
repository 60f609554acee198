//! Rolls a change of the chart's `agent` values out to one gateway at a time. Each is first tried as a dry run, and the
//! rollout stops at the first gateway that refuses it or does not recover. The move of a gateway's pods into Postern's
//! namespace takes its turn in the same way.
//!
//! The state is on each Deployment, so a new leader goes on where the old one stopped.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    api::{
        Cluster, Key,
        gateway::status::Approval,
        views::{AgentConfig, Deployment},
    },
    egress::{resolve::ResolvedGateway, spec::Spec},
};

/// `rolling` while a change is on trial. Otherwise `own` for an image from the gateway's spec, or `chart`.
const STATE: &str = "postern.dev/image";
const OWN: &str = "own";
const CHART: &str = "chart";
const ROLLING: &str = "rolling";

/// What a gateway's Deployment is to have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AgentChoice {
    pub config: AgentConfig,
    state: &'static str,
}

impl AgentChoice {
    pub fn label(&self) -> (String, String) {
        (STATE.into(), self.state.into())
    }
}

/// A gateway whose Deployment follows its spec.
#[derive(Clone, Copy)]
pub struct Workloads<'a> {
    pub spec: &'a Spec,
    pub current: Option<&'a Deployment>,
    /// The one that its pods have yet to move from.
    pub previous: Option<&'a Deployment>,
    /// The previous Deployment cannot follow an edit, so an edited gateway does not wait its turn to move.
    is_edited: bool,
}

impl<'a> Workloads<'a> {
    pub fn of(gateway: &'a ResolvedGateway, cluster: &'a Cluster) -> Option<Self> {
        let (spec, _) = gateway.active_spec()?;
        let is_edited = gateway.approval.0 != Approval::Inherited;
        Some(Self {
            spec,
            current: gateway.deployment(cluster),
            previous: gateway.previous_deployment(cluster),
            is_edited,
        })
    }

    /// The previous Deployment, while its pods wait for their turn to move.
    fn unmoved(&self) -> Option<&'a Deployment> {
        self.previous.filter(|_| self.current.is_none() && !self.is_edited)
    }
}

fn state(deployment: &Deployment) -> Option<&str> {
    deployment.metadata.labels.get(STATE)
}

/// The order in which gateways take a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    /// It was trying an earlier change.
    Rolling,
    Well,
    /// It would stop the rollout, whatever the change.
    Unwell,
    Down,
}

/// Only gateways whose Deployment follows their spec count. A paused one would hold up the others for ever.
#[derive(Debug)]
pub struct UpgradeIndex {
    chart: AgentConfig,
    /// Unset for a plan, which makes no dry run and takes each for passed.
    pub makes_dry_runs: bool,
    rolling: BTreeSet<Key>,
    behind: BTreeSet<(Health, Key)>,
    health: BTreeMap<Key, Health>,
    /// Those that work with the chart's present values.
    proven: BTreeSet<Key>,
    was_proven: bool,
    next: Option<Key>,
    /// The result of the dry run for `next`.
    dry_run: Option<Result<(), String>>,
}

impl UpgradeIndex {
    pub fn new(chart: AgentConfig) -> Self {
        Self {
            chart,
            makes_dry_runs: false,
            rolling: BTreeSet::new(),
            behind: BTreeSet::new(),
            health: BTreeMap::new(),
            proven: BTreeSet::new(),
            was_proven: false,
            next: None,
            dry_run: None,
        }
    }

    pub fn wanted(&self, spec: &Spec) -> AgentConfig {
        AgentConfig { image: spec.workload.image.as_ref().unwrap_or(&self.chart.image).clone(), ..self.chart.clone() }
    }

    /// What the Deployment has of the chart's values. An edit of the gateway's own image does not wait its turn.
    fn kept(&self, spec: &Spec, deployment: &Deployment) -> AgentConfig {
        match state(deployment) {
            None => self.wanted(spec),
            Some(state) if state == OWN || spec.workload.image.is_some() => {
                AgentConfig { image: self.wanted(spec).image, ..deployment.agent.clone() }
            }
            Some(_) => deployment.agent.clone(),
        }
    }

    pub fn update(&mut self, key: &Key, active: Option<Workloads>) {
        self.rolling.remove(key);
        self.proven.remove(key);
        self.health.remove(key).map(|health| self.behind.remove(&(health, key.clone())));
        let Some(workloads @ Workloads { spec, current, previous, .. }) = active else { return };
        let Some(deployment) = current.or(workloads.unmoved()) else { return };
        let health = match (current.and_then(state), deployment.rolled_out(), deployment.available()) {
            (Some(ROLLING), ..) => Health::Rolling,
            (_, true, _) => Health::Well,
            (_, false, true) => Health::Unwell,
            (_, false, false) => Health::Down,
        };
        self.rolling.extend((health == Health::Rolling).then(|| key.clone()));
        if current.is_none() || self.kept(spec, deployment) != self.wanted(spec) {
            self.behind.insert((health, key.clone()));
            self.health.insert(key.clone(), health);
        } else if health == Health::Well
            && deployment.available()
            && deployment.agent == self.chart
            && previous.is_none()
        {
            self.proven.insert(key.clone());
        }
    }

    /// Picks the gateway whose turn it is, which it keeps until its Deployment shows that it took the change. Returns
    /// those whose [`choice`](Self::choice) or status may have changed.
    pub fn advance(&mut self) -> Vec<Key> {
        let may_go = |key: &&Key| self.is_waiting(key) && (self.rolling.is_empty() || self.rolling.contains(*key));
        let first = self.behind.first().map(|(_, key)| key);
        let next = self.next.as_ref().filter(may_go).or(first.filter(may_go)).cloned();
        let mut changed = Vec::new();
        if next != self.next {
            self.dry_run = None;
            changed.extend(std::mem::replace(&mut self.next, next).into_iter().chain(self.next.clone()));
        }
        if std::mem::replace(&mut self.was_proven, !self.proven.is_empty()) != self.was_proven {
            changed.extend(self.behind.range((Health::Down, Key::default())..).map(|(_, key)| key.clone()));
        }
        changed
    }

    /// The gateway whose turn it is, until a dry run for it has passed.
    pub fn untried(&self) -> Option<&Key> {
        self.next.as_ref().filter(|_| self.makes_dry_runs && self.dry_run != Some(Ok(())))
    }

    pub fn finish_dry_run(&mut self, key: &Key, result: Result<(), String>) {
        if self.next.as_ref() == Some(key) {
            self.dry_run = Some(result);
        }
    }

    /// Why the API server would refuse this gateway's pods with the change.
    pub fn refusal(&self, key: &Key) -> Option<&String> {
        self.dry_run.as_ref().filter(|_| self.next.as_ref() == Some(key))?.as_ref().err()
    }

    /// Whether a gateway still has older values of the chart's, or has yet to begin its move.
    pub fn is_waiting(&self, key: &Key) -> bool {
        self.health.contains_key(key)
    }

    /// `None` while its pods are to stay with the previous Deployment.
    pub fn choice(&self, key: &Key, Workloads { spec, current, previous, .. }: Workloads) -> Option<AgentChoice> {
        let (wanted, settled) = (self.wanted(spec), if spec.workload.image.is_some() { OWN } else { CHART });
        let is_rolling = current.and_then(state) == Some(ROLLING);
        let (config, is_rolling) = match self.health.get(key) {
            None => (wanted, is_rolling && (previous.is_some() || !current.is_some_and(Deployment::rolled_out))),
            // One with no working pod has nothing to lose, and may be waiting for just this change.
            Some(Health::Down) if self.was_proven => (wanted, false),
            Some(_) if self.next.as_ref() == Some(key) && self.untried().is_none() => (wanted, true),
            Some(_) => (self.kept(spec, current?), is_rolling),
        };
        Some(AgentChoice { config, state: if is_rolling { ROLLING } else { settled } })
    }
}
