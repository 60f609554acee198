//! Which switch ports are a pod's, and which pods a port may be of.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use crate::{
    api::{Cluster, Key, MultiMap, intern, views::Pod},
    egress::{names, resolve::Topology},
    ovn::{OvnView, Port},
};

/// A port of a selected pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SelectedPod {
    pub port: Arc<str>,
    pub router: Arc<str>,
    pub subnet: Arc<str>,
    pub addresses: Box<[IpAddr]>,
}

/// The port of a pod or its machine on an attachment, or on the pod network, with its name.
pub fn port_on(attachment: Option<&str>, key: &Key, pod: &Pod, ovn: &dyn OvnView) -> Option<(String, Port)> {
    [key.name.as_str()].into_iter().chain(pod.machine()).find_map(|holder| {
        let name = match attachment {
            Some(attachment) => names::attached_port(&Key::new(&key.namespace, holder), attachment),
            None => names::port(holder, &key.namespace),
        };
        ovn.port(&name).map(|port| (name, port))
    })
}

/// The pod's ports behind `router`, on the pod network and on attachments. They exist before its containers do.
pub fn ports_of(
    key: &Key,
    pod: &Pod,
    router: &Arc<str>,
    topology: &Topology,
    ovn: &dyn OvnView,
) -> Vec<Arc<SelectedPod>> {
    let vpc = topology.vpc(router);
    let on = |attachment: Option<&String>| {
        let (name, port) = port_on(attachment.map(String::as_str), key, pod, ovn)?;
        // The machine's name is an annotation, which must not reach another namespace's port.
        let owner = port.pod.as_deref().and_then(|pod| pod.split_once('/'));
        let usable = owner.is_none_or(|(of, _)| of == key.namespace) && vpc.subnets.contains_key(&port.switch);
        let (subnet, addresses) = (intern(&port.switch), port.addresses.into());
        usable.then(|| Arc::new(SelectedPod { port: name.into(), router: router.clone(), subnet, addresses }))
    };
    [None].into_iter().chain(vpc.attachments.iter().map(Some)).filter_map(on).collect()
}

/// The routers that the pod may have ports behind.
pub fn routers_of<'a>(key: &Key, pod: &Pod, topology: &'a Topology, ovn: &dyn OvnView) -> Vec<&'a str> {
    if pod.attached().is_some() {
        return topology.vpcs.keys().map(String::as_str).collect();
    }
    port_on(None, key, pod, ovn)
        .and_then(|(_, port)| topology.routers.get(&port.switch))
        .map(String::as_str)
        .into_iter()
        .collect()
}

/// The pods of KubeVirt machines, whose ports are named after the machine.
#[derive(Debug, Default)]
pub struct MachineIndex {
    machine_of: BTreeMap<Key, Key>,
    pods_of: MultiMap<Key, Key>,
}

impl MachineIndex {
    pub fn update(&mut self, pod: &Key, cluster: &Cluster) {
        if let Some(machine) = self.machine_of.remove(pod) {
            self.pods_of.set(machine, pod.clone(), false);
        }
        if let Some(name) = cluster.pods.get(pod).and_then(|pod| pod.machine()) {
            self.pods_of.set(Key::new(&pod.namespace, name), pod.clone(), true);
            self.machine_of.insert(pod.clone(), Key::new(&pod.namespace, name));
        }
    }

    /// The pods that a port of this name may be of.
    pub fn pods_of_port(&self, port: &str) -> BTreeSet<Key> {
        let mut pods: BTreeSet<Key> = names::pods_of_port(port).collect();
        let of_machines: Vec<Key> = pods.iter().flat_map(|holder| self.pods_of.get(holder)).cloned().collect();
        pods.extend(of_machines);
        pods
    }
}
