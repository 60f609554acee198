//! The step: tells which exports a change affects, and sends each write to its cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    admit,
    plan::{self, Config, Hub, World},
};
use crate::{
    api::{
        ApiWrite, Changes, Cluster, Key, View, WriteError, WriteResult,
        views::{ExportConfig, Pod, ServiceEntry, ServiceExport, Slice, VirtualService},
    },
    runtime::step::{Counts, Finished, KeyQueue, Mode, Observed, Reconciler, Time, Write},
};

/// A write to the hub on an export's behalf.
pub type HubWrite = (Key, ApiWrite);

pub struct HubSeen<'a> {
    pub hub: Hub<'a>,
    pub changes: Changes,
}

pub struct ExportsReconciler {
    config: Config,
    mode: Mode,
    queue: KeyQueue<ApiWrite>,
    /// Whether the hub was up, and whether it was down, at the last step.
    link: Option<(bool, bool)>,
    /// The first refusal that each export met since it last had nothing to publish.
    refusals: BTreeMap<Key, String>,
}

impl ExportsReconciler {
    pub fn new(config: Config, mode: Mode, seed: u64) -> Self {
        Self { config, mode, queue: KeyQueue::new(mode, seed), link: None, refusals: BTreeMap::new() }
    }

    fn finish(&mut self, (key, write): HubWrite, result: &WriteResult, now: Time) {
        self.queue.finish(&key, result, now);
        let cause = result.as_ref().err().filter(|error| **error != WriteError::Outdated);
        if let Some(cause) = cause.filter(|_| write.kind != ServiceExport::KIND && !self.refusals.contains_key(&key)) {
            self.refusals.insert(key.clone(), format!("cannot {write}: {cause}"));
            self.queue.mark([key]);
        }
    }

    /// Every export, and those that are gone and have left something behind.
    fn keys(&self, cluster: &Cluster, hub: Hub) -> BTreeSet<Key> {
        let mut keys = plan::published(cluster, hub, &self.config);
        keys.extend(cluster.exports.iter().map(|(key, _)| key.clone()));
        keys
    }

    /// The exports, gone ones too, that would have these names on the hub.
    fn named_on_hub(&self, changes: &Changes) -> BTreeSet<Key> {
        let suffix = format!("-{}", self.config.cluster);
        let joined = changes.of::<ExportConfig>().filter_map(|key| key.name.strip_suffix(&suffix));
        joined.flat_map(admit::readings).collect()
    }

    fn affected(&self, changes: &Changes, cluster: &Cluster, hub: Hub) -> BTreeSet<Key> {
        // A deleted entry no longer says whose it was.
        if changes.any::<ServiceEntry>() {
            return self.keys(cluster, hub).into_iter().chain(changes.of::<ServiceExport>().cloned()).collect();
        }
        let mut keys: BTreeSet<Key> = changes.of::<ServiceExport>().cloned().collect();
        keys.extend(changes.of::<VirtualService>().flat_map(|key| admit::readings(&key.name)));
        for Key { name, .. } in changes.of::<Slice>() {
            keys.extend(cluster.exports.iter().filter(|(_, it)| it.spec.slice == *name).map(|(key, _)| key.clone()));
        }
        for namespace in changes.of::<Pod>().map(|pod| &pod.namespace).collect::<BTreeSet<_>>() {
            keys.extend(cluster.exports.in_namespace(namespace).map(|(key, _)| key.clone()));
        }
        keys
    }
}

impl Reconciler for ExportsReconciler {
    type View<'a> = HubSeen<'a>;
    type Request = HubWrite;
    type Reply = (HubWrite, WriteResult);

    fn step(&mut self, seen: Observed<HubSeen, Self::Reply>, now: Time) -> (Vec<Write<HubWrite>>, Option<Time>) {
        let Observed { cluster, changes, backend: HubSeen { hub, changes: on_hub }, results, date } = seen;
        for finished in results {
            match finished {
                Finished::Api(key, write, result) | Finished::Backend(((key, write), result)) => {
                    self.finish((key, write), &result, now);
                }
            }
        }
        let link = Some((matches!(hub, Hub::Up(_)), matches!(hub, Hub::Down(_))));
        if std::mem::replace(&mut self.link, link) != link {
            self.queue.mark(self.keys(cluster, hub));
        }
        self.queue.mark(self.affected(changes, cluster, hub).into_iter().chain(self.named_on_hub(&on_hub)));
        let Self { config, mode, queue, refusals, .. } = self;
        let writes = queue.advance(now, |key| {
            let refusal = refusals.get(key).map(String::as_str);
            let plan = plan::plan(key, &World { cluster, hub, mode: *mode, refusal, now: date.as_second() }, config);
            if plan.steps.iter().all(|write| write.kind == ServiceExport::KIND) {
                refusals.remove(key);
            }
            plan
        });
        let route = |(key, write): HubWrite| {
            if write.kind == ExportConfig::KIND { Write::Backend((key, write)) } else { Write::Api(key, write) }
        };
        (writes.into_iter().map(|write| write.map_backend(route)).collect(), queue.next_due())
    }

    fn take_counts(&mut self) -> Counts {
        self.queue.take_counts()
    }
}
