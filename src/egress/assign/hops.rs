//! A gateway's pods, each judged on its own state as a next hop.

use std::{net::IpAddr, time::Duration};

use agent::settings::{Path, Side};

use super::{Hop, InternalPort, Replica, node_health, probing, session_restarts};
use crate::{
    api::{
        Cluster, Key,
        gateway::{status::BfdState, v2::WhenUnavailable},
        net::Family,
        views::GatewayPod,
    },
    egress::{
        admit::Ownership,
        names,
        problem::{Problem, Reason},
        resolve::{ResolvedGateway, Sessions},
    },
    ovn::{Action, OvnView},
};

/// A kubelet that restarts calls every container unready until it has probed it again, and the pod's status does not tell
/// that from a failure. So a next hop whose agent still runs is kept for a while: without BFD, and with BFD up, which
/// would show a real failure by itself.
pub const UNREADY_GRACES: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(30)];

/// What is known of a gateway's pods, besides their own objects.
pub struct Evidence<'a> {
    pub cluster: &'a Cluster,
    pub ovn: &'a dyn OvnView,
    /// What the gateway's present policies do.
    pub actions: &'a [Action],
    /// For how long the pod with this UID has not been ready.
    pub unready_for: &'a dyn Fn(&str) -> Duration,
    /// For how long OVN has called the session with this address down, though its pod is ready.
    pub down_for: &'a dyn Fn(IpAddr) -> Option<Duration>,
}

pub fn assign<'a>(gateway: &ResolvedGateway, pods: impl Iterator<Item = &'a Key>, evidence: &Evidence) -> Vec<Replica> {
    let Evidence { cluster, ovn, actions, unready_for, down_for } = *evidence;
    let sessions = gateway.traffic.as_ref().ok().and_then(|traffic| traffic.bfd.as_ref());
    // Turning BFD on must not cut off a replica that works, so it stays ungated until its session first comes up.
    let is_ungated = |hop| {
        actions.iter().any(|it| matches!(it, Action::Reroute { next_hops, bfd: false } if next_hops.contains(&hop)))
    };
    // A session that another gateway has left at this address is about to be replaced, and starts again.
    let is_up =
        |port, hop| ovn.is_session_up(port, hop) && ovn.session_owner(port, hop).is_none_or(|it| it == gateway.key);
    let session = |address: IpAddr| match sessions.filter(|sessions| sessions.cover(Family::of(address))) {
        None => BfdState::Disabled,
        Some(Sessions { port, .. }) if is_up(port, address) => BfdState::Up,
        Some(_) if is_ungated(address) => BfdState::Starting,
        Some(_) => BfdState::Down,
    };
    // OVN takes up to 5 s to report a new session. A gateway's only replica need not wait, as its traffic would be dropped.
    let is_alone = gateway
        .traffic
        .as_ref()
        .is_ok_and(|traffic| traffic.replicas == 1 && traffic.when_unavailable == WhenUnavailable::DropFromCreation);
    let replica = |key: &Key| {
        let pod = cluster.pods.get(key)?.gateway.as_deref()?;
        let mut replica = place(key, pod, gateway);
        replica.node_group = cluster.nodes.named(&pod.node).and_then(|node| node.port_group.clone());
        replica.ports = internal_ports(&replica, ovn);
        let is_listed = actions.iter().flat_map(Action::next_hops).any(|hop| replica.internal.contains(hop));
        replica.was_next_hop = is_listed || pod.serving;
        let grace = UNREADY_GRACES[usize::from(replica.internal.iter().any(|it| session(*it) == BfdState::Up))];
        let is_excused = !pod.ready && is_listed && pod.running && unready_for(&pod.uid) < grace;
        replica.problem = (gateway.withdrawn.clone())
            .or_else(|| obstacle(&replica, pod.ready || is_excused))
            .or_else(|| anothers_address(&replica, gateway, cluster));
        if replica.problem.is_none() {
            let starts_ungated = is_alone && !replica.was_next_hop;
            link(&mut replica, down_for, |address| match session(address) {
                BfdState::Down if starts_ungated && down_for(address).is_none() => BfdState::Starting,
                state => state,
            });
            let message = || format!("pod {} is not ready, and stays a next hop for a few seconds", key.name);
            // An agent's report is seconds ahead of its readiness probe.
            let reported = pod.reported_fault().map(|it| format!("pod {}: {it}", key.name));
            replica.doubt = reported.or_else(|| is_excused.then(message)).map(|it| Reason::Processing.because(it));
        }
        Some(replica)
    };
    let mut replicas: Vec<Replica> = pods.filter_map(replica).collect();
    find_holder(&mut replicas);
    node_health::weigh(&mut replicas, sessions, cluster, ovn);
    if let Some(probe) = gateway.traffic.as_ref().ok().and_then(|traffic| traffic.probe) {
        probing::weigh(&mut replicas, probe.target);
    }
    replicas
}

/// A holder that has died goes on saying that it holds, until its successor's later term shows otherwise.
fn find_holder(replicas: &mut [Replica]) {
    let latest = replicas.iter().filter_map(|replica| Some(replica.pod.report.as_ref()?.term)).max();
    let claim = |replica: &Replica| {
        let report = replica.pod.report.as_ref().filter(|it| Some(it.term) == latest && replica.pod.running)?;
        Some(report.held.clone()).filter(|held| !held.is_empty())
    };
    if let Some((held, holder)) = replicas.iter_mut().find_map(|replica| Some((claim(replica)?, replica))) {
        holder.held = held;
    }
}

