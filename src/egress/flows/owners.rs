//! Which pod had an address at a given time, by OVN's switch ports.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
};

use super::{Nanoseconds, SECOND};
use crate::{
    api::{Cluster, Key},
    ovn::{Northbound, OvnView, Port},
};

/// How long the owner of a released address is remembered, for agents that could not be read.
const KEPT_FOR: Nanoseconds = 3600 * SECOND;
/// A node's clock may be ahead by this much, and OVN takes a moment to remove a port from it.
const SLACK: Nanoseconds = 2 * SECOND;

#[derive(Debug)]
struct Ownership {
    switch: Arc<str>,
    /// `None` for a port that is no pod's.
    pod: Option<Arc<Key>>,
    /// False for a virtual machine, after which its ports are named.
    is_pod: bool,
    since: Nanoseconds,
    until: Option<Nanoseconds>,
}

#[derive(Debug, Default)]
pub struct Owners {
    /// Oldest first. VPCs may overlap, so several can last at once.
    by_address: HashMap<IpAddr, Vec<Ownership>>,
    switches: HashSet<Arc<str>>,
    /// When the cache was last seen to be current.
    current_at: Option<Nanoseconds>,
    pruned_at: Nanoseconds,
}

impl Owners {
    pub fn is_loaded(&self) -> bool {
        self.current_at.is_some()
    }

    /// Call often, and only while the cache follows the database.
    pub fn follow(&mut self, ovn: &Northbound, cluster: &Cluster, now: Nanoseconds) {
        let changes = ovn.take_port_changes();
        if changes.everything || self.current_at.is_none() {
            let ports: Vec<Port> = ovn.ports().map(|(_, port)| port).collect();
            let present: HashSet<(IpAddr, &str)> =
                ports.iter().flat_map(|port| port.addresses.iter().map(|it| (*it, port.switch.as_str()))).collect();
            for (address, owners) in &mut self.by_address {
                let gone = owners.iter_mut().filter(|it| !present.contains(&(*address, &it.switch)));
                gone.for_each(|owner| owner.until = owner.until.or(self.current_at).or(Some(now)));
            }
            for port in &ports {
                self.assign(port, cluster, now);
            }
        }
        for (switch, address) in &changes.released {
            self.release(*address, switch, now);
        }
        for port in changes.ports.iter().filter_map(|name| ovn.port(name)) {
            self.assign(&port, cluster, now);
        }
        self.current_at = Some(now);
        if now > self.pruned_at + KEPT_FOR / 60 {
            self.by_address.retain(|_, owners| {
                owners.retain(|owner| owner.until.is_none_or(|until| now < until + KEPT_FOR));
                !owners.is_empty()
            });
            self.pruned_at = now;
        }
    }

    pub(super) fn release(&mut self, address: IpAddr, switch: &str, now: Nanoseconds) {
        for owner in self.by_address.get_mut(&address).into_iter().flatten().filter(|it| &*it.switch == switch) {
            owner.until.get_or_insert(now);
        }
    }

    pub(super) fn assign(&mut self, port: &Port, cluster: &Cluster, now: Nanoseconds) {
        let key = port.pod.as_deref().and_then(|pod| pod.split_once('/')).map(|(of, name)| Key::new(of, name));
        let known = key.as_ref().and_then(|key| cluster.pods.entry(key));
        // The port was made after the last look, and after its pod. The later of the two is closest to the truth.
        let since = known.map(|(_, pod)| u64::from(pod.created) * SECOND).max(self.current_at).unwrap_or(now);
        let pod = known.map(|(key, _)| key.clone()).or(key.map(Arc::new));
        let switch = self.switches.get(port.switch.as_str()).cloned().unwrap_or_else(|| port.switch.as_str().into());
        self.switches.insert(switch.clone());
        for address in &port.addresses {
            let last = self.by_address.get(address).and_then(|all| all.iter().rfind(|it| it.switch == switch));
            if !last.is_some_and(|last| last.until.is_none() && last.pod == pod) {
                self.release(*address, &switch, self.current_at.unwrap_or(now));
                let owners = self.by_address.entry(*address).or_insert_with(|| Vec::with_capacity(1));
                owners.push(Ownership {
                    switch: switch.clone(),
                    pod: pod.clone(),
                    is_pod: known.is_some(),
                    since,
                    until: None,
                });
            }
        }
    }

    /// `is_in_vpc` tells the switches of the gateway's VPC. No name is better than a wrong one.
    pub fn pod(
        &self,
        (address, time): (IpAddr, Nanoseconds),
        is_in_vpc: impl Fn(&str) -> bool,
        cluster: &Cluster,
    ) -> Option<Arc<Key>> {
        let owner = self.by_address.get(&address)?.iter().rfind(|it| it.since <= time && is_in_vpc(&it.switch))?;
        let pod = owner.pod.clone().filter(|_| owner.until.is_none_or(|until| time <= until + SLACK))?;
        // The cache may be behind, and then only a pod that still runs is known to have kept its address.
        let is_certain = owner.until.is_some() || !owner.is_pod || cluster.pods.get(&pod).is_some_and(|pod| pod.live);
        is_certain.then_some(pod)
    }
}
