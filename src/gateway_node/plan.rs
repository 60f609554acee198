//! Which nodes get a Gateway, and the writes that make it so.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use serde_json::json;

use super::admit::tunnel_end;
use crate::{
    api::{
        Cluster, Key,
        views::{AntreaGateway, Candidacy, Node},
    },
    runtime::{Plan, Write, events::Notice},
};

/// Which of its addresses a node shows to other clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Precedence {
    #[value(alias = "private")]
    Internal,
    #[value(alias = "public")]
    External,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub namespace: String,
    pub precedence: Precedence,
    /// A Gateway for every annotated node, Ready or not, in place of one for the cluster.
    pub per_node: bool,
    pub service_cidr: Option<IpNet>,
}

/// What the controller knows that the cluster does not show.
#[derive(Debug, Default)]
pub struct Memory {
    /// The node last chosen, which keeps its place if someone deletes its Gateway.
    pub holder: Option<String>,
    /// The Service range, as an API server without ServiceCIDR objects told it.
    pub service_cidr: Option<IpNet>,
}

#[derive(Clone, Copy, Debug)]
pub struct Ends {
    gateway: IpAddr,
    internal: IpAddr,
}

impl Config {
    pub fn service_cidr(&self, cluster: &Cluster, memory: &Memory) -> Option<IpNet> {
        let published =
            || cluster.service_cidrs.named("kubernetes")?.cidrs().iter().find(|it| it.addr().is_ipv4()).copied();
        self.service_cidr.or_else(published).or(memory.service_cidr)
    }

    /// The nodes that could have a Gateway, by name.
    pub fn eligible<'a>(&self, cluster: &'a Cluster) -> BTreeMap<&'a str, Ends> {
        let nodes = cluster.nodes.iter().filter(|(_, node)| node.ready || self.per_node);
        nodes.filter_map(|(key, node)| Some((&*key.name, self.ends(node, node.candidacy.as_ref()?).ok()?))).collect()
    }

    /// The nodes that should have one.
    pub fn chosen<'a>(&self, cluster: &'a Cluster, memory: &Memory) -> BTreeMap<&'a str, Ends> {
        let mut eligible = self.eligible(cluster);
        if !self.per_node {
            let present = cluster.antrea_gateways.in_namespace(&self.namespace).map(|(key, _)| &*key.name);
            let mut claims = present.chain(memory.holder.as_deref()).chain(eligible.keys().copied());
            let holder = claims.find(|name| eligible.contains_key(name)).map(String::from);
            eligible.retain(|name, _| holder.as_deref() == Some(name));
        }
        eligible
    }

    fn ends(&self, node: &Node, candidacy: &Candidacy) -> Result<Ends, String> {
        // Antrea takes the last of a type, but its tunnels between clusters carry only IPv4.
        let pick = |all: &[IpAddr], kind| {
            let address = all.iter().rfind(|address| address.is_ipv4()).or(all.last());
            let address = address.ok_or_else(|| format!("the node has no {kind}"))?;
            tunnel_end(&address.to_string()).map_err(|reason| format!("its {kind}: {reason}"))
        };
        let internal = pick(&node.internal_ips, "InternalIP")?;
        let gateway = match (&candidacy.gateway_ip, self.precedence) {
            (Some(text), _) => tunnel_end(text).map_err(|reason| format!("{OVERRIDE}: {reason}"))?,
            (None, Precedence::Internal) => internal,
            (None, Precedence::External) => pick(&node.external_ips, "ExternalIP")
                .map_err(|reason| format!("{reason}; set {OVERRIDE}, or use the precedence internal"))?,
        };
        Ok(Ends { gateway, internal })
    }
}

const OVERRIDE: &str = "the annotation multicluster.antrea.io/gateway-ip";

