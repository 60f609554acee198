//! Writes plans' rows to OVN, as the only client that can.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    api::Key,
    egress::plan::{Commit, Plan, Planner},
    ovn::{Error, Fence, Link, Ovn, Transaction},
    runtime::{Retries, Runtime},
};

/// An election in OVN's cluster takes a moment, which should not show in every gateway's status.
const GRACE: Duration = Duration::from_secs(5);
const FENCE_RETRY: Duration = Duration::from_secs(1);

pub struct Fabric<'a> {
    ovn: &'a Ovn,
    runtime: &'a Runtime,
    writes: bool,
    fence: Fence,
    /// The session that can be written to, or what to report instead. `None` before the first look.
    access: Option<Result<u64, Commit>>,
    lost_at: Option<Instant>,
    retries: Retries,
    /// The gateways whose last commit met a changed row.
    conflicted: BTreeSet<Key>,
}

impl<'a> Fabric<'a> {
    pub fn new(ovn: &'a Ovn, runtime: &'a Runtime, writes: bool) -> Self {
        let (retries, conflicted) = (Retries::default(), BTreeSet::new());
        Self { ovn, runtime, writes, fence: Fence::default(), access: None, lost_at: None, retries, conflicted }
    }

    /// Makes sure of the right to write. Returns whether access changed, which concerns every gateway.
    pub async fn connect(&mut self) -> bool {
        let access = match self.ovn.link() {
            Link::Up { .. } if self.writes => self.fence.secure(self.ovn, self.runtime.leadership.confirm()).await,
            Link::Up { session } => Ok(session),
            Link::Down { reason } => Err(reason),
        };
        self.lost_at = access.is_err().then(|| self.lost_at.unwrap_or_else(Instant::now));
        let lasting = self.lost_at.is_some_and(|since| since.elapsed() >= GRACE);
        let access = Some(access.map_err(|reason| if lasting { Commit::Unreachable(reason) } else { Commit::Unknown }));
        std::mem::replace(&mut self.access, access) != self.access
    }

    pub fn take_due(&mut self) -> BTreeSet<Key> {
        self.retries.take_due()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.retries.next().into_iter().chain(self.lost_at.map(|_| Instant::now() + FENCE_RETRY)).min()
    }

    /// Returns what became of each plan.
    pub async fn commit(&mut self, plans: &[Plan], planner: &Planner) -> Vec<Commit> {
        if let Some(Err(commit)) = &self.access {
            return vec![commit.clone(); plans.len()];
        }
        let mut outcomes = BTreeMap::new();
        let all: Vec<&Plan> = plans.iter().collect();
        let error = self.attempt(&all, &mut outcomes).await;
        let persists = |plan: &Plan| self.conflicted.contains(&plan.key);
        let suspect = |error: &Error| matches!(error, Error::Refused { .. }) || plans.iter().any(persists);
        if plans.len() > 1 && error.as_ref().is_some_and(suspect) {
            // One gateway that OVN will not take must not hold up those that it has nothing to do with.
            let mut groups: BTreeMap<&Key, Vec<&Plan>> = BTreeMap::new();
            for plan in all {
                groups.entry(planner.group(&plan.key)).or_default().push(plan);
            }
            for group in groups.values() {
                self.attempt(group, &mut outcomes).await;
            }
        }
        plans.iter().map(|plan| self.settle(&plan.key, outcomes.remove(&plan.key).unwrap_or(Ok(())))).collect()
    }

    async fn attempt<'p>(
        &self,
        plans: &[&'p Plan],
        outcomes: &mut BTreeMap<&'p Key, Result<(), Failure>>,
    ) -> Option<Error> {
        let mut transaction = Transaction::default();
        let mut included = Vec::new();
        {
            let northbound = self.ovn.read();
            for plan in plans {
                let Some(rows) = &plan.rows else {
                    transaction.prune(&northbound, &plan.owner);
                    included.push(&plan.key);
                    continue;
                };
                match transaction.converge(&northbound, &plan.owner, rows) {
                    Ok(()) => included.push(&plan.key),
                    Err(obstacle) => drop(outcomes.insert(&plan.key, Err(Failure::Lasting(obstacle.to_string())))),
                }
            }
        }
        if !transaction.is_empty() {
            tracing::debug!(changes = ?transaction.describe(), "writing to OVN");
            self.runtime.metrics.wrote("ovn");
        }
        let error = self.ovn.commit(transaction).await.err();
        let outcome = match &error {
            None => Ok(()),
            Some(error @ Error::Refused { .. }) => Err(Failure::Lasting(error.to_string())),
            Some(error) if error.is_conflict() => Err(Failure::Conflict(error.to_string())),
            Some(_) => Err(Failure::Access),
        };
        outcomes.extend(included.into_iter().map(|key| (key, outcome.clone())));
        error
    }

    fn settle(&mut self, key: &Key, outcome: Result<(), Failure>) -> Commit {
        let conflicted = self.conflicted.remove(key);
        match outcome {
            Ok(()) => {
                self.retries.succeeded(key);
                Commit::Done
            }
            Err(Failure::Access) => {
                self.retries.failed(key);
                Commit::Unknown
            }
            // The change that failed the guard is already in the cache, so the first retry need not wait.
            Err(Failure::Conflict(cause)) => {
                tracing::debug!(gateway = %key, cause, "planning again");
                self.conflicted.insert(key.clone());
                if conflicted {
                    self.retries.failed(key);
                } else {
                    self.retries.at(key, Instant::now());
                }
                if self.retries.is_persistent(key) { Commit::Failed(cause) } else { Commit::Unknown }
            }
            Err(Failure::Lasting(cause)) => {
                tracing::warn!(gateway = %key, cause, "cannot write to OVN");
                self.retries.failed(key);
                Commit::Failed(cause)
            }
        }
    }
}

#[derive(Clone)]
enum Failure {
    /// The link or the lock was lost.
    Access,
    Conflict(String),
    Lasting(String),
}
