//! What to make of a replica whose node is not Ready. That says only that the kubelet is silent: the pod may forward.

use super::{Fabric, Replica, problem::Reason, route::Sessions};
use crate::api::{Cluster, gateway::status::BfdState};

/// Takes such replicas' hops away, unless BFD shows that they work or they are the last.
pub fn weigh(replicas: &mut [Replica], sessions: Option<&Sessions>, cluster: &Cluster, fabric: &dyn Fabric) {
    let carries = |replica: &Replica| replica.hops.iter().any(|hop| hop.carries);
    let is_trusted = |replica: &Replica| {
        // The open gate shows that it was a next hop until now. One that was taken out waits for its node.
        let answers = replica.pod.serving && replica.session(true) == BfdState::Up;
        cluster.nodes.named(&replica.pod.node).is_some_and(|node| node.ready)
            || answers && sessions.is_some_and(|it| would_notice_loss(it, &replica.pod.node, cluster, fabric))
    };
    let others_carry = replicas.iter().any(|replica| carries(replica) && is_trusted(replica));
    for replica in replicas.iter_mut().filter(|it| !it.pod.node.is_empty() && !it.pod.terminating && !is_trusted(it)) {
        let message = format!("pod {} is on node {}, which is not Ready", replica.key.name, replica.pod.node);
        let exists = cluster.nodes.named(&replica.pod.node).is_some();
        if exists && carries(replica) && replica.pod.serving && !others_carry {
            let message = format!("{message}; it stays a next hop, because no replica is known to work");
            replica.doubt = Some(Reason::WorkloadNetworkNotReady.because(message));
        } else {
            replica.hops.clear();
            replica.problem = Some(Reason::WorkloadNetworkNotReady.because(message));
        }
    }
}

/// A chassis that takes the BFD port over reports only the sessions that answer it. So when a replica dies together
/// with the port's host, its session stays `up`.
fn would_notice_loss(sessions: &Sessions, node: &str, cluster: &Cluster, fabric: &dyn Fabric) -> bool {
    let chassis = fabric.router_port(&sessions.port).and_then(|port| port.chassis);
    let hosts = |name: &&String| chassis.is_none() || cluster.nodes.named(name).is_some_and(|it| it.chassis == chassis);
    let mut passed_over = sessions.nodes.iter().take_while(|name| !hosts(name));
    // A port that could have left the node, and is still there, proves that the node lives.
    sessions.nodes != [node] && !passed_over.any(|name| name == node)
}
