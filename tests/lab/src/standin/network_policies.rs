//! Network policies, as port groups and ACLs. Peers are pods and `ipBlock`s without `except`, and ports are numbers.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::ipam::Lease;
use super::transaction::{GROUP, SWITCH_PORT, Wanted, id};
use super::{field, selects};
use crate::api::Json;

pub struct Workloads<'a> {
    pub namespaces: &'a [Value],
    pub pods: &'a [Value],
    pub leases: &'a BTreeMap<String, Lease>,
}

impl Workloads<'_> {
    /// The ports of the pods that a peer of a policy in `home` selects.
    fn ports(&self, home: &Value, peer: &Value) -> Vec<(&String, &Lease)> {
        let in_scope = |namespace: &Value| match &peer["namespaceSelector"] {
            Value::Null => namespace == home,
            selector => self.namespaces.iter().any(|it| namespace == it.name() && selects(selector, it)),
        };
        let pods = self
            .pods
            .iter()
            .filter(|pod| in_scope(&pod["metadata"]["namespace"]) && selects(&peer["podSelector"], pod));
        let port = |pod: &Value| format!("{}.{}", pod.name(), pod["metadata"]["namespace"].text());
        pods.filter_map(|pod| self.leases.get_key_value(&port(pod))).collect()
    }

    /// What one rule allows. `end` is the peers' side of a packet.
    fn rule(&self, home: &Value, peers: &[Value], ports: &[Value], end: &str) -> String {
        let networks = peers.iter().flat_map(|peer| -> Vec<IpNet> {
            if let Ok(block) = peer["ipBlock"]["cidr"].text().parse() {
                return vec![block];
            }
            self.ports(home, peer).iter().flat_map(|(_, lease)| &lease.addresses).map(|ip| (*ip).into()).collect()
        });
        let networks = networks.map(|network| format!("{}.{end} == {network}", field(network.addr())));
        let numbers =
            ports.iter().map(|port| format!("{}.dst == {}", port["protocol"].text().to_lowercase(), port["port"]));
        let any = |listed: &[Value], terms: Vec<String>| match listed {
            [] => "ip".to_owned(),
            _ => format!("({})", [vec!["0".into()], terms].concat().join(" || ")),
        };
        format!("{} && {}", any(peers, networks.collect()), any(ports, numbers.collect()))
    }
}

impl Wanted {
    pub fn network_policy(&mut self, policy: &Value, workloads: &Workloads) {
        let (home, spec) = (&policy["metadata"]["namespace"], &policy["spec"]);
        let prefix = if policy.name().starts_with(|first: char| first.is_ascii_digit()) { "np" } else { "" };
        let group = format!("{prefix}{}.{}", policy.name(), home.text()).replace('-', ".");
        let mut acls = Vec::new();
        for kind in spec["policyTypes"].items() {
            let [rules, peers, direction, port, end] = match kind.text() {
                "Ingress" => ["ingress", "from", "to-lport", "outport", "src"],
                _ => ["egress", "to", "from-lport", "inport", "dst"],
            };
            acls.push(self.acl(&group, direction, 2000, &format!("{port} == @{group} && ip"), "drop"));
            for rule in spec[rules].items() {
                let allowed = workloads.rule(home, rule[peers].items(), rule["ports"].items(), end);
                acls.push(self.acl(
                    &group,
                    direction,
                    2001,
                    &format!("{port} == @{group} && {allowed}"),
                    "allow-related",
                ));
            }
        }
        acls.sort();
        acls.dedup();
        let ports = workloads.ports(home, spec).into_iter();
        let ports = ports.map(|(name, lease)| id(SWITCH_PORT, &lease.subnet, &json!({"name": name}))).collect();
        let row = self.add(GROUP, "", json!({"name": group}));
        row.ids = vec![("np", format!("{}/{}", home.text(), policy.name()))];
        row.references = vec![("acls", acls), ("ports", ports)];
    }
}
