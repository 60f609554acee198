//! The step: which Networks to plan, and their transactions one at a time, so that each sees the one before it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    plan::{self, Backend, SWEEP, Step},
    spec,
};
use crate::{
    api::{
        Changes, Cluster, Event, Key, Notice, WriteError,
        net::Family,
        views::{Network, ovn4nfv::CREATED},
    },
    ovn::{Error, Intent, NetworkCache, Owner},
    runtime::step::{
        Access, Counts, Finished, KeyQueue, Mode, Observed, OvnReply, OvnRequest, OvnSeen, OvnSession, Reconciler,
        Time, Write,
    },
};

pub struct Seen<'a> {
    pub ovn: OvnSeen<'a, NetworkCache>,
    /// Whether kube-ovn leaves other programs' rows alone.
    pub is_spared: bool,
}

pub struct NetworksReconciler {
    router: String,
    queue: KeyQueue<Step>,
    session: OvnSession,
    /// Rows that wait for their transaction.
    waiting: VecDeque<(Owner, Intent)>,
    /// Whose transaction is under way, and the event that its success deserves.
    committing: Option<(Key, Option<Event>)>,
    /// Why the database refused each Network's last transaction.
    refusals: BTreeMap<Key, String>,
    /// Whether kube-ovn would delete the rows.
    is_swept: bool,
}

impl NetworksReconciler {
    pub fn new(router: String, mode: Mode, seed: u64) -> Self {
        let (queue, session) = (KeyQueue::new(mode, seed), OvnSession::new(mode));
        Self {
            router,
            queue,
            session,
            waiting: VecDeque::new(),
            committing: None,
            refusals: BTreeMap::new(),
            is_swept: false,
        }
    }

    fn committed(&mut self, result: Result<(), Error>, now: Time) -> Option<Event> {
        let (key, event) = self.committing.take()?;
        let result = result.map_err(|error| {
            if error.is_conflict() {
                return WriteError::Outdated;
            }
            tracing::warn!(object = %key, cause = %error, "cannot write a Network's rows to OVN");
            if matches!(error, Error::Refused { .. } | Error::ReadOnly(_)) {
                self.refusals.insert(key.clone(), error.to_string());
            }
            WriteError::Refused(error.to_string())
        });
        self.queue.finish(&key, &result, now);
        result.ok()?;
        self.refusals.remove(&key);
        event
    }

    fn plan(&mut self, cluster: &Cluster, cache: &NetworkCache, now: Time) -> Vec<Write<OvnRequest>> {
        let Self { router, queue, session, waiting, refusals, is_swept, .. } = self;
        let planned = queue.advance(now, |key| {
            let outage;
            let backend = match session.access() {
                Access::Ready => {
                    Backend::Up { cache, refusal: refusals.get(key).map(String::as_str), is_swept: *is_swept }
                }
                Access::Connecting => Backend::Connecting,
                Access::Unreachable(cause) => {
                    outage = format!("cannot reach OVN's northbound database: {cause}");
                    Backend::Down(&outage)
                }
            };
            let plan = plan::plan(key, cluster, router, backend);
            if plan.steps.is_empty() {
                refusals.remove(key);
            }
            plan
        });
        let route = |write| match write {
            Write::Backend((key, Step::Api(write))) | Write::Api(key, write) => Some(Write::Api(key, write)),
            Write::Backend((_, Step::Rows { owner, intent, .. })) => {
                waiting.push_back((owner, intent));
                None
            }
            Write::Event(event) => Some(Write::Event(event)),
            Write::Preview(key, changes) => Some(Write::Preview(key, changes)),
        };
        planned.into_iter().filter_map(route).collect()
    }

    /// Returns the request to send, unless the rows turn out to need none, or cannot be written after all.
    fn commit(&mut self, (owner, intent): (Owner, Intent), cache: &NetworkCache, now: Time) -> Option<OvnRequest> {
        match cache.converge(&owner, &intent).ok().filter(|_| self.session.is_idle()) {
            Some(transaction) if transaction.is_empty() => self.queue.finish(&owner.key, &Ok(()), now),
            Some(transaction) => {
                let notice = Notice::normal("RowsWritten", plan::summary(&owner, transaction.describe()));
                let event =
                    matches!(intent, Intent::Keep { .. }).then(|| notice.about::<Network>(&owner.key, &owner.uid));
                self.committing = Some((owner.key, event));
                return Some(self.session.commit(transaction, now));
            }
            None => self.queue.finish::<()>(&owner.key, &Err(WriteError::Outdated), now),
        }
        None
    }
}

fn affected(changes: &Changes, cluster: &Cluster, ovn: &OvnSeen<NetworkCache>, everything: bool) -> BTreeSet<Key> {
    let mut keys = BTreeSet::new();
    if everything || !ovn.changes.switches.is_empty() {
        let has_changed =
            |key: &Key| Family::ALL.iter().any(|it| ovn.changes.switches.contains(&spec::switch_name(&key.name, *it)));
        let all = cluster.networks.keys().cloned().chain(ovn.cache.owners());
        keys.extend(all.filter(|key| everything || has_changed(key)));
    }
    if *changes != Changes::default() {
        // What a Network waits for may be another one's name or range.
        let waiting = cluster.networks.iter().filter(|(_, network)| network.status.state != CREATED);
        keys.extend(changes.of::<Network>().chain(waiting.map(|(key, _)| key)).cloned());
    }
    keys
}

impl Reconciler for NetworksReconciler {
    type View<'a> = Seen<'a>;
    type Request = OvnRequest;
    type Reply = OvnReply;

    fn step(&mut self, seen: Observed<Self::View<'_>, OvnReply>, now: Time) -> (Vec<Write<OvnRequest>>, Option<Time>) {
        let Observed { cluster, changes, backend: Seen { ovn, is_spared }, results, .. } = seen;
        let mut writes = Vec::new();
        for finished in results {
            match finished {
                Finished::Api(key, _, result) => self.queue.finish(&key, &result, now),
                Finished::Backend(reply) => {
                    writes.extend(
                        self.session.finish(reply, now).and_then(|it| self.committed(it, now)).map(Write::Event),
                    );
                }
            }
        }
        // No Network is planned while OVN is connecting, so the first change of access stands for the first step too.
        let (access_changed, lock) = self.session.update(&ovn, now);
        writes.extend(lock.map(Write::Backend));
        let is_swept = ovn.cache.is_used_by_kube_ovn() && !is_spared;
        let sweep_changed = std::mem::replace(&mut self.is_swept, is_swept) != is_swept;
        if sweep_changed && is_swept {
            tracing::error!("no Network gets rows, because {SWEEP}");
        }
        self.queue.mark(affected(changes, cluster, &ovn, access_changed || sweep_changed || ovn.changes.everything));
        writes.extend(self.plan(cluster, ovn.cache, now));
        while (self.committing.is_none() || *self.session.access() != Access::Ready)
            && let Some(rows) = self.waiting.pop_front()
        {
            writes.extend(self.commit(rows, ovn.cache, now).map(Write::Backend));
            writes.extend(self.plan(cluster, ovn.cache, now));
        }
        (writes, self.queue.next_due().into_iter().chain(self.session.next_due(now)).min())
    }

    fn take_counts(&mut self) -> Counts {
        self.queue.take_counts()
    }
}
