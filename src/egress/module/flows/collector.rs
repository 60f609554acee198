//! Passes agents' messages to the store, with the pods' names, and the store's records to the outputs.

use std::sync::Arc;

use agent::flows::{Batch, Header, now};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::outputs::Outputs;
use crate::{
    api::Key,
    egress::flows::{Owners, Store},
    ovn::{Link, Ovn},
    runtime::Runtime,
};

/// A gateway's pod that records flows.
pub struct Agent {
    pub pod: Key,
    pub uid: String,
    pub gateway: Arc<Key>,
    pub vpc: String,
    /// Its number in the store.
    pub replica: u64,
}

pub struct Collector {
    pub runtime: Runtime,
    pub ovn: Ovn,
    /// Where the gateways' pods are.
    pub namespace: String,
    pub default_vpc: String,
    pub store: Arc<Mutex<Store>>,
    pub owners: Mutex<Owners>,
    pub outputs: Outputs,
    pub stopping: CancellationToken,
}

impl Collector {
    /// Returns whether they have ever been read.
    pub fn follow_ports(&self) -> bool {
        let mut owners = self.owners.lock();
        if matches!(self.ovn.link(), Link::Up { .. }) {
            owners.follow(&self.ovn.read(), &self.runtime.store.cluster.read(), now());
        }
        owners.is_loaded()
    }

    pub fn take(&self, agent: &Agent, header: Header, batch: Option<&Batch>) {
        self.follow_ports();
        let (mut store, owners, cluster) = (self.store.lock(), self.owners.lock(), self.runtime.store.cluster.read());
        let is_in_vpc =
            |switch: &str| cluster.subnets.named(switch).is_some_and(|it| it.vpc_or(&self.default_vpc) == agent.vpc);
        let pod_at = |address, time| owners.pod((address, time), is_in_vpc, &cluster);
        store.take((&agent.gateway, agent.replica), (header, batch), &pod_at, now());
    }

    /// Returns whether this replica is the one that writes records out. One that is stopping leaves them to the next
    /// leader, so that its outputs have time to empty.
    pub fn write_out(&self) -> bool {
        let writes = self.runtime.leadership.leads() && !self.stopping.is_cancelled();
        if writes {
            let mut store = self.store.lock();
            store.take_unwritten().for_each(|record| self.outputs.send(&record, &mut store));
        }
        writes
    }

    /// `cause` is why an agent cannot be read, or `None` once it can.
    pub fn note(&self, Agent { pod, gateway, replica, .. }: &Agent, cause: Option<&str>) {
        let mut store = self.store.lock();
        let unread = &mut store.of(gateway).unread;
        match cause {
            None => drop(unread.remove(replica)),
            Some(cause) => {
                if unread.insert(*replica, format!("pod {} cannot be read: {cause}", pod.name)).is_none() {
                    tracing::warn!(%gateway, %pod, cause, "cannot read flow records");
                }
            }
        }
    }
}
