//! The pods that have each egress address, or have been told to. No Vip shows that for one outside the external subnet.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use crate::api::{Cluster, Key, MultiMap, views::GatewayPod};

#[derive(Debug, Default)]
pub struct HeldAddresses {
    by_pod: BTreeMap<Key, BTreeSet<IpAddr>>,
    by_address: MultiMap<IpAddr, Key>,
}

impl HeldAddresses {
    /// Takes a pod of Postern's namespace that has changed, and returns the addresses that it may have let go of.
    pub fn update(&mut self, key: &Key, cluster: &Cluster) -> Vec<IpAddr> {
        let pod = cluster.pods.get(key).filter(|pod| pod.live).and_then(|pod| pod.gateway.as_deref());
        let held = pod.and_then(|pod| pod.report.as_ref()).into_iter().flat_map(|report| report.held.clone());
        let now: BTreeSet<_> =
            pod.filter(|pod| pod.elects).into_iter().flat_map(GatewayPod::told_addresses).chain(held).collect();
        let before = self.by_pod.remove(key).unwrap_or_default();
        for address in before.symmetric_difference(&now) {
            self.by_address.set(*address, key.clone(), now.contains(address));
        }
        let released =
            before.into_iter().filter(|it| !now.contains(it) || pod.is_some_and(|pod| pod.terminating)).collect();
        self.by_pod.extend((!now.is_empty()).then(|| (key.clone(), now)));
        released
    }

    pub fn pods_with(&self, address: IpAddr) -> impl Iterator<Item = &Key> {
        self.by_address.get(&address)
    }
}
