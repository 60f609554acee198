//! What to do about one Network. No I/O.

use std::fmt;

use serde_json::json;

use super::{admit, spec};
use crate::{
    api::{
        ApiWrite, Cluster, Key, Notice, Subject,
        views::{
            Network,
            ovn4nfv::{CREATE_FAILED, CREATED, DELETE_FAILED, FINALIZER, FORCE_DELETE},
        },
    },
    ovn::{Intent, NetworkCache, Owner, Segment},
    runtime::step::{Goal, Plan},
};

pub const SWEEP: &str = "kube-ovn uses this database, and deletes switches, routers and ports that it did not make; set \
                         modules.networks.northbound to a database of their own, or run kube-ovn-controller with \
                         --enable-external-vpc=true";

#[derive(Debug)]
pub enum Step {
    Api(ApiWrite),
    /// One transaction. `changes` is what it held when it was planned.
    Rows {
        owner: Owner,
        intent: Intent,
        changes: Vec<String>,
    },
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Api(write) => write.fmt(f),
            Self::Rows { owner, changes, .. } => f.write_str(&summary(owner, changes)),
        }
    }
}

/// A transaction's lines as one, without their owner.
pub(super) fn summary(owner: &Owner, changes: &[String]) -> String {
    changes.join("; ").replace(&format!("{}: ", owner.key), "")
}

/// What is known of OVN.
#[derive(Clone, Copy)]
pub enum Backend<'a> {
    /// `refusal` is why the database refused this Network's last transaction.
    Up {
        cache: &'a NetworkCache,
        refusal: Option<&'a str>,
        /// Whether kube-ovn would delete the rows.
        is_swept: bool,
    },
    /// It has been away too briefly to be worth a report.
    Connecting,
    Down(&'a str),
}

pub fn plan(key: &Key, cluster: &Cluster, router: &str, backend: Backend) -> Plan<Step> {
    if cluster.networks.undecodable.contains_key(key) {
        return Plan::default();
    }
    let Some(network) = cluster.networks.get(key) else { return leftovers(key, backend) };
    let mut draft = Draft { network, plan: Plan::default() };
    if network.is_deleted() {
        draft.remove(cluster, backend);
    } else {
        draft.keep(cluster, router, backend);
    }
    let goal = Goal::new(&(&network.metadata.uid, &network.spec, network.is_deleted(), &draft.plan.events));
    Plan { goal: Some((goal, Subject::of::<Network>(key, &network.metadata.uid))), ..draft.plan }
}

/// The rows that a Network asks for, each as a title and lines, for where OVN cannot be asked.
pub fn outline(network: &Network, router: &str) -> Vec<(String, Vec<String>)> {
    spec::read(network).0.iter().flat_map(|segment| segment.outline(router)).collect()
}

/// Rows whose Network went without its finalizer go too, once no port is attached.
fn leftovers(key: &Key, backend: Backend) -> Plan<Step> {
    let (Backend::Up { cache, .. }, mut plan) = (backend, Plan::default()) else { return Plan::default() };
    let owner = Owner { key: key.clone(), uid: String::new() };
    match rows(cache, owner, Intent::Remove { unmarked: Vec::new(), force: false }) {
        Ok(step) => plan.steps.extend(step),
        Err(cause) => plan.events.push(Notice::warning("RowsLeftBehind", cause).about::<Network>(key, "")),
    }
    plan
}

fn rows(cache: &NetworkCache, owner: Owner, intent: Intent) -> Result<Option<Step>, String> {
    let changes = cache.converge(&owner, &intent).map_err(|obstacle| obstacle.to_string())?.describe().to_vec();
    Ok((!changes.is_empty()).then_some(Step::Rows { owner, intent, changes }))
}

/// The segments of a Network that passes admission, which fails open. Of two that clash the older goes first; but one
/// that has its rows keeps them, and OVN's own rows then decide.
fn admitted(network: &Network, cluster: &Cluster, established: bool) -> Result<Vec<Segment>, String> {
    let (segments, mut findings) = spec::read(network);
    if !established {
        let rank = |network: &Network| (network.metadata.creation_timestamp.clone(), network.key());
        admit::neighbours(network, &segments, cluster, |other| rank(other) < rank(network), &mut findings);
    }
    let errors: Vec<_> = findings.errors().map(ToString::to_string).collect();
    if errors.is_empty() { Ok(segments) } else { Err(errors.join("; ")) }
}

