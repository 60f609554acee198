//! What `plan` and `explain` know of the network: OVN itself, or a picture of it drawn from the Kubernetes API.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde_json::Value;

use super::live::Shelf;
use crate::{
    api::{
        Cluster, Key,
        gateway::{LABEL, status::BfdState},
        net::{Family, NetSet},
        views::{Budget, Deployment, EndpointSlice, ReplicaSet, Service, ServiceCidr, comma_list},
    },
    egress::plan::{Fabric, Port, Topology, names},
    input,
    ovn::{Action, Policy, Rows},
};

/// What planning reads, besides pods and what admission reads.
pub const PLANNED: &[Shelf] = &[
    Shelf::global::<ServiceCidr>(),
    Shelf::namespaced::<Service>(),
    Shelf::namespaced::<EndpointSlice>(),
    Shelf::labelled::<Deployment>(LABEL),
    Shelf::labelled::<ReplicaSet>(LABEL),
    Shelf::labelled::<Budget>(LABEL),
];

/// OVN as kube-ovn's pod annotations and Postern's gateway statuses describe it.
#[derive(Default)]
pub struct Picture {
    ports: BTreeMap<String, Port>,
    /// The port of each pod.
    pods: BTreeMap<Key, String>,
    /// Every address of a pod, on any network.
    held: BTreeSet<IpAddr>,
    up: BTreeSet<IpAddr>,
    /// Each gateway's next hops that carry traffic while their BFD sessions start.
    starting: BTreeMap<Key, Vec<IpAddr>>,
}

pub fn annotation<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    pod["metadata"]["annotations"][format!("ovn.kubernetes.io/{name}")].as_str().filter(|text| !text.is_empty())
}

impl Picture {
    /// Gives a pod its port, if kube-ovn has. One that names no subnet is put in `subnet`, if there is one.
    pub fn add_pod(&mut self, key: Key, pod: &Value, subnet: Option<&str>) {
        let annotations = pod["metadata"]["annotations"].as_object().into_iter().flatten();
        let allocated =
            annotations.filter(|(name, _)| name.ends_with(".kubernetes.io/ip_address")).map(|(_, list)| list);
        let reported = pod["status"]["podIPs"].as_array().into_iter().flatten().map(|entry| &entry["ip"]);
        let lists = allocated.chain(reported).chain([&pod["status"]["podIP"]]).filter_map(Value::as_str);
        self.held.extend(lists.flat_map(comma_list::<IpAddr>));
        self.add_attached_ports(&key, pod);
        let Some(switch) = annotation(pod, "logical_switch").or(subnet) else { return };
        let listed = annotation(pod, "ip_address").or(pod["status"]["podIP"].as_str()).unwrap_or_default();
        let addresses = comma_list(listed);
        let name = names::port(annotation(pod, "virtualmachine").unwrap_or(&key.name), &key.namespace);
        self.ports.insert(name.clone(), Port { addresses, switch: switch.into(), pod: Some(key.to_string()) });
        self.pods.insert(key, name);
    }

    /// Where kube-ovn is not the pod's primary network, one of these is its port.
    fn add_attached_ports(&mut self, key: &Key, pod: &Value) {
        let annotations = &pod["metadata"]["annotations"];
        for (name, switch) in annotations.as_object().into_iter().flatten() {
            let Some(provider) = name.strip_suffix(".ovn.kubernetes.io/logical_switch") else { continue };
            let value = |name: &str| annotations[format!("{provider}.ovn.kubernetes.io/{name}")].as_str();
            let name =
                format!("{}.{provider}.ovn", names::port(value("virtualmachine").unwrap_or(&key.name), &key.namespace));
            let (addresses, switch) =
                (comma_list(value("ip_address").unwrap_or_default()), switch.as_str().unwrap_or_default());
            self.ports.insert(name.clone(), Port { addresses, switch: switch.into(), pod: Some(key.to_string()) });
            self.pods.entry(key.clone()).or_insert(name);
        }
    }

    /// Takes any object of a cluster, and keeps what it says of ports.
    pub fn see(&mut self, object: &Value) {
        if object["kind"] == "Pod" {
            self.add_pod(input::key(object), object, None);
        }
    }

    /// Adds the gateways' sessions, and their pods' further ports.
    pub fn add_gateways(&mut self, cluster: &Cluster) {
        for (key, gateway) in cluster.gateways.iter() {
            for member in gateway.status.iter().flat_map(|status| &status.members) {
                let addresses = member.internal_ips.iter().filter_map(|address| address.parse::<IpAddr>().ok());
                match member.bfd {
                    BfdState::Up => self.up.extend(addresses),
                    BfdState::Starting => self.starting.entry(key.clone()).or_default().extend(addresses),
                    BfdState::Disabled | BfdState::Down => {}
                }
            }
        }
        for (key, pod) in cluster.pods.iter() {
            for (attachment, addresses) in pod.gateway.iter().flat_map(|pod| &pod.attached) {
                let port = Port { addresses: addresses.clone(), ..Port::default() };
                self.ports.entry(names::attached_port(key, attachment)).or_insert(port);
            }
        }
    }

    /// The addresses that pods have.
    pub fn held(&self) -> impl Iterator<Item = IpAddr> {
        self.held.iter().chain(self.ports.values().flat_map(|port| &port.addresses)).copied()
    }

    pub fn port_of(&self, pod: &Key) -> Option<&Port> {
        self.ports.get(self.pods.get(pod)?)
    }
}

impl Fabric for Picture {
    fn port(&self, name: &str) -> Option<Port> {
        self.ports.get(name).cloned()
    }

    fn session_up(&self, _: &str, peer: IpAddr) -> bool {
        self.up.contains(&peer)
    }

    /// A status tells only which next hops are not gated yet.
    fn rows(&self, gateway: &Key) -> Option<Rows> {
        let action = Action::Reroute { next_hops: self.starting.get(gateway)?.clone(), bfd: false };
        let policy = Policy { name: String::new(), priority: 0, expression: String::new(), action };
        Some(Rows { policies: vec![policy], ..Rows::default() })
    }

    fn owners(&self) -> Vec<Key> {
        Vec::new()
    }
}

/// The destinations of a family that a gateway can capture, in the default VPC or in a custom one.
pub fn outside(family: Family, topology: &Topology, in_default_vpc: bool) -> NetSet {
    NetSet::from_iter([family.everything()]).without(topology.uncaptured(in_default_vpc))
}

/// A part of `outside`, in whichever way is shorter to say.
pub fn describe(part: &NetSet, outside: &NetSet) -> String {
    let list = |set: &NetSet| super::output::some_of(set.networks());
    let missing = outside.without(part);
    if missing.is_empty() {
        "anywhere outside".into()
    } else if missing.networks().len() < part.networks().len() {
        format!("anywhere outside but {}", list(&missing))
    } else {
        list(part)
    }
}
