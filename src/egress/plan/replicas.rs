//! A gateway's pods, each judged on its own state as a next hop.

use std::{cell::LazyCell, collections::BTreeSet, net::IpAddr};

use super::{
    Fabric,
    entry::Entry,
    names, node_health,
    problem::{Problem, Reason},
    route::Sessions,
};
use crate::{
    agent::settings::{Path, Settings, Side},
    api::{Cluster, Key, gateway::status::BfdState, net::Family, views::GatewayPod},
    ovn::Action,
};

#[derive(Clone, Debug)]
pub struct Replica {
    pub key: Key,
    pub pod: GatewayPod,
    /// The networks that this pod stands in, which during a rollout may not be those of the spec.
    pub paths: Vec<Path>,
    pub internal: Vec<IpAddr>,
    pub external: Vec<IpAddr>,
    /// Its OVN ports on the internal side.
    pub ports: Vec<InternalPort>,
    /// The port group of its node's pods.
    pub node_group: Option<String>,
    /// One for each path, or none if the pod cannot forward.
    pub hops: Vec<Hop>,
    /// Why it does not carry traffic of every family.
    pub problem: Option<Problem>,
    /// Why it may not forward, if it is a next hop only for want of a better one.
    pub doubt: Option<Problem>,
}

#[derive(Clone, Debug)]
pub struct InternalPort {
    pub name: String,
    pub subnet: String,
    addresses: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    pub address: IpAddr,
    /// The address that its traffic leaves with.
    pub exit: IpAddr,
    pub session: BfdState,
    pub carries: bool,
}

impl Replica {
    pub fn serving(&self) -> bool {
        self.problem.is_none()
    }

    /// The state of its least healthy session.
    pub fn session(&self, bfd: bool) -> BfdState {
        let mut states = [BfdState::Down, BfdState::Starting, BfdState::Up].into_iter();
        let none = if bfd && self.hops.is_empty() { BfdState::Down } else { BfdState::Disabled };
        states.find(|state| self.hops.iter().any(|hop| hop.session == *state)).unwrap_or(none)
    }
}

pub fn judge<'a>(
    gateway: &Key,
    entry: &Entry,
    pods: impl Iterator<Item = &'a Key>,
    cluster: &Cluster,
    fabric: &dyn Fabric,
) -> Vec<Replica> {
    let sessions = entry.route.as_ref().ok().and_then(|route| route.bfd.as_ref());
    // Turning BFD on must not cut off a replica that works, so it stays ungated until its session first comes up.
    let ungated = LazyCell::new(|| -> BTreeSet<IpAddr> {
        let policies = fabric.rows(gateway).unwrap_or_default().policies;
        let hops = policies.into_iter().filter_map(|policy| match policy.action {
            Action::Reroute { next_hops, bfd: false } => Some(next_hops),
            _ => None,
        });
        hops.flatten().collect()
    });
    let session = |address: IpAddr| match sessions.filter(|sessions| sessions.cover(Family::of(address))) {
        None => BfdState::Disabled,
        Some(Sessions { port, .. }) if fabric.session_up(port, address) => BfdState::Up,
        Some(_) if ungated.contains(&address) => BfdState::Starting,
        Some(_) => BfdState::Down,
    };
    let replica = |key: &Key| {
        let pod = cluster.pods.get(key)?.gateway.as_deref()?;
        let mut replica = place(key, pod, entry);
        replica.node_group = cluster.nodes.named(&pod.node).and_then(|node| node.port_group.clone());
        replica.ports = internal_ports(&replica, fabric);
        replica.problem = obstacle(&replica);
        if replica.problem.is_none() {
            link(&mut replica, session);
        }
        Some(replica)
    };
    let mut replicas: Vec<Replica> = pods.filter_map(replica).collect();
    node_health::weigh(&mut replicas, sessions, cluster, fabric);
    replicas
}

