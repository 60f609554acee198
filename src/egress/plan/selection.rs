//! Which pods each gateway's selectors choose.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use super::{Fabric, crews::Crews, names};
use crate::{
    api::{Cluster, Key, Labels, views::Pod},
    egress::spec::PodSource,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Chooser {
    Labels {
        vpc: String,
        sources: Vec<PodSource>,
    },
    /// The ports that were chosen when the spec could last be followed.
    Ports(BTreeSet<String>),
}

/// A chosen pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chosen {
    pub port: String,
    pub addresses: Vec<IpAddr>,
}

/// Everything that a choice depends on, besides the selectors.
pub struct Scene<'a> {
    pub cluster: &'a Cluster,
    pub fabric: &'a dyn Fabric,
    pub crews: &'a Crews,
    pub default_vpc: &'a str,
}

impl Scene<'_> {
    pub fn namespace_labels(&self, name: &str) -> Cow<'_, Labels> {
        // A pod's event can overtake its namespace's.
        let unseen = || Cow::Owned([("kubernetes.io/metadata.name", name)].into_iter().collect());
        self.cluster.namespaces.named(name).map_or_else(unseen, |namespace| Cow::Borrowed(&namespace.labels))
    }

    /// The pod's port, if the pod can be chosen by a gateway of `vpc`. It exists before the pod's containers do.
    fn admit(&self, key: &Key, pod: &Pod, vpc: &str) -> Option<Chosen> {
        if !pod.live || self.crews.gateway_of(key).is_some() {
            return None;
        }
        let mut names = [key.name.as_str()].into_iter().chain(pod.machine.as_deref());
        let (name, port) = names.find_map(|name| {
            let name = names::port(name, &key.namespace);
            self.fabric.port(&name).map(|port| (name, port))
        })?;
        // The machine's name is an annotation, which must not reach another namespace's port.
        let ours = port.pod.as_deref().and_then(|pod| pod.split_once('/')).is_none_or(|(of, _)| of == key.namespace);
        let in_vpc = self.cluster.subnets.named(&port.switch)?.vpc_or(self.default_vpc) == vpc;
        (ours && in_vpc).then_some(Chosen { port: name, addresses: port.addresses })
    }
}

#[derive(Debug, Default)]
pub struct Selection {
    gateways: BTreeMap<Key, (Chooser, BTreeMap<Key, Chosen>)>,
}

impl Selection {
    /// The chosen pods of a gateway.
    pub fn of(&self, gateway: &Key) -> impl Iterator<Item = (&Key, &Chosen)> + Clone {
        self.gateways.get(gateway).into_iter().flat_map(|(_, chosen)| chosen)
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
        let mut all = BTreeMap::new();
        match &chooser {
            Chooser::Ports(ports) => all.extend(ports.iter().filter_map(|port| {
                let addresses = scene.fabric.port(port)?.addresses;
                Some((names::pods_of_port(port).next()?, Chosen { port: port.clone(), addresses }))
            })),
            Chooser::Labels { vpc, sources } => {
                for namespace in scene.cluster.pods.namespaces() {
                    let labels = scene.namespace_labels(namespace);
                    let sources: Vec<_> = sources.iter().filter(|source| source.namespaces.matches(&labels)).collect();
                    if sources.is_empty() {
                        continue;
                    }
                    let pods = scene.cluster.pods.in_namespace(namespace);
                    let matching =
                        pods.filter(|(_, pod)| sources.iter().any(|source| source.pods.matches(&pod.labels)));
                    all.extend(matching.filter_map(|(key, pod)| Some((key.clone(), scene.admit(key, pod, vpc)?))));
                }
            }
        }
        self.gateways.insert(gateway.clone(), (chooser, all));
    }

    /// Looks at one pod again, and adds the gateways whose choice changed to `changed`.
    pub fn review(&mut self, key: &Key, scene: &Scene, changed: &mut BTreeSet<Key>) {
        let (pod, labels) = (scene.cluster.pods.get(key), scene.namespace_labels(&key.namespace));
        for (gateway, (chooser, all)) in &mut self.gateways {
            let now = match chooser {
                Chooser::Labels { vpc, sources } => pod
                    .filter(|pod| sources.iter().any(|s| s.namespaces.matches(&labels) && s.pods.matches(&pod.labels)))
                    .and_then(|pod| scene.admit(key, pod, vpc)),
                Chooser::Ports(_) => all.get(key).filter(|old| scene.fabric.port(&old.port).is_some()).cloned(),
            };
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
