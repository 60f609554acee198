//! What a cluster would add to a folder of manifests: kube-ovn's defaults, its statuses and free addresses.

use std::{collections::BTreeSet, net::IpAddr};

use serde_json::json;

use crate::{
    api::{
        Cluster, Key, View,
        gateway::v2,
        net::Family,
        views::{Attachment, Provider, Subnet, Vpc, comma_list},
    },
    egress::{Config, explain::InferredOvn, names::CLUSTER_DNS},
    input::{self, Document},
    ovn::Northbound,
};

const SUBNET: &str = "ovn-default";
const PODS: &str = "10.16.0.0/16";
const SERVICES: &str = "10.96.0.0/12";
const NAME_SERVER: &str = "10.96.0.10";
const BFD_PORT: &str = "10.255.255.255";
const DUAL_STACK_BFD_PORT: &str = "10.255.255.255,fd00:ffff::ffff";

/// Completes the cluster, and returns what had to be guessed.
pub fn complete(
    cluster: &mut Cluster,
    inferred: &mut InferredOvn,
    config: &Config,
    documents: &[Document],
    namespace: &str,
) -> anyhow::Result<Vec<String>> {
    let mut guesses = Vec::new();
    let router = config.admit.cluster_router.clone();
    let default_of = |cluster: &Cluster, vpc: &str| {
        let marked = cluster.subnets.iter().find(|(_, subnet)| subnet.default && subnet.vpc_or(&router) == vpc);
        marked.map(|(key, _)| key.name.clone()).or((vpc == router).then(|| SUBNET.into()))
    };
    let names = cluster.vpcs.iter().map(|(key, _)| key.name.clone()).chain([router.clone()]);
    for name in names.collect::<BTreeSet<_>>() {
        let given = cluster.vpcs.named(&name).cloned();
        if given.as_ref().is_some_and(|vpc| !vpc.router.is_empty()) {
            continue;
        }
        let is_it =
            |document: &&Document| document.kind() == Vpc::KIND.name && input::key(&document.value).name == name;
        let port = documents.iter().rfind(is_it).map(|document| &document.value["spec"]["bfdPort"]);
        let mut address = port.filter(|port| port["enabled"] == true).and_then(|port| port["ip"].as_str());
        if given.is_none() && cluster.gateways.iter().any(|(_, gateway)| gateway.spec.bfd.enabled == Some(true)) {
            let mut subnets = cluster.subnets.iter().map(|(_, subnet)| subnet);
            let has_ipv6 = subnets.any(|subnet| subnet.vpc_or(&router) == name && subnet.block(Family::V6).is_some());
            let guess = if has_ipv6 { DUAL_STACK_BFD_PORT } else { BFD_PORT };
            guesses.push(format!("VPC {name} has a BFD port at {guess}"));
            address = Some(guess);
        }
        let subnet = given.and_then(|vpc| vpc.default_subnet.clone()).or_else(|| default_of(cluster, &name));
        let status = json!({
            "router": name,
            "defaultLogicalSwitch": subnet.unwrap_or_default(),
            "bfdPort": {"name": format!("bfd@{name}"), "ip": address.unwrap_or_default()},
        });
        cluster.vpcs.insert(Key::global(name), serde_json::from_value(json!({"status": status}))?);
    }
    let default = cluster.vpcs.named(&router).and_then(|vpc| vpc.default_subnet.clone());
    if default.as_deref() == Some(SUBNET) && cluster.subnets.named(SUBNET).is_none() {
        guesses.push(format!("Subnet {SUBNET} is {PODS}"));
        cluster.subnets.insert(Key::global(SUBNET), serde_json::from_value(json!({"spec": {"cidrBlock": PODS}}))?);
    }
    let subnets: Vec<_> = cluster.subnets.iter().map(|(key, subnet)| (key.clone(), Subnet::clone(subnet))).collect();
    for (key, subnet) in subnets {
        if let Some(Provider { attachment, .. }) = Provider::parse(&subnet.provider)
            && cluster.attachments.get(&attachment).is_none()
        {
            guesses.push(format!("NetworkAttachmentDefinition {attachment} exists"));
            cluster.attachments.insert(attachment, Attachment {});
        }
        cluster.subnets.insert(key, Subnet { validated: true, ..subnet });
    }
    if cluster.service_cidrs.is_empty() {
        guesses.push(format!("Services are in {SERVICES}"));
        let range = serde_json::from_value(json!({"spec": {"cidrs": [SERVICES]}}))?;
        cluster.service_cidrs.insert(Key::global("kubernetes"), range);
    }
    let dns = Key::new(CLUSTER_DNS.0, CLUSTER_DNS.1);
    let asks_it = |to: &v2::Destinations| !to.names.is_empty() && to.resolvers.is_empty();
    if cluster.services.get(&dns).is_none() && cluster.gateways.iter().any(|(_, it)| asks_it(&it.spec.destinations)) {
        guesses.push(format!("Service {dns} is at {NAME_SERVER}"));
        cluster.services.insert(dns, serde_json::from_value(json!({"spec": {"clusterIPs": [NAME_SERVER]}}))?);
    }
    for pod in documents.iter().filter(|document| document.kind() == "Pod" && document.group().is_empty()) {
        let key = input::key(&pod.value);
        let key = if key.namespace.is_empty() { Key::new(namespace, key.name) } else { key };
        inferred.add_pod(key, &pod.value, default.as_deref());
    }
    Ok(guesses)
}

/// The addresses that a new replica is known not to get, unless its own spec lists them.
pub fn held(cluster: &Cluster, inferred: &InferredOvn, ovn: Option<&Northbound>) -> BTreeSet<IpAddr> {
    let ours = || cluster.gateways.iter().map(|(_, gateway)| gateway);
    let theirs = cluster.kube_ovn_gateways.iter().map(|(_, gateway)| &gateway.spec);
    let specs = ours().map(|gateway| &gateway.spec).chain(theirs);
    let listed = specs.flat_map(|spec| spec.internal.ips.iter().chain(&spec.external.ips).chain(&spec.egress_ips));
    let members = ours().flat_map(|gateway| &gateway.status).flat_map(|status| &status.members);
    let running = members.flat_map(|member| member.internal_ips.iter().chain(&member.external_ips));
    let ports = ovn.into_iter().flat_map(Northbound::ports).flat_map(|(_, port)| port.addresses);
    listed.chain(running).flat_map(|list| comma_list(list)).chain(inferred.held()).chain(ports).collect()
}
