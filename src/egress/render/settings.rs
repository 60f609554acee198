//! What a gateway's pods are told: the agent's settings, and the readiness gate.

use std::net::IpAddr;

use agent::settings::{Bfd, Dns, Egress, Peer, Probe, Settings};

use super::{GatewayWrite, OvnResult, Plan};
use crate::api::net::Family;
use crate::egress::{assign::Replica, index::ClusterIndex, resolve::ResolvedTraffic, spec::Addresses};

/// None, when every pod is as it should be.
pub fn pod_writes(plan: &Plan, index: &ClusterIndex, result: &OvnResult) -> Vec<GatewayWrite> {
    let (Some(traffic), mut writes) = (plan.active_traffic(), Vec::new()) else { return Vec::new() };
    let applied = *result == OvnResult::Applied;
    for replica in plan.replicas.iter().filter(|replica| !replica.pod.terminating) {
        writes.extend(settings(plan, traffic, replica, index, applied));
        // The gate makes a rollout, and a node drain, wait until OVN really uses the new pod. It closes as soon as the
        // hop is gone, so that the budget counts only replicas that serve.
        let serving = replica.serving();
        if serving != replica.pod.serving && if serving { applied } else { result.is_committed() } {
            writes.push(GatewayWrite::Gate { pod: replica.key.clone(), uid: replica.pod.uid.clone(), serving });
        }
    }
    writes
}

/// The agent's settings, if they differ from those that the pod has.
fn settings(
    plan: &Plan,
    traffic: &ResolvedTraffic,
    replica: &Replica,
    index: &ClusterIndex,
    applied: bool,
) -> Option<GatewayWrite> {
    let told = replica.pod.told();
    let wanted_bfd = traffic.bfd.as_ref().map(|sessions| Bfd {
        peers: sessions.peers.clone(),
        min_rx: sessions.timers.min_rx,
        min_tx: sessions.timers.min_tx,
        multiplier: sessions.timers.multiplier,
    });
    let has_peer = plan.replicas.iter().any(|other| other.key != replica.key && !other.hops.is_empty());
    let wanted = Settings {
        families: Some(replica.paths.clone()).filter(|paths| !paths.is_empty())?,
        untranslated: traffic.untranslated.networks().to_vec(),
        // An agent that fell silent while OVN still gates it would be cut off.
        bfd: told.as_ref().filter(|_| !applied).and_then(|told| told.bfd.clone()).or(wanted_bfd),
        departed: index.departures(&plan.key, told.as_ref().map_or(&[], |told| &told.departed)),
        alone: traffic.replicas == 1 && !has_peer,
        egress: replica.pod.elects.then(|| egress(plan, replica)),
        flow_logs: traffic.flow_logs,
        probe: probe(plan, traffic),
        filter: traffic.filter.as_ref().map(|(filter, _)| filter.clone()),
        // An agent must take queries for as long as OVN sends it any.
        dns: dns(plan, traffic, replica).or_else(|| told.as_ref().filter(|_| !applied)?.dns.clone()),
        // A BgpConf that is deleted or spoilt must not take the routes with it.
        bgp: traffic
            .bgp
            .clone()
            .and_then(|bgp| bgp.ok().or_else(|| plan.replicas.iter().find_map(|it| it.pod.told()?.bgp))),
    };
    let settings = (told.as_ref() != Some(&wanted)).then(|| serde_json::to_string(&wanted).ok())??;
    // An agent becomes ready only with settings, which is proof enough of its first.
    let material = told.is_some_and(|it| (it.families, it.untranslated) != (wanted.families, wanted.untranslated));
    Some(GatewayWrite::Settings { pod: replica.key.clone(), uid: replica.pod.uid.clone(), settings, material })
}

fn dns(plan: &Plan, traffic: &ResolvedTraffic, replica: &Replica) -> Option<Dns> {
    let resolvers = Some(traffic.lookups.resolvers.clone()).filter(|resolvers| !resolvers.is_empty())?;
    let others = plan.replicas.iter().filter(|other| other.key != replica.key && other.pod.running);
    Some(Dns {
        gateway: plan.owner().uid,
        resolvers,
        peers: others.flat_map(|it| it.internal.iter().copied()).collect(),
    })
}

fn probe(plan: &Plan, traffic: &ResolvedTraffic) -> Option<Probe> {
    let probe = traffic.probe?;
    let family = Family::of(probe.target.ip());
    let has_untranslated = !traffic.untranslated.of_family(family).is_empty();
    let replicas = plan.replicas.iter().flat_map(|replica| &replica.internal).copied().filter(|_| has_untranslated);
    Some(Probe {
        target: probe.target,
        period_seconds: probe.period_seconds,
        translates: !has_untranslated || traffic.translates(family),
        replicas: replicas.filter(|address| Family::of(*address) == family).collect(),
    })
}

fn egress(plan: &Plan, replica: &Replica) -> Egress {
    let others = plan.replicas.iter().filter(|it| it.key != replica.key && it.pod.elects && !it.external.is_empty());
    let peer =
        |it: &Replica| Peer { pod: it.key.name.clone(), internal: it.internal.clone(), external: it.external.clone() };
    Egress {
        gateway: plan.owner().uid,
        pod: replica.key.name.clone(),
        addresses: egress_addresses(plan, replica),
        peers: others.map(peer).collect(),
    }
}

/// A pod that a rollout is about to replace, because the gateway has left its subnet or has no egress addresses any more,
/// keeps what it has until then. Only an address that its successors need as their own must be given up first.
fn egress_addresses(plan: &Plan, replica: &Replica) -> Vec<IpAddr> {
    let gateway = plan.gateway.as_ref().filter(|it| it.withdrawn.is_none());
    let Some((gateway, spec)) = gateway.and_then(|it| Some((it, it.spec()?))) else { return Vec::new() };
    let is_reachable = |address: &IpAddr| {
        !gateway.reserved_ips.contains(address)
            || replica.paths.iter().any(|path| path.external.network.contains(address))
    };
    if spec.egress_ips.iter().any(is_reachable) {
        return plan.egress_ips.iter().copied().filter(is_reachable).collect();
    }
    let needed = if let Addresses::Static(all) = &spec.external.addresses { all.concat() } else { Vec::new() };
    replica.pod.told_addresses().into_iter().filter(|address| !needed.contains(address)).collect()
}
