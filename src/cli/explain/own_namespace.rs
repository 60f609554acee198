//! `explain` for a tenant, who may read only the pod's own namespace.

use anyhow::{Context, ensure};
use ipnet::IpNet;
use kube::Client;
use serde_json::{Value, json};

use super::{
    answer::{Answer, Exit, Path},
    target::Target,
};
use crate::{
    api::{
        Cluster, Key, View,
        gateway::v2::Gateway,
        net::{Family, NetSet},
        views::{Namespace, NetworkPolicy, comma_list},
    },
    cli::live,
    egress::{
        admit::Config,
        explain::{InferredOvn, Sender, annotation, trace_from_statuses},
    },
    input, runtime,
};

const PARTIAL: &str = "you may not read the whole cluster, so this follows from the statuses of the namespace's own \
                       gateways; no gateway takes traffic to the cluster's own addresses";

/// The pod, its namespace and that one's gateways and NetworkPolicies.
pub async fn read(client: &Client, pod: &Value) -> anyhow::Result<Cluster> {
    let (mut cluster, namespace) = (Cluster::default(), input::key(pod).namespace);
    // Without the namespace, only its name is known, which is all that a tenant's selector needs.
    let own = live::with_timeout(runtime::api(client, Namespace::KIND, None).get(&namespace)).await?;
    let gateways = live::list(client, Gateway::KIND, Some(&namespace), None).await?;
    let policies = live::list(client, NetworkPolicy::KIND, Some(&namespace), None).await.unwrap_or_default();
    for object in gateways.iter().chain(&policies).chain([pod]).chain(&own.ok().map(|it| json!(it))) {
        cluster.insert_manifest(object).with_context(|| format!("cannot read {}", input::key(object)))?;
    }
    Ok(cluster)
}

pub fn answer(pod: &Value, target: &Target, cluster: &Cluster, config: &Config) -> anyhow::Result<Answer> {
    let to = target.address;
    let (key, node) = (input::key(pod), pod["spec"]["nodeName"].as_str().unwrap_or("(none yet)"));
    let mut answer = Answer { pod: key.to_string(), node: node.into(), ..Answer::default() };
    ensure!(pod["spec"]["hostNetwork"] != true, "{key} has hostNetwork, which no gateway can select");
    let view = cluster
        .pods
        .get(&key)
        .filter(|pod| pod.live)
        .with_context(|| format!("{key} has finished, and sends nothing"))?;
    answer.held =
        view.held().map(|_| format!("`kubectl -n {} describe pod {}` has the reason", key.namespace, key.name));
    let mut inferred = InferredOvn::default();
    inferred.see(pod);
    let Some((port_name, port)) = inferred.port_of(&key).filter(|(_, port)| !port.addresses.is_empty()) else {
        ensure!(answer.held.is_some(), "kube-ovn has given {key} no address; see `kubectl describe pod`");
        return Ok(answer);
    };
    let own_subnet = NetSet::from(comma_list::<IpNet>(annotation(pod, "cidr").unwrap_or_default()));
    for address in port.addresses.iter().copied().filter(|it| to.is_none_or(|to| to.is_ipv4() == it.is_ipv4())) {
        let outside = NetSet::from_iter([Family::of(address).everything()]);
        if let Some(to) = to.filter(|to| own_subnet.contains(*to)) {
            let reason =
                format!("{to} is in Subnet {}, and no gateway captures traffic within the cluster", port.switch);
            answer.paths.push(Path::plain(address, to.to_string(), Exit::Cluster, Vec::new(), reason));
            continue;
        }
        let vpc = annotation(pod, "logical_router").unwrap_or_default();
        let sender = Sender { pod: &key, address, port: port_name, subnet: &port.switch, node, vpc };
        let trace = trace_from_statuses(&sender, &target.question(&outside), cluster, config);
        let reason = "by the normal exit or a gateway of another namespace, because none of this one takes it";
        answer.add(address, trace, |part| target.describe(part, &outside), (None, reason.into()));
    }
    ensure!(!answer.paths.is_empty(), "{key} has no address of the family of the destination");
    let involved = cluster.gateways.iter().filter(|(key, _)| answer.involves(key));
    answer.notes = involved.flat_map(|(key, gateway)| doubts(key, gateway)).chain([PARTIAL.into()]).collect();
    Ok(answer)
}

/// Why a gateway's traffic may not go as its status says.
fn doubts(key: &Key, gateway: &Gateway) -> Vec<String> {
    let Some(status) = gateway.status.as_ref().filter(|it| Some(it.observed_generation) == gateway.metadata.generation)
    else {
        return vec![format!("{key}: the controller has not acted on its latest spec yet")];
    };
    let doubts = status.conditions.iter().filter_map(|it| match (it.kind.as_str(), it.status.as_str()) {
        ("Ready", "False") if it.reason != "Shadowed" => Some(format!("{key}: not Ready: {}", it.message)),
        ("Shadowed", "True") => Some(format!("{key}: this answer may be wrong, as {}", it.message)),
        _ => None,
    });
    doubts.collect()
}
