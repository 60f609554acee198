//! Which node gets the Gateway, and the writes that make it so.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use serde_json::json;

use super::admit::tunnel_end;
use crate::{
    api::{
        ApiWrite, Cluster, Key, Notice,
        views::{AntreaGateway, Candidacy, Node},
    },
    runtime::step::Plan,
};

/// Which of its addresses a node shows to other clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Precedence {
    Internal,
    External,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub namespace: String,
    pub precedence: Precedence,
    pub service_cidr: Option<IpNet>,
}

#[derive(Clone, Copy, Debug)]
pub struct GatewayAddresses {
    gateway: IpAddr,
    internal: IpAddr,
}

impl Config {
    fn service_cidr(&self, cluster: &Cluster) -> Option<IpNet> {
        let published =
            || cluster.service_cidrs.named("kubernetes")?.cidrs().iter().find(|it| it.addr().is_ipv4()).copied();
        self.service_cidr.or_else(published)
    }

    /// The nodes that could have a Gateway, by name.
    pub fn eligible<'a>(&self, cluster: &'a Cluster) -> BTreeMap<&'a str, GatewayAddresses> {
        let nodes = cluster.nodes.iter().filter(|(_, node)| node.ready);
        nodes
            .filter_map(|(key, node)| Some((&*key.name, self.addresses(node, node.candidacy.as_ref()?).ok()?)))
            .collect()
    }

    /// The node that should have it. One that has it keeps it, and so does the last `holder`.
    pub fn chosen<'a>(&self, cluster: &'a Cluster, holder: Option<&str>) -> Option<(&'a str, GatewayAddresses)> {
        let eligible = self.eligible(cluster);
        let present = cluster.antrea_gateways.in_namespace(&self.namespace).map(|(key, _)| &*key.name);
        let kept = present.chain(holder).find_map(|name| eligible.get_key_value(name));
        kept.or(eligible.first_key_value()).map(|(name, addresses)| (*name, *addresses))
    }

    fn addresses(&self, node: &Node, candidacy: &Candidacy) -> Result<GatewayAddresses, String> {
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
        Ok(GatewayAddresses { gateway, internal })
    }
}

const OVERRIDE: &str = "the annotation multicluster.antrea.io/gateway-ip";

pub fn plan(cluster: &Cluster, config: &Config, holder: Option<&str>) -> Plan<ApiWrite> {
    let mut plan = Plan::default();
    for (key, node) in cluster.nodes.iter() {
        if let Some(Err(reason)) = node.candidacy.as_ref().map(|candidacy| config.addresses(node, candidacy)) {
            let notice = Notice::warning("InvalidGatewayNode", format!("cannot be a gateway: {reason}"));
            plan.events.push(notice.about::<Node>(key, &node.uid));
        }
    }

    let chosen = config.chosen(cluster, holder);
    let present = || cluster.antrea_gateways.in_namespace(&config.namespace);
    for (key, gateway) in present() {
        let metadata = &gateway.metadata;
        if metadata.is_terminating() {
            let message =
                format!("no Gateway replaces this one until its finalizers go: {}", metadata.finalizers.join(", "));
            plan.events.push(Notice::warning("GatewayTerminating", message).about::<AntreaGateway>(key, &metadata.uid));
        } else if chosen.is_none_or(|(name, _)| name != key.name) {
            plan.steps.push(ApiWrite::delete::<AntreaGateway>(key, &metadata.resource_version));
        }
    }

    let range = config.service_cidr(cluster).map(|range| range.to_string());
    if let Some((node, (name, _))) =
        chosen.filter(|_| range.is_none()).and_then(|it| Some((cluster.nodes.named(it.0)?, it)))
    {
        let message = "the cluster has no IPv4 ServiceCIDR named kubernetes; set modules.gatewayNode.serviceCIDR";
        plan.events.push(Notice::warning("ServiceCIDRUnknown", message).about::<Node>(&Key::global(name), &node.uid));
    }
    if let Some((name, GatewayAddresses { gateway, internal })) = chosen {
        let key = Key::new(&config.namespace, name);
        let (gateway, internal) = (gateway.to_string(), internal.to_string());
        let fields = |range: &str| json!({"gatewayIP": gateway, "internalIP": internal, "serviceCIDR": range});
        match (cluster.antrea_gateways.get(&key), &range) {
            (Some(it), _) if !it.metadata.is_terminating() => {
                let range = range.as_ref().unwrap_or(&it.service_cidr);
                if (&it.gateway_ip, &it.internal_ip, &it.service_cidr) != (&gateway, &internal, range) {
                    plan.steps.push(ApiWrite::patch::<AntreaGateway>(
                        &key,
                        &it.metadata.resource_version,
                        fields(range),
                    ));
                }
            }
            // Agents take the first Gateway that they list, so the old one must be gone.
            (None, Some(range)) if present().next().is_none() => {
                plan.steps.push(ApiWrite::create::<AntreaGateway>(&key, fields(range)));
                let notice = Notice::normal("GatewayChosen", format!("chosen to face other clusters, at {gateway}"));
                plan.events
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
        Config { namespace: "kube-system".into(), precedence: Precedence::Internal, service_cidr }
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

    fn planned(objects: &[Value], config: &Config, holder: Option<&str>) -> Plan<ApiWrite> {
        let mut cluster = Cluster::default();
        for object in objects {
            assert!(cluster.insert_manifest(object).unwrap());
        }
        plan(&cluster, config, holder)
    }

    fn steps(objects: &[Value], config: &Config) -> Vec<String> {
        planned(objects, config, None).steps.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn the_lowest_ready_name_is_chosen_unless_another_held_the_place() {
        let nodes =
            [node("a", "Unknown", &["10.0.0.1"]), node("b", "True", &["10.0.0.2"]), node("c", "True", &["10.0.0.3"])];
        assert_eq!(steps(&nodes, &config()), ["create Gateway kube-system/b"]);
        assert_eq!(planned(&nodes, &config(), Some("c")).steps[0].key.name, "c");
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
        let plan = planned(&[node("a", "True", &["10.0.0.1", "10.0.0.2", "fd00::1"])], &config(), None);
        assert_eq!([&plan.steps[0].body["gatewayIP"], &plan.steps[0].body["internalIP"]], ["10.0.0.2"; 2]);
    }

    #[test]
    fn a_terminating_gateway_is_neither_updated_nor_joined_by_another() {
        let mut leaving = gateway("a", "10.0.0.9");
        leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        for name in ["a", "b"] {
            let plan = planned(&[node(name, "True", &["10.0.0.1"]), leaving.clone()], &config(), None);
            assert_eq!((plan.steps.len(), &*plan.events[0].notice.reason), (0, "GatewayTerminating"));
        }
    }

    #[test]
    fn an_invalid_node_loses_its_gateway() {
        let config = Config { precedence: Precedence::External, ..config() };
        let plan = planned(&[node("a", "True", &["10.0.0.1"]), gateway("a", "10.0.0.1")], &config, None);
        assert_eq!(plan.steps[0].to_string(), "delete Gateway kube-system/a");
        assert!(plan.events[0].notice.message.contains("the node has no ExternalIP; set the annotation"));
    }

    #[test]
    fn an_unknown_service_range_makes_no_gateway_and_spoils_none() {
        let (config, node) = (Config { service_cidr: None, ..config() }, node("a", "True", &["10.0.0.1"]));
        assert_eq!(steps(std::slice::from_ref(&node), &config), [""; 0]);
        let plan = planned(&[node, gateway("a", "10.0.0.9")], &config, None);
        assert_eq!(plan.steps[0].body["serviceCIDR"], "10.96.0.0/12");
    }
}
