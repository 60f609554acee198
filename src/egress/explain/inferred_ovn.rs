//! What the Kubernetes API tells of OVN, for commands that have no access to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde_json::Value;

use crate::{
    api::{Cluster, Key, gateway::status::BfdState, views::comma_list},
    egress::names,
    input,
    ovn::{Action, OvnView, Port, RouterPort, Rows},
};

/// OVN as kube-ovn's pod annotations and Postern's gateway statuses describe it.
#[derive(Default)]
pub struct InferredOvn {
    ports: BTreeMap<String, Port>,
    /// The port of each pod.
    pods: BTreeMap<Key, String>,
    /// Every address of a pod, on any network.
    held: BTreeSet<IpAddr>,
    up: BTreeSet<IpAddr>,
    /// For each gateway, a reroute to each replica that serves.
    actions: BTreeMap<Key, Vec<Action>>,
}

pub fn annotation<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    pod["metadata"]["annotations"][format!("ovn.kubernetes.io/{name}")].as_str().filter(|text| !text.is_empty())
}

impl InferredOvn {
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
                self.up.extend(addresses.clone().filter(|_| member.bfd == BfdState::Up));
                let reroute = Action::Reroute { next_hops: addresses.collect(), bfd: member.bfd == BfdState::Up };
                self.actions.entry(key.clone()).or_default().extend(member.serving.then_some(reroute));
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

    pub fn port_of(&self, pod: &Key) -> Option<(&String, &Port)> {
        self.ports.get_key_value(self.pods.get(pod)?)
    }
}

impl OvnView for InferredOvn {
    fn port(&self, name: &str) -> Option<Port> {
        self.ports.get(name).cloned()
    }

    fn ports_on(&self, switch: &str) -> Vec<String> {
        self.ports.iter().filter(|(_, port)| port.switch == switch).map(|(name, _)| name.clone()).collect()
    }

    /// The one that kube-ovn makes.
    fn ports_to_routers(&self, switch: &str, router: &str) -> Vec<String> {
        vec![format!("{switch}-{router}")]
    }

    /// A port that kube-ovn has reported is taken to exist.
    fn router_port(&self, _: &str) -> Option<RouterPort> {
        Some(RouterPort::default())
    }

    fn is_session_up(&self, _: &str, peer: IpAddr) -> bool {
        self.up.contains(&peer)
    }

    fn session_owner(&self, _: &str, _: IpAddr) -> Option<Key> {
        None
    }

    fn actions(&self, gateway: &Key, _: u16) -> Vec<Action> {
        self.actions.get(gateway).cloned().unwrap_or_default()
    }

    fn north_gateway_sources(&self) -> Vec<IpAddr> {
        Vec::new()
    }

    fn shows_rows(&self) -> bool {
        false
    }

    fn rows(&self, _: &Key) -> Option<Rows> {
        None
    }

    fn owners(&self) -> Vec<Key> {
        Vec::new()
    }
}
