//! The writes that put the Gateway, or Antrea's annotation, on the chosen node.

use serde_json::json;

use super::choice::{Addresses, Config, Unfit};
use crate::{
    api::{
        ApiWrite, Cluster, Key, Notice, Subject,
        views::{AntreaGateway, Candidacy, Node},
    },
    runtime::step::{Goal, Plan},
};

pub fn plan(cluster: &Cluster, config: &Config, holder: Option<&str>) -> Plan<ApiWrite> {
    let mut plan = Plan::default();
    for (key, node) in cluster.nodes.iter() {
        if let Err(Unfit::Address(reason)) = config.judge(node) {
            let notice = Notice::warning("InvalidGatewayNode", format!("cannot be a gateway: {reason}"));
            plan.events.push(notice.about::<Node>(key, &node.uid));
        }
    }
    let chosen = config.chosen(cluster, holder);
    let uid = chosen.and_then(|(name, _)| Some(&cluster.nodes.named(name)?.uid));
    let node = chosen.zip(uid).map(|((name, _), uid)| Subject::of::<Node>(&Key::global(name), uid));
    let notices = match chosen {
        Some((name, _)) if config.annotates() => annotations(cluster, name, &mut plan),
        // The node that has the annotation may come back.
        None if config.annotates() => None,
        _ => gateways(cluster, config, chosen, &mut plan),
    };
    plan.events.extend(node.clone().zip(notices).map(|(node, notice)| node.event(notice)));
    let mut present = cluster.antrea_gateways.in_namespace(&config.namespace);
    let subject = node.or_else(|| present.next().map(|(key, it)| Subject::of::<AntreaGateway>(key, &it.metadata.uid)));
    plan.goal = subject.map(|subject| (Goal::new(&(chosen, uid, service_cidr(cluster, config))), subject));
    plan
}

fn service_cidr(cluster: &Cluster, config: &Config) -> Option<String> {
    let published =
        || cluster.service_cidrs.named("kubernetes")?.cidrs().iter().find(|it| it.addr().is_ipv4()).copied();
    config.service_cidr.map(Into::into).or_else(published).map(|range| range.to_string())
}

/// Returns what to tell the chosen node.
fn annotations(cluster: &Cluster, chosen: &str, plan: &mut Plan<ApiWrite>) -> Option<Notice> {
    let write = |key, node: &Node, value| ApiWrite::annotate::<Node>(key, &node.uid, Candidacy::ANNOTATION, value);
    // The successor comes first, so that Antrea has one when it drops the old node.
    let successor = cluster.nodes.iter().find(|(key, node)| key.name == chosen && !node.candidacy.is_wanted());
    plan.steps.extend(successor.map(|(key, node)| write(key, node, Some("true"))));
    let others = cluster.nodes.iter().filter(|(key, node)| key.name != chosen && node.candidacy.annotation.is_some());
    plan.steps.extend(others.map(|(key, node)| write(key, node, None)));
    successor.map(|_| Notice::normal("GatewayChosen", "annotated to face other clusters"))
}

/// Returns what to tell the chosen node.
fn gateways(
    cluster: &Cluster,
    config: &Config,
    chosen: Option<(&str, Addresses)>,
    plan: &mut Plan<ApiWrite>,
) -> Option<Notice> {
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

    let ((name, Addresses { gateway, internal }), range) = (chosen?, service_cidr(cluster, config));
    let (key, gateway, internal) = (Key::new(&config.namespace, name), gateway.to_string(), internal.to_string());
    let fields = |range: &str| json!({"gatewayIP": gateway, "internalIP": internal, "serviceCIDR": range});
    match (cluster.antrea_gateways.get(&key), &range) {
        (Some(it), _) if !it.metadata.is_terminating() => {
            let range = range.as_ref().unwrap_or(&it.service_cidr);
            if (&it.gateway_ip, &it.internal_ip, &it.service_cidr) != (&gateway, &internal, range) {
                plan.steps.push(ApiWrite::patch::<AntreaGateway>(&key, &it.metadata.resource_version, fields(range)));
            }
        }
        // Agents take the first Gateway that they list, so the old one must be gone.
        (None, Some(range)) if present().next().is_none() => {
            plan.steps.push(ApiWrite::create::<AntreaGateway>(&key, fields(range)));
            return Some(Notice::normal("GatewayChosen", format!("chosen to face other clusters, at {gateway}")));
        }
        _ => {}
    }
    let message = "the cluster has no IPv4 ServiceCIDR named kubernetes; set modules.gatewayNode.serviceCIDR";
    range.is_none().then(|| Notice::warning("ServiceCIDRUnknown", message))
}