/// Annotations say where a pod is, but whoever can edit the pod can write them. These are what OVN has.
fn internal_ports(Replica { key, pod, paths, .. }: &Replica, fabric: &dyn Fabric) -> Vec<InternalPort> {
    let attached = pod.attached.iter().map(|(attachment, _)| names::attached_port(key, attachment));
    let ports = [names::port(&key.name, &key.namespace)].into_iter().chain(attached).filter_map(|name| {
        let port = fabric.port(&name)?;
        Some(InternalPort { name, subnet: port.switch, addresses: port.addresses })
    });
    let is_inside = |address: &IpAddr| paths.iter().any(|path| path.internal.network.contains(address));
    ports.filter(|port| port.addresses.iter().any(is_inside)).collect()
}

/// Finds the pod's networks and its addresses in them.
fn place(key: &Key, pod: &GatewayPod, entry: &Entry) -> Replica {
    let attached = pod.attached.iter().flat_map(|(_, addresses)| addresses);
    let known: Vec<IpAddr> = pod.internal.iter().chain(attached).copied().collect();
    let within = |side: &Side| known.iter().copied().find(|address| side.network.contains(address));
    let fitting = |paths: &[Path]| -> Option<Vec<Path>> {
        let fits = |path: &&Path| within(&path.internal).and(within(&path.external)).is_some();
        Some(paths.iter().filter(fits).copied().collect::<Vec<_>>()).filter(|paths| !paths.is_empty())
    };
    let told = || serde_json::from_str::<Settings>(&pod.settings).ok().map(|settings| settings.families);
    let wanted = entry.site.as_ref().map_or(&[][..], |site| &site.paths);
    let paths = fitting(wanted).or_else(|| fitting(&told()?)).or_else(told).unwrap_or_else(|| wanted.to_vec());
    Replica {
        key: key.clone(),
        pod: pod.clone(),
        internal: paths.iter().filter_map(|path| within(&path.internal)).collect(),
        external: paths.iter().filter_map(|path| within(&path.external)).collect(),
        paths,
        node_group: None,
        hops: Vec::new(),
        ports: Vec::new(),
        problem: None,
        doubt: None,
    }
}

/// Why the pod cannot be a next hop.
fn obstacle(replica: &Replica) -> Option<Problem> {
    let Replica { key, pod, paths, internal, external, ports, .. } = replica;
    let because = |reason: Reason, what: &str| Some(reason.because(format!("pod {} {what}", key.name)));
    if pod.terminating {
        return because(Reason::Processing, "is stopping");
    }
    if let Some(trouble) = pod.trouble.as_ref().filter(|_| !pod.ready) {
        return Some(Reason::ReconcileWorkloadFailed.because(format!("pod {}: {trouble}", key.name)));
    }
    if pod.node.is_empty() {
        return because(Reason::Processing, "is waiting for a node");
    }
    if external.len() < paths.len() && (pod.ready || !pod.attached.is_empty()) {
        let what = "has no address in the external subnet; check Multus and the NetworkAttachmentDefinition";
        return because(Reason::WorkloadNetworkNotReady, what);
    }
    if !pod.ready || paths.is_empty() {
        return because(Reason::Processing, "is not ready to forward");
    }
    let held: Vec<IpAddr> = ports.iter().flat_map(|port| &port.addresses).copied().collect();
    if internal.len() < paths.len() || !internal.iter().all(|address| held.contains(address)) {
        return because(Reason::WorkloadNetworkNotReady, "has no OVN port in the internal subnet; check kube-ovn");
    }
    None
}

fn link(replica: &mut Replica, session: impl Fn(IpAddr) -> BfdState) {
    let states: Vec<BfdState> = replica.internal.iter().map(|address| session(*address)).collect();
    let any_down = states.contains(&BfdState::Down);
    for ((&address, &exit), session) in replica.internal.iter().zip(&replica.external).zip(states) {
        // A family without sessions of its own follows the other.
        let carries = if session == BfdState::Disabled { !any_down } else { session != BfdState::Down };
        replica.hops.push(Hop { address, exit, session, carries });
    }
    if any_down {
        let message = format!("pod {} has no BFD session with OVN that is up", replica.key.name);
        replica.problem = Some(Reason::Processing.because(message));
    }
}
