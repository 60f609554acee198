//! What to make of a replica whose node is not Ready, or that is marked for eviction. Neither shows that it has stopped.

use super::Replica;
use crate::{
    api::{Cluster, gateway::status::BfdState},
    egress::{
        problem::Reason,
        resolve::{Sessions, Topology},
    },
    ovn::OvnView,
};

/// Takes such replicas' hops away, unless BFD shows that they work or they are the last.
pub fn weigh(replicas: &mut [Replica], sessions: Option<&Sessions>, cluster: &Cluster, ovn: &dyn OvnView) {
    let is_node_trusted = |replica: &Replica| {
        // One that was taken out waits for its node.
        let answers = replica.was_next_hop && replica.session(true) == BfdState::Up;
        cluster.nodes.named(&replica.pod.node).is_some_and(|node| node.ready)
            || answers && sessions.is_some_and(|it| would_notice_loss(it, &replica.pod.node, cluster, ovn))
    };
    let is_trusted = |replica: &Replica| is_node_trusted(replica) && !replica.pod.disrupted;
    let others_carry = replicas.iter().any(|replica| replica.carries() && is_trusted(replica));
    for replica in replicas.iter_mut().filter(|it| !it.pod.node.is_empty() && !it.pod.terminating && !is_trusted(it)) {
        let (pod, node) = (&replica.key.name, &replica.pod.node);
        let (reason, message) = if is_node_trusted(replica) {
            (Reason::Processing, format!("pod {pod} is about to be evicted"))
        } else {
            (Reason::WorkloadNetworkNotReady, format!("pod {pod} is on node {node}, which is not Ready"))
        };
        if cluster.nodes.named(node).is_some() && replica.carries() && replica.was_next_hop && !others_carry {
            let message = format!("{message}; it stays a next hop, because no replica is known to work");
            replica.doubt = Some(reason.because(message));
        } else {
            replica.hops.clear();
            replica.problem = Some(reason.because(message));
        }
    }
}

/// The replicas to replace at once if OVN shows that a chassis is dead: those on NotReady nodes, when the gateway has no
/// other that works. Kubernetes would wait five minutes, and kube-ovn frees a static address only with its pod.
///
/// OVN does not say which chassis it is. So one that is still a next hop counts only if no other node is NotReady.
pub fn stranded<'a>(replicas: &'a [Replica], cluster: &Cluster, topology: &Topology) -> Vec<&'a Replica> {
    let unready = &topology.unready_nodes;
    let is_on_unready = |replica: &&Replica| unready.contains(&replica.pod.node);
    let works = |replica: &Replica| replica.carries() && (replica.doubt.is_none() || !is_on_unready(&replica));
    if replicas.iter().any(works) || unready.len() == cluster.nodes.len() {
        return Vec::new();
    }
    replicas.iter().filter(is_on_unready).filter(|replica| !replica.carries() || unready.len() == 1).collect()
}

/// A chassis that takes the BFD port over reports only the sessions that answer it. So when a replica dies together
/// with the port's host, its session stays `up`.
fn would_notice_loss(sessions: &Sessions, node: &str, cluster: &Cluster, ovn: &dyn OvnView) -> bool {
    let chassis = ovn.router_port(&sessions.port).and_then(|port| port.chassis);
    let hosts = |name: &&String| chassis.is_none() || cluster.nodes.named(name).is_some_and(|it| it.chassis == chassis);
    let mut passed_over = sessions.nodes.iter().take_while(|name| !hosts(name));
    // A port that could have left the node, and is still there, proves that the node lives.
    sessions.nodes != [node] && !passed_over.any(|name| name == node)
}