/// What ovn4nfv would have made for a Network that was never adopted, unless someone else has a claim to the name.
fn inherited(network: &Network, cluster: &Cluster) -> Vec<Segment> {
    let (segments, mut findings) = spec::read(network);
    admit::neighbours(network, &segments, cluster, |other| !other.is_deleted(), &mut findings);
    let is_disputed = findings.errors().any(|error| ["metadata.name", "spec.cniType"].contains(&error.field.as_str()));
    if is_disputed { Vec::new() } else { segments }
}

struct Draft<'a> {
    network: &'a Network,
    plan: Plan<Step>,
}

impl Draft<'_> {
    fn keep(&mut self, cluster: &Cluster, router: &str, backend: Backend) {
        let (cache, refusal) = match backend {
            Backend::Up { is_swept: true, .. } => return self.fail("SweptByKubeOvn", SWEEP),
            Backend::Up { cache, refusal, .. } => (cache, refusal),
            Backend::Connecting => return,
            // Its rows go on working.
            Backend::Down(cause) if self.network.status.state == CREATED => return self.warn("OvnUnreachable", cause),
            Backend::Down(cause) => return self.fail("OvnUnreachable", cause),
        };
        let owner = admit::owner(self.network);
        let segments = match admitted(self.network, cluster, cache.has_switch(&owner.key)) {
            Ok(segments) => segments,
            Err(cause) => return self.fail("Invalid", &cause),
        };
        for unsupported in spec::unsupported(&self.network.spec).iter() {
            self.warn("FieldIgnored", &unsupported.to_string());
        }
        match rows(cache, owner, Intent::Keep { router: router.into(), segments }) {
            Err(cause) => self.fail("Blocked", &cause),
            Ok(step) => {
                self.finalizer(true);
                match (&step, refusal) {
                    (None, _) => self.state(CREATED),
                    (Some(_), Some(cause)) => self.fail("OvnRefused", cause),
                    (Some(_), None) => {}
                }
                self.plan.steps.extend(step);
            }
        }
    }

    fn remove(&mut self, cluster: &Cluster, backend: Backend) {
        let force = self.network.is_forced();
        let is_held = self.network.metadata.finalizers.iter().any(|name| name == FINALIZER);
        let (reason, cause, retry) = match backend {
            Backend::Connecting => return,
            Backend::Down(cause) => ("OvnUnreachable", cause.to_owned(), None),
            Backend::Up { cache, refusal, .. } => {
                let unmarked = if is_held { inherited(self.network, cluster) } else { Vec::new() };
                match (rows(cache, admit::owner(self.network), Intent::Remove { unmarked, force }), refusal) {
                    (Err(cause), _) => ("Blocked", cause, None),
                    (Ok(Some(step)), Some(cause)) => ("OvnRefused", cause.to_owned(), Some(step)),
                    (Ok(step), _) => {
                        self.plan.steps.extend(step);
                        return self.finalizer(false);
                    }
                }
            }
        };
        if force {
            self.finalizer(false);
        } else if is_held {
            self.fail(reason, &format!("{cause} (to delete it regardless, annotate it with {FORCE_DELETE}=true)"));
        }
        self.plan.steps.extend(retry);
    }

    fn finalizer(&mut self, wanted: bool) {
        let (key, metadata) = (self.network.key(), &self.network.metadata);
        let write =
            ApiWrite::finalizer::<Network>(&key, &metadata.resource_version, &metadata.finalizers, FINALIZER, wanted);
        self.plan.steps.extend(write.map(Step::Api));
    }

    /// After another write the object's version is unknown, so the state then waits for the next plan.
    fn state(&mut self, state: &str) {
        if self.network.status.state != state && self.plan.steps.is_empty() {
            let version = &self.network.metadata.resource_version;
            let write = ApiWrite::status::<Network>(&self.network.key(), version, &json!({"state": state}));
            self.plan.steps.push(Step::Api(write));
        }
    }

    fn fail(&mut self, reason: &str, cause: &str) {
        self.state(if self.network.is_deleted() { DELETE_FAILED } else { CREATE_FAILED });
        self.warn(reason, cause);
    }

    fn warn(&mut self, reason: &str, cause: &str) {
        let notice = Notice::warning(reason, cause);
        self.plan.events.push(notice.about::<Network>(&self.network.key(), &self.network.metadata.uid));
    }
}
