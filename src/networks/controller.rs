//! Follows OVN, and performs plans.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use parking_lot::Mutex;

use super::{
    MODULE,
    plan::{self, Backend, Step},
    spec,
};
use crate::{
    api::{
        Changes, Cluster, Key, View,
        net::Family,
        views::{Network, Subnet, ovn4nfv::CREATED},
    },
    ovn::{Error, Fence, Intent, Link, Ovn, Owner, Switchboard},
    runtime::{self, Failure, Mode, Need, Plan, Runtime, events::Notice},
};

/// An election in OVN's cluster takes a moment, which should not show in any Network's status.
const GRACE: Duration = Duration::from_secs(5);
const FENCE_RETRY: Duration = Duration::from_secs(1);

pub struct Controller {
    runtime: Runtime,
    ovn: Ovn<Switchboard>,
    router: String,
    mode: Mode,
    /// Held from reading the cache until the commit, so that each transaction sees the one before it.
    fence: tokio::sync::Mutex<Fence>,
    /// The link as plans last heard of it: its session, or the reason of an outage that has lasted.
    link: Mutex<Option<Result<u64, String>>>,
    refusals: Mutex<BTreeMap<Key, String>>,
}

impl Controller {
    pub fn new(runtime: Runtime, ovn: Ovn<Switchboard>, router: String, mode: Mode) -> Self {
        let fence = tokio::sync::Mutex::default();
        Self { runtime, ovn, router, mode, fence, link: Mutex::default(), refusals: Mutex::default() }
    }

    async fn write_rows(&self, key: &Key, owner: &Owner, intent: &Intent) -> Result<(), Failure> {
        let mut fence = self.fence.lock().await;
        fence.secure(&self.ovn, self.runtime.leadership.confirm()).await.map_err(Failure::Failed)?;
        let transaction = self.ovn.read().converge(owner, intent).map_err(|_| Failure::Outdated)?;
        if transaction.is_empty() {
            return Ok(());
        }
        let summary = plan::summary(owner, &transaction.describe());
        self.runtime.metrics.wrote("ovn");
        match self.ovn.commit(transaction).await {
            Ok(()) => drop((self.refusals.lock().remove(key), fence)),
            Err(error) if error.is_conflict() => return Err(Failure::Outdated),
            Err(error) => {
                if matches!(error, Error::Refused { .. }) {
                    self.refusals.lock().insert(key.clone(), error.to_string());
                }
                return Err(Failure::Failed(error.to_string()));
            }
        }
        tracing::info!(module = MODULE, object = %key, changes = summary, "wrote to OVN");
        if matches!(intent, Intent::Keep { .. }) {
            self.runtime.events.publish(Network::KIND, key, &owner.uid, Notice::normal("RowsWritten", summary)).await;
        }
        Ok(())
    }

    /// Waits for news from OVN. Returns the switches that it is about, or `None` if it concerns everything.
    async fn news(&self) -> Option<BTreeSet<String>> {
        let Link::Up { session } = self.ovn.link() else {
            self.outage().await;
            return None;
        };
        if self.link.lock().replace(Ok(session)) != Some(Ok(session)) {
            return None;
        }
        // The lock is taken before there is anything to write, so that the last leader can write no more.
        let secured = match self.mode {
            Mode::Manage => self.fence.lock().await.secure(&self.ovn, self.runtime.leadership.confirm()).await,
            _ => Ok(session),
        };
        if let Err(cause) = secured {
            tracing::warn!(module = MODULE, cause, "cannot take OVN's lock");
            tokio::time::sleep(FENCE_RETRY).await;
        } else {
            self.ovn.changed().await;
        }
        let touched = self.ovn.read().take_touched();
        (!touched.everything).then_some(touched.switches)
    }

    /// Returns when the link is back, and once when it has been away for long.
    async fn outage(&self) {
        let back = async {
            while matches!(self.ovn.link(), Link::Down { .. }) {
                self.ovn.changed().await;
            }
        };
        if matches!(*self.link.lock(), Some(Err(_))) {
            back.await;
        } else if tokio::time::timeout(GRACE, back).await.is_err()
            && let Link::Down { reason } = self.ovn.link()
        {
            *self.link.lock() = Some(Err(format!("cannot reach OVN's northbound database: {reason}")));
        }
    }
}

impl runtime::Controller for Controller {
    const MODULE: &'static str = MODULE;
    const NEEDS: &'static [Need] = &[Need::of::<Network>(), Need::of::<Subnet>()];
    type Step = Step;

    fn keys(&self, cluster: &Cluster) -> BTreeSet<Key> {
        let owners = self.ovn.read().owners().into_iter().map(|owner| Key::new(owner.namespace, owner.name));
        cluster.networks.iter().map(|(key, _)| key.clone()).chain(owners).collect()
    }

    fn affected(&self, changes: &Changes, cluster: &Cluster) -> BTreeSet<Key> {
        if !changes.any::<Network>() && !changes.any::<Subnet>() {
            return BTreeSet::new();
        }
        // What a Network waits for may be another one's name or range.
        let waiting = cluster.networks.iter().filter(|(_, network)| network.status.state != CREATED);
        changes.of::<Network>().chain(waiting.map(|(key, _)| key)).cloned().collect()
    }

    fn plan(&self, key: &Key, cluster: &Cluster) -> Plan<Step> {
        let (link, refusal) = (self.link.lock().clone(), self.refusals.lock().get(key).cloned());
        let (is_up, board) = (matches!(self.ovn.link(), Link::Up { .. }), self.ovn.read());
        let backend = match &link {
            _ if is_up => Backend::Up { board: &board, refusal: refusal.as_deref() },
            Some(Err(cause)) => Backend::Down(cause),
            _ => Backend::Connecting,
        };
        let plan = plan::plan(key, cluster, &self.router, backend);
        if plan.steps.is_empty() {
            self.refusals.lock().remove(key);
        }
        plan
    }

    async fn perform(&self, key: &Key, step: Step) -> Result<(), Failure> {
        match step {
            Step::Api(write) => write.perform(&self.runtime.client, &self.runtime.metrics).await,
            Step::Rows { owner, intent, .. } => self.write_rows(key, &owner, &intent).await,
        }
    }

    async fn backend_changed(&self) -> BTreeSet<Key> {
        let switches = self.news().await;
        let mut keys = self.keys(&self.runtime.store.cluster.read());
        if let Some(switches) = switches {
            keys.retain(|key| {
                Family::ALL.iter().any(|family| switches.contains(&spec::switch_name(&key.name, *family)))
            });
        }
        keys
    }
}
