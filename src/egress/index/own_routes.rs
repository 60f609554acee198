//! The pods that kube-ovn routes past every gateway, and the gateways that select them.
//!
//! kube-ovn keeps the policy of a `north_gateway` annotation until the pod is deleted, even if the annotation is removed.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::pod_ports::port_on;
use crate::{
    api::{Cluster, Key},
    ovn::OvnView,
};

#[derive(Debug, Default)]
pub struct OwnRouteIndex {
    pods: BTreeMap<Key, BTreeSet<Key>>,
    /// The addresses with such a policy. Finding them takes a look at every policy, so they are read only when in doubt.
    in_ovn: Option<BTreeSet<IpAddr>>,
}

impl OwnRouteIndex {
    /// Looks again at the `changed` pods or, with `all`, at every known one too. Returns the gateways whose status may change.
    pub fn update(
        &mut self,
        (changed, all): (&BTreeSet<Key>, bool),
        (cluster, ovn): (&Cluster, &dyn OvnView),
        gateways_of: impl Fn(&Key) -> BTreeSet<Key>,
    ) -> Vec<Key> {
        let has_route = |key: &Key, in_ovn: &BTreeSet<IpAddr>| {
            cluster.pods.get(key).is_some_and(|pod| {
                let port = (!in_ovn.is_empty()).then(|| port_on(None, key, pod, ovn)).flatten();
                pod.own_route().is_some()
                    || port.is_some_and(|(_, it)| it.addresses.iter().any(|it| in_ovn.contains(it)))
            })
        };
        self.in_ovn.take_if(|in_ovn| changed.iter().any(|pod| self.pods.contains_key(pod) || has_route(pod, in_ovn)));
        let in_ovn = &*self.in_ovn.get_or_insert_with(|| ovn.north_gateway_sources().into_iter().collect());
        let has_route = |key: &Key| has_route(key, in_ovn);
        let known = self.pods.keys().filter(|pod| all || changed.contains(*pod));
        let mut concerned = Vec::new();
        for pod in known.chain(changed.iter().filter(|pod| has_route(pod))).cloned().collect::<BTreeSet<_>>() {
            let (before, now) =
                (self.pods.remove(&pod).unwrap_or_default(), has_route(&pod).then(|| gateways_of(&pod)));
            // A status names the annotation too, so it may change though the gateways are the same.
            if changed.contains(&pod) || now.as_ref() != Some(&before) {
                concerned.extend(before.into_iter().chain(now.iter().flatten().cloned()));
            }
            self.pods.extend(now.map(|now| (pod, now)));
        }
        concerned
    }

    /// Call when OVN's contents have been loaded anew.
    pub fn forget_policies(&mut self) {
        self.in_ovn = None;
    }

    pub fn pods_of<'a>(&'a self, gateway: &'a Key) -> impl Iterator<Item = &'a Key> {
        self.pods.iter().filter(|(_, gateways)| gateways.contains(gateway)).map(|(pod, _)| pod)
    }
}