pub fn plan(cluster: &Cluster, config: &Config, memory: &Memory) -> Plan<Write> {
    let mut plan = Plan::default();
    for (key, node) in cluster.nodes.iter() {
        if let Some(Err(reason)) = node.candidacy.as_ref().map(|candidacy| config.ends(node, candidacy)) {
            let notice = Notice::warning("InvalidGatewayNode", format!("cannot be a gateway: {reason}"));
            plan.reports.push(notice.about::<Node>(key, &node.uid));
        }
    }

    let chosen = config.chosen(cluster, memory);
    let present = || cluster.antrea_gateways.in_namespace(&config.namespace);
    for (key, gateway) in present() {
        let metadata = &gateway.metadata;
        if metadata.is_terminating() {
            let message =
                format!("no Gateway replaces this one until its finalizers go: {}", metadata.finalizers.join(", "));
            plan.reports
                .push(Notice::warning("GatewayTerminating", message).about::<AntreaGateway>(key, &metadata.uid));
        } else if !chosen.contains_key(&*key.name) {
            plan.steps.push(Write::delete::<AntreaGateway>(key, &metadata.resource_version));
        }
    }

    let range = config.service_cidr(cluster, memory).map(|range| range.to_string());
    for (name, Ends { gateway, internal }) in chosen {
        let key = Key::new(&config.namespace, name);
        let (gateway, internal) = (gateway.to_string(), internal.to_string());
        let fields = |range: &str| json!({"gatewayIP": gateway, "internalIP": internal, "serviceCIDR": range});
        match (cluster.antrea_gateways.get(&key), &range) {
            (Some(it), _) if !it.metadata.is_terminating() => {
                let range = range.as_ref().unwrap_or(&it.service_cidr);
                if (&it.gateway_ip, &it.internal_ip, &it.service_cidr) != (&gateway, &internal, range) {
                    plan.steps.push(Write::patch::<AntreaGateway>(&key, &it.metadata.resource_version, fields(range)));
                }
            }
            // Agents take the first Gateway that they list, so the old one must be gone.
            (None, Some(range)) if config.per_node || present().next().is_none() => {
                plan.steps.push(Write::create::<AntreaGateway>(&key, fields(range)));
                let notice = Notice::normal("GatewayChosen", format!("chosen to face other clusters, at {gateway}"));
                plan.reports
                    .extend(cluster.nodes.named(name).map(|it| notice.about::<Node>(&Key::global(name), &it.uid)));
            }
            _ => {}
        }
    }
    plan
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn config() -> Config {
        let service_cidr = "10.96.0.0/12".parse().ok();
        Config { namespace: "kube-system".into(), precedence: Precedence::Internal, per_node: false, service_cidr }
    }

    fn node(name: &str, ready: &str, internal: &[&str]) -> Value {
        let addresses: Vec<_> = internal.iter().map(|it| json!({"type": "InternalIP", "address": it})).collect();
        json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": name, "annotations": {"multicluster.antrea.io/gateway": "false"}},
            "status": {"addresses": addresses, "conditions": [{"type": "Ready", "status": ready}]},
        })
    }

    fn gateway(name: &str, address: &str) -> Value {
        json!({
            "apiVersion": "multicluster.crd.antrea.io/v1alpha1", "kind": "Gateway",
            "metadata": {"namespace": "kube-system", "name": name},
            "gatewayIP": address, "internalIP": address, "serviceCIDR": "10.96.0.0/12",
        })
    }

    fn planned(objects: &[Value], config: &Config, memory: &Memory) -> Plan<Write> {
        let mut cluster = Cluster::default();
        for object in objects {
            assert!(cluster.insert_manifest(object).unwrap());
        }
        plan(&cluster, config, memory)
    }

    fn steps(objects: &[Value], config: &Config) -> Vec<String> {
        planned(objects, config, &Memory::default()).steps.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn the_lowest_ready_name_is_chosen_unless_another_held_the_place() {
        let nodes =
            [node("a", "Unknown", &["10.0.0.1"]), node("b", "True", &["10.0.0.2"]), node("c", "True", &["10.0.0.3"])];
        assert_eq!(steps(&nodes, &config()), ["create Gateway kube-system/b"]);
        let memory = Memory { holder: Some("c".into()), service_cidr: None };
        assert_eq!(planned(&nodes, &config(), &memory).steps[0].key.name, "c");
        assert_eq!(steps(&nodes, &Config { per_node: true, ..config() }).len(), 3);
    }

    #[test]
    fn gateways_left_from_one_for_each_node_are_removed() {
        let objects = [
            node("a", "True", &["10.0.0.1"]),
            node("b", "True", &["10.0.0.2"]),
            gateway("a", "10.0.0.1"),
            gateway("b", "10.0.0.2"),
            gateway("gone", "10.0.0.3"),
        ];
        assert_eq!(steps(&objects, &config()), ["delete Gateway kube-system/b", "delete Gateway kube-system/gone"]);
    }

    #[test]
    fn a_dual_stack_node_uses_its_last_ipv4_address() {
        let plan = planned(&[node("a", "True", &["10.0.0.1", "10.0.0.2", "fd00::1"])], &config(), &Memory::default());
        assert_eq!([&plan.steps[0].body["gatewayIP"], &plan.steps[0].body["internalIP"]], ["10.0.0.2"; 2]);
    }

    #[test]
    fn a_terminating_gateway_is_neither_updated_nor_joined_by_another() {
        let mut leaving = gateway("a", "10.0.0.9");
        leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        for name in ["a", "b"] {
            let plan = planned(&[node(name, "True", &["10.0.0.1"]), leaving.clone()], &config(), &Memory::default());
            assert_eq!((plan.steps.len(), &*plan.reports[0].notice.reason), (0, "GatewayTerminating"));
        }
    }

    #[test]
    fn an_invalid_node_loses_its_gateway_even_where_each_has_one() {
        let config = Config { precedence: Precedence::External, per_node: true, ..config() };
        let plan = planned(&[node("a", "True", &["10.0.0.1"]), gateway("a", "10.0.0.1")], &config, &Memory::default());
        assert_eq!(plan.steps[0].to_string(), "delete Gateway kube-system/a");
        assert!(plan.reports[0].notice.message.contains("the node has no ExternalIP; set the annotation"));
    }

    #[test]
    fn an_unknown_service_range_makes_no_gateway_and_spoils_none() {
        let (config, node) = (Config { service_cidr: None, ..config() }, node("a", "True", &["10.0.0.1"]));
        assert_eq!(steps(std::slice::from_ref(&node), &config), [""; 0]);
        let plan = planned(&[node, gateway("a", "10.0.0.9")], &config, &Memory::default());
        assert_eq!(plan.steps[0].body["serviceCIDR"], "10.96.0.0/12");
    }
}
