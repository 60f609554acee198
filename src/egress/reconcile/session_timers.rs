//! Since when OVN has called each ready gateway pod's BFD sessions down.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use crate::{
    api::{Cluster, Key},
    egress::{assign::next_restart_change, index::ClusterIndex},
    ovn::OvnView,
    runtime::step::Time,
};

/// By gateway, and by the pod's address. A new leader starts counting again.
#[derive(Default)]
pub struct DownSessions(BTreeMap<Key, BTreeMap<IpAddr, Time>>);

impl DownSessions {
    /// Looks at a gateway's sessions, and returns when the next restart begins or ends.
    pub fn update(
        &mut self,
        gateway: &Key,
        index: &ClusterIndex,
        (cluster, ovn): (&Cluster, &dyn OvnView),
        now: Time,
    ) -> Option<Time> {
        let before = self.0.remove(gateway).unwrap_or_default();
        let port = &index.gateways.get(gateway)?.active_traffic()?.bfd.as_ref()?.port;
        let pods = index.replicas.pods_of(gateway).filter_map(|key| cluster.pods.get(key)?.gateway.as_deref());
        let addresses = pods
            .filter(|pod| pod.ready && !pod.terminating)
            .flat_map(|pod| pod.internal.iter().chain(pod.attached.iter().flat_map(|(_, addresses)| addresses)));
        let down_since = |address: &IpAddr| {
            // The count goes on during a restart, when there is no row.
            let has_row = || ovn.session_owner(port, *address).is_some_and(|owner| owner == *gateway);
            Some((*address, before.get(address).copied().or_else(|| has_row().then_some(now))?))
        };
        let since: BTreeMap<_, _> =
            addresses.filter(|address| !ovn.is_session_up(port, **address)).filter_map(down_since).collect();
        let next = since.values().map(|since| *since + next_restart_change(now - *since)).min();
        self.0.extend((!since.is_empty()).then(|| (gateway.clone(), since)));
        next
    }

    pub fn duration(&self, gateway: &Key, address: IpAddr, now: Time) -> Option<Duration> {
        Some(now - *self.0.get(gateway)?.get(&address)?)
    }
}
