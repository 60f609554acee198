//! Which pods each gateway's selectors choose, and which have an address in its CIDRs.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{Fabric, Topology, crews::Crews, names};
use crate::{
    api::{Cluster, Key, Labels, net::NetSet, views::Pod},
    egress::spec::PodSource,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Chooser {
    Labels {
        router: String,
        sources: Vec<PodSource>,
    },
    Addresses {
        router: String,
        ranges: NetSet,
    },
    /// The ports that were chosen when the spec could last be followed.
    Ports(BTreeSet<String>),
}

/// A port of a chosen pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chosen {
    pub port: String,
    pub subnet: String,
    pub addresses: Vec<IpAddr>,
}

/// Everything that a choice depends on, besides the selectors.
pub struct Scene<'a> {
    pub cluster: &'a Cluster,
    pub fabric: &'a dyn Fabric,
    pub crews: &'a Crews,
    pub topology: &'a Topology,
}

impl Scene<'_> {
    pub fn namespace_labels(&self, name: &str) -> Cow<'_, Labels> {
        // A pod's event can overtake its namespace's.
        let unseen = || Cow::Owned([("kubernetes.io/metadata.name", name)].into_iter().collect());
        self.cluster.namespaces.named(name).map_or_else(unseen, |namespace| Cow::Borrowed(&namespace.labels))
    }

    /// The pod's ports behind `router`, on the pod network and on attachments. They exist before its containers do.
    fn ports(&self, key: &Key, pod: &Pod, router: &str) -> Vec<Chosen> {
        if !pod.live || self.crews.gateway_of(key).is_some() {
            return Vec::new();
        }
        let vpc = self.topology.vpc(router);
        let on = |attachment: Option<&String>| {
            let mut holders = [key.name.as_str()].into_iter().chain(pod.machine.as_deref());
            let (name, port) = holders.find_map(|holder| {
                let name = match attachment {
                    Some(attachment) => names::attached_port(&Key::new(&key.namespace, holder), attachment),
                    None => names::port(holder, &key.namespace),
                };
                self.fabric.port(&name).map(|port| (name, port))
            })?;
            // The machine's name is an annotation, which must not reach another namespace's port.
            let owner = port.pod.as_deref().and_then(|pod| pod.split_once('/'));
            let usable = owner.is_none_or(|(of, _)| of == key.namespace) && vpc.subnets.contains_key(&port.switch);
            usable.then_some(Chosen { port: name, subnet: port.switch, addresses: port.addresses })
        };
        [None].into_iter().chain(vpc.attachments.iter().map(Some)).filter_map(on).collect()
    }

    fn ports_within(&self, key: &Key, pod: &Pod, router: &str, ranges: &NetSet) -> Vec<Chosen> {
        let mut ports = self.ports(key, pod, router);
        ports.retain(|port| port.addresses.iter().any(|address| ranges.contains(*address)));
        ports
    }
}

type PortsByPod = BTreeMap<Key, Box<[Chosen]>>;

#[derive(Debug, Default)]
pub struct Selection {
    gateways: BTreeMap<Key, (Chooser, PortsByPod)>,
}

impl Selection {
    /// The chosen pods of a gateway.
    pub fn pods(&self, gateway: &Key) -> impl Iterator<Item = &Key> {
        self.gateways.get(gateway).into_iter().flat_map(|(_, chosen)| chosen.keys())
    }

    /// Their ports.
    pub fn ports<'a>(&'a self, gateway: &Key) -> impl Iterator<Item = &'a Chosen> + use<'a> {
        self.gateways.get(gateway).into_iter().flat_map(|(_, chosen)| chosen.values().flatten())
    }

    pub fn chooser(&self, gateway: &Key) -> Option<&Chooser> {
        self.gateways.get(gateway).map(|(chooser, _)| chooser)
    }

    /// Chooses a gateway's pods afresh.
    pub fn scan(&mut self, gateway: &Key, chooser: Option<Chooser>, scene: &Scene) {
        let Some(chooser) = chooser else {
            self.gateways.remove(gateway);
            return;
        };
        let mut all: BTreeMap<Key, Vec<Chosen>> = BTreeMap::new();
        let mut add = |key: &Key, ports: Vec<Chosen>| {
            if !ports.is_empty() {
                all.entry(key.clone()).or_default().extend(ports);
            }
        };
        match &chooser {
            Chooser::Ports(ports) => {
                for name in ports {
                    if let Some((key, port)) = names::pods_of_port(name).last().zip(scene.fabric.port(name)) {
                        add(&key, vec![Chosen { port: name.clone(), subnet: port.switch, addresses: port.addresses }]);
                    }
                }
            }
            Chooser::Addresses { router, ranges } => {
                for (key, pod) in scene.cluster.pods.iter() {
                    add(key, scene.ports_within(key, pod, router, ranges));
                }
            }
            Chooser::Labels { router, sources } => {
                for namespace in scene.cluster.pods.namespaces() {
                    let labels = scene.namespace_labels(namespace);
                    let sources: Vec<_> = sources.iter().filter(|source| source.namespaces.matches(&labels)).collect();
                    if sources.is_empty() {
                        continue;
                    }
                    let pods = scene.cluster.pods.in_namespace(namespace);
                    for (key, pod) in pods.filter(|(_, pod)| sources.iter().any(|it| it.pods.matches(&pod.labels))) {
                        add(key, scene.ports(key, pod, router));
                    }
                }
            }
        }
        let all = all.into_iter().map(|(key, ports)| (key, ports.into())).collect();
        self.gateways.insert(gateway.clone(), (chooser, all));
    }

    /// Looks at one pod again, and adds the gateways whose choice changed to `changed`.
    pub fn review(&mut self, key: &Key, scene: &Scene, changed: &mut BTreeSet<Key>) {
        let (pod, labels) = (scene.cluster.pods.get(key), scene.namespace_labels(&key.namespace));
        for (gateway, (chooser, all)) in &mut self.gateways {
            let now = match chooser {
                Chooser::Labels { router, sources } => pod
                    .filter(|pod| sources.iter().any(|s| s.namespaces.matches(&labels) && s.pods.matches(&pod.labels)))
                    .map(|pod| scene.ports(key, pod, router)),
                Chooser::Addresses { router, ranges } => pod.map(|pod| scene.ports_within(key, pod, router, ranges)),
                Chooser::Ports(_) => all
                    .get(key)
                    .map(|old| old.iter().filter(|it| scene.fabric.port(&it.port).is_some()).cloned().collect()),
            };
            let now = now.filter(|ports| !ports.is_empty()).map(Vec::into_boxed_slice);
            if all.get(key) != now.as_ref() {
                match now {
                    Some(now) => all.insert(key.clone(), now),
                    None => all.remove(key),
                };
                changed.insert(gateway.clone());
            }
        }
    }
}
