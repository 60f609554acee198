//! The writes to the API server that a gateway needs. None, when all is as it should be.

use std::{collections::BTreeMap, fmt};

use serde_json::Value;

use super::{
    Plan, Planner, Problem, Replica, Stance, crews, drift, entry::Entry, image, route::Route, status::Report,
    workload::Blueprint,
};
use crate::{
    agent::settings::{self, Settings},
    api::{
        Cluster, Key, Kind, Meta, View,
        gateway::{FINALIZER, status::Status},
        views::{Budget, Deployment},
    },
    runtime::events::Notice,
};

/// What became of a plan's rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Commit {
    Done,
    /// OVN was reached, and the rows could not be written.
    Failed(String),
    /// OVN has been out of reach for a while.
    Unreachable(String),
    /// Too early to say.
    #[default]
    Unknown,
}

/// What only doing the work can tell.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub commit: Commit,
    /// Why the last chores failed.
    pub failure: Option<Problem>,
    /// The latest warning event of pods that are slow to start, by their UID.
    pub warnings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Chore {
    /// Replace the gateway's finalizers.
    Finalizers(Vec<String>),
    /// Server-side apply. Unless the object is `known` to be ours, first make sure that it is nobody else's.
    Apply {
        kind: Kind,
        object: Value,
        known: bool,
    },
    Settings {
        pod: String,
        uid: String,
        settings: String,
    },
    Gate {
        pod: String,
        uid: String,
        serving: bool,
    },
    /// Touch a pod that has no address yet, so that kube-ovn tries again at once.
    Retry {
        pod: String,
        uid: String,
    },
    /// `minor` if only the count of selected pods changed.
    Status {
        status: Box<Status>,
        notices: Vec<Notice>,
        minor: bool,
    },
}

impl fmt::Display for Chore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finalizers(finalizers) => write!(f, "set the finalizers to {finalizers:?}"),
            Self::Apply { kind, object, known } => {
                let name = object["metadata"]["name"].as_str().unwrap_or_default();
                write!(f, "{} {} {name}", if *known { "update" } else { "create" }, kind.name)
            }
            Self::Settings { pod, .. } => write!(f, "update the settings of pod {pod}"),
            Self::Gate { pod, serving, .. } => write!(f, "set the readiness gate of pod {pod} to {serving}"),
            Self::Retry { pod, .. } => write!(f, "ask kube-ovn again for the addresses of pod {pod}"),
            Self::Status { .. } => f.write_str("update the status"),
        }
    }
}

impl Planner {
    /// `now` is the time for conditions that change.
    pub fn chores(&self, plan: &Plan, cluster: &Cluster, observed: &Observed, now: &str) -> Vec<Chore> {
        let key = &plan.key;
        let mut chores = Vec::new();
        let (Some(gateway), Some(entry)) = (cluster.gateways.get(key), self.entries.get(key)) else { return chores };
        let mut finalizers = gateway.metadata.finalizers.clone().unwrap_or_default();
        let held = finalizers.iter().any(|finalizer| finalizer == FINALIZER);
        let committed = observed.commit == Commit::Done;
        match plan.stance {
            Stance::Frozen => return chores,
            Stance::Leaving if !held => return chores,
            Stance::Leaving if committed => {
                finalizers.retain(|finalizer| finalizer != FINALIZER);
                return vec![Chore::Finalizers(finalizers)];
            }
            Stance::Live if !held => {
                finalizers.push(FINALIZER.into());
                chores.push(Chore::Finalizers(finalizers));
            }
            Stance::Live | Stance::Leaving => {}
        }

        let deployment = crews::deployment(key, entry, cluster);
        let mut current = false;
        if let Some((wanted, wanted_budget)) = self.workload(key, cluster) {
            let budget = cluster.budgets.get(&Key::new(&key.namespace, &entry.workload));
            let budget = budget.filter(|budget| budget.metadata.controller() == Some(&entry.version.uid));
            let stale = apply::<Deployment>(wanted, deployment.map(|d| (&d.metadata, d.spec.to_value())));
            current = stale.is_none();
            chores.extend(stale);
            chores.extend(apply::<Budget>(wanted_budget, budget.map(|b| (&b.metadata, b.spec.to_value()))));
        }
        for replica in plan.replicas.iter().filter(|replica| !replica.pod.terminating) {
            let (pod, uid) = (replica.key.name.clone(), replica.pod.uid.clone());
            let has_peer = plan.replicas.iter().any(|other| other.key != replica.key && !other.hops.is_empty());
            if let Some(settings) = new_settings(entry, replica, has_peer, committed) {
                chores.push(Chore::Settings { pod: pod.clone(), uid: uid.clone(), settings });
            }
            // The gate makes a rollout, and a node drain, wait until OVN really uses the new pod.
            if committed && plan.rows.is_some() && replica.serving() != replica.pod.serving {
                chores.push(Chore::Gate { pod, uid, serving: replica.serving() });
            }
        }
        if observed.commit != Commit::Unknown {
            let report = Report { planner: self, gateway, entry, plan, deployment, current, observed };
            chores.extend(report.chore(now));
        }
        chores
    }

    /// The Deployment and the budget of a gateway whose spec can be followed.
    pub fn workload(&self, key: &Key, cluster: &Cluster) -> Option<(Value, Value)> {
        let (entry, agent) = (self.entries.get(key)?, &self.config.agent);
        let (spec, site) = entry.steers()?;
        let deployment = crews::deployment(key, entry, cluster);
        let has_turn = self.turn.as_ref() == Some(key);
        let image = image::choose(spec.workload.image.as_deref(), deployment, &agent.image, has_turn);
        let blueprint =
            Blueprint { gateway: key, uid: &entry.version.uid, name: &entry.workload, spec, site, agent, image };
        Some((blueprint.deployment(), blueprint.budget()))
    }
}

fn apply<T: View>(object: Value, present: Option<(&Meta, Value)>) -> Option<Chore> {
    let known = present.is_some();
    let applied = present.is_some_and(|(metadata, spec)| drift::is_applied(&object, metadata, &spec));
    (!applied).then_some(Chore::Apply { kind: T::KIND, object, known })
}

/// The agent's settings, if they differ from those that the pod has.
fn new_settings(entry: &Entry, replica: &Replica, has_peer: bool, committed: bool) -> Option<String> {
    let Route { untranslated, bfd, .. } = entry.route.as_ref().ok().filter(|_| !replica.paths.is_empty())?;
    let told = serde_json::from_str::<Settings>(&replica.pod.settings).ok();
    let departed = entry.departures.merged_with(told.as_ref().map_or(&[], |told| &told.departed));
    // Without a spec to follow, agents keep what they have.
    let Some(spec) = &entry.spec else {
        let told = told.filter(|told| told.departed != departed)?;
        return serde_json::to_string(&Settings { departed, ..told }).ok();
    };
    let mut bfd = bfd.as_ref().map(|sessions| settings::Bfd {
        peers: sessions.peers.clone(),
        min_rx: sessions.timers.min_rx,
        min_tx: sessions.timers.min_tx,
        multiplier: sessions.timers.multiplier,
    });
    // An agent that fell silent while OVN still gates it would be cut off.
    if !committed && let Some(speaking) = told.as_ref().and_then(|told| told.bfd.clone()) {
        bfd = Some(speaking);
    }
    let wanted = Settings {
        families: replica.paths.clone(),
        untranslated: untranslated.networks().to_vec(),
        bfd,
        departed,
        alone: spec.replicas == 1 && !has_peer,
    };
    (told.as_ref() != Some(&wanted)).then(|| serde_json::to_string(&wanted).ok()).flatten()
}
