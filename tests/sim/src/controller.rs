//! One leader: the real step, and its own view of the model, which may lag.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::jiff::Timestamp;
use ovsdb::Replica;
use postern::{
    api::{Changes, Cluster, Key},
    egress::{Config, EgressReconciler, EgressReply, EgressRequest},
    ovn::{Cache, Link, Northbound},
    runtime::step::{Finished, Mode, Observed, OvnSeen, Reconciler, Time, Write},
};

use crate::{
    api_server::{ApiServer, inputs},
    database,
    ovn::Ovn,
};

pub struct Controller {
    reconciler: EgressReconciler,
    pub cluster: Cluster,
    /// For each kind, how many of its events have arrived, and how long each takes.
    pub watches: BTreeMap<&'static str, (usize, Duration)>,
    /// Since when it has known of each pod that is terminating. Its first list counts as always.
    pub terminating: BTreeMap<Key, Time>,
    northbound: Northbound,
    /// How many of the database's updates have arrived.
    updates: usize,
    /// `None` while it is not connected to OVN.
    pub session: Option<u64>,
    pub results: Vec<Finished<EgressReply>>,
    wake: Option<Time>,
    /// It is suspended, and sees and does nothing, until then.
    pub suspended_until: Time,
    /// When a deposed one notices.
    pub ends: Option<Time>,
}

impl Controller {
    /// Its first step sees everything that has happened, as after a fresh list.
    pub fn new(config: Config, seed: u64, batch: usize, now: Time) -> Self {
        Self {
            reconciler: EgressReconciler::with_batch(config, Mode::Manage, seed, batch),
            cluster: Cluster::default(),
            watches: BTreeMap::new(),
            terminating: BTreeMap::new(),
            northbound: Northbound::default(),
            updates: 0,
            session: None,
            results: Vec::new(),
            wake: Some(now),
            suspended_until: now,
            ends: None,
        }
    }

    /// With `reload`, the server no longer knows what the last session saw.
    pub fn connect(&mut self, session: u64, ovn: &Ovn, reload: bool, now: Time) {
        if reload || self.updates == 0 {
            (self.northbound, self.updates) = (Northbound::prepare(&database::schema()).unwrap().0, ovn.updates.len());
            ovn.database.contents().for_each(|(table, uuid, change)| self.northbound.apply(table, uuid, change));
        }
        self.set_session(Some(session), now);
    }

    pub fn set_session(&mut self, session: Option<u64>, now: Time) {
        self.session = session;
        self.wake_at(now);
    }

    pub fn wake_at(&mut self, time: Time) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }

    /// When it next has something to look at.
    pub fn next_due(&self, api: &ApiServer, ovn: &Ovn, now: Time) -> Option<Time> {
        let watched = api.events.iter().filter_map(|(kind, events)| {
            let (seen, delay) = self.watches.get(kind).copied().unwrap_or_default();
            Some(events.get(seen)?.at + delay)
        });
        let has_news = !self.results.is_empty() || self.session.is_some() && self.updates < ovn.updates.len();
        watched.chain(self.wake).chain(has_news.then_some(now)).min().map(|due| due.max(self.suspended_until))
    }

    pub fn step(&mut self, api: &ApiServer, ovn: &Ovn, locked: bool, now: Time) -> Vec<Write<EgressRequest>> {
        let mut changes = Changes::default();
        let is_first = self.watches.is_empty();
        for loader in inputs() {
            let (table, (seen, delay)) =
                ((loader.table_mut)(&mut self.cluster), self.watches.entry(loader.kind.name).or_default());
            table.set_synced();
            for event in api
                .events
                .get(loader.kind.name)
                .into_iter()
                .flatten()
                .skip(*seen)
                .take_while(|it| it.at + *delay <= now)
            {
                *seen += 1;
                let differs = match event.view.clone() {
                    Some(view) => table.store(event.key.clone(), view),
                    None => table.delete(&event.key),
                };
                if differs {
                    changes.note(loader.kind, event.key.clone());
                }
            }
        }
        let since =
            |key: &Key| self.terminating.get(key).copied().unwrap_or(if is_first { Time::default() } else { now });
        let terminating = self.cluster.pods.iter().filter(|(_, pod)| pod.deleted().is_some());
        self.terminating = terminating.map(|(key, _)| (key.clone(), since(key))).collect();
        if self.session.is_some() {
            for changed in ovn.updates[self.updates..].iter().flatten() {
                self.northbound.apply(changed.table, changed.uuid, changed.change.clone());
            }
            self.updates = ovn.updates.len();
        }
        let link =
            self.session.map_or(Link::Down { reason: "connection refused".into() }, |session| Link::Up { session });
        let backend = OvnSeen { cache: &self.northbound, changes: self.northbound.take_changes(), link, locked };
        let (results, date) = (std::mem::take(&mut self.results), Timestamp::UNIX_EPOCH + now.0);
        let writes;
        (writes, self.wake) =
            self.reconciler.step(Observed { cluster: &self.cluster, changes: &changes, backend, results, date }, now);
        writes
    }
}