/// Annotations say where a pod is, but whoever can edit the pod can write them. These are what OVN has.
fn internal_ports(Replica { key, pod, paths, .. }: &Replica, ovn: &dyn OvnView) -> Vec<InternalPort> {
    let attached = pod.attached.iter().map(|(attachment, _)| names::attached_port(key, attachment));
    let ports = [names::port(&key.name, &key.namespace)].into_iter().chain(attached).filter_map(|name| {
        let port = ovn.port(&name)?;
        Some(InternalPort { name, subnet: port.switch, addresses: port.addresses })
    });
    let is_inside = |address: &IpAddr| paths.iter().any(|path| path.internal.network.contains(address));
    ports.filter(|port| port.addresses.iter().any(is_inside)).collect()
}

/// Finds the pod's networks and its addresses in them.
fn place(key: &Key, pod: &GatewayPod, gateway: &ResolvedGateway) -> Replica {
    let attached: Vec<IpAddr> = pod.attached.iter().flat_map(|(_, addresses)| addresses).copied().collect();
    let inside =
        |side: &Side| pod.internal.iter().chain(&attached).copied().find(|address| side.network.contains(address));
    // The external network may contain the internal one, and Multus lists the pod network among the attachments.
    let outside = |path: &Path| {
        attached.iter().copied().find(|it| path.external.network.contains(it) && Some(*it) != inside(&path.internal))
    };
    let fitting = |paths: &[Path]| -> Option<Vec<Path>> {
        let fits = |path: &&Path| inside(&path.internal).and(outside(path)).is_some();
        Some(paths.iter().filter(fits).copied().collect::<Vec<_>>()).filter(|paths| !paths.is_empty())
    };
    let told = || pod.told().map(|settings| settings.families);
    let wanted = gateway.networks.as_ref().map_or(&[][..], |networks| &networks.paths);
    let paths = fitting(wanted).or_else(|| fitting(&told()?)).or_else(told).unwrap_or_else(|| wanted.to_vec());
    Replica {
        key: key.clone(),
        pod: pod.clone(),
        internal: paths.iter().filter_map(|path| inside(&path.internal)).collect(),
        external: paths.iter().filter_map(outside).collect(),
        paths,
        ..Replica::default()
    }
}

/// Why the pod cannot be a next hop.
fn obstacle(replica: &Replica, ready: bool) -> Option<Problem> {
    let Replica { key, pod, paths, internal, external, ports, .. } = replica;
    let because = |reason: Reason, what: &str| Some(reason.because(format!("pod {} {what}", key.name)));
    if pod.terminating {
        return because(Reason::Processing, "is stopping");
    }
    if let Some(trouble) = pod.trouble.as_ref().filter(|_| !ready) {
        return Some(Reason::ReconcileWorkloadFailed.because(format!("pod {}: {trouble}", key.name)));
    }
    if pod.node.is_empty() {
        return because(Reason::Processing, "is waiting for a node");
    }
    if external.len() < paths.len() && (pod.ready || !pod.attached.is_empty()) {
        let what = "has no address in the external subnet; check Multus and the NetworkAttachmentDefinition";
        return because(Reason::WorkloadNetworkNotReady, what);
    }
    if !ready || paths.is_empty() {
        let cause = pod.reported_fault().map(|it| format!(": {it}")).unwrap_or_default();
        return because(Reason::Processing, &format!("is not ready to forward{cause}"));
    }
    let held: Vec<IpAddr> = ports.iter().flat_map(|port| &port.addresses).copied().collect();
    if internal.len() < paths.len() || !internal.iter().all(|address| held.contains(address)) {
        return because(Reason::WorkloadNetworkNotReady, "has no OVN port in the internal subnet; check kube-ovn");
    }
    None
}

/// kube-ovn can give a pod an address that its gateway does not list, and a pool can come to hold it.
fn anothers_address(replica: &Replica, gateway: &ResolvedGateway, cluster: &Cluster) -> Option<Problem> {
    let ownership = Ownership::new(&gateway.spec()?.external.subnet, &gateway.key.namespace, cluster);
    let address = replica.external.iter().find(|address| ownership.is_anothers(**address))?;
    Some(Reason::AddressWithdrawn.because(format!(
        "pod {} has {address}, which an EgressPool keeps for other namespaces; list addresses for the gateway, or \
         delete the pod",
        replica.key.name
    )))
}

fn link(replica: &mut Replica, down_for: &dyn Fn(IpAddr) -> Option<Duration>, session: impl Fn(IpAddr) -> BfdState) {
    let states: Vec<BfdState> = replica.internal.iter().map(|address| session(*address)).collect();
    let any_down = states.contains(&BfdState::Down);
    for ((&address, &exit), session) in replica.internal.iter().zip(&replica.external).zip(states) {
        // A family without sessions of its own follows the other.
        let carries = if session == BfdState::Disabled { !any_down } else { session != BfdState::Down };
        let is_restarting = down_for(address).is_some_and(session_restarts::is_restarting);
        replica.hops.push(Hop { address, exit, session, carries, is_restarting });
    }
    if any_down {
        let message = format!("pod {} has no BFD session with OVN that is up", replica.key.name);
        replica.problem = Some(Reason::Processing.because(message));
    }
}
