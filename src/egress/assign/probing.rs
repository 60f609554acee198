//! What to make of the replicas' verdicts on `spec.probe`. Those with egress addresses settle that in their election.

use std::net::SocketAddr;

use agent::protocol::probe::State;

use super::Replica;
use crate::egress::problem::Reason;

fn state(replica: &Replica) -> Option<State> {
    replica.probe.as_ref().map(|verdict| verdict.state)
}

/// Takes the hops of replicas that fail while another passes. If the target is down, moving sources would only break their
/// other connections.
pub fn weigh(replicas: &mut [Replica], target: SocketAddr) {
    for replica in &mut *replicas {
        let verdict = replica.pod.report.as_ref().and_then(|report| report.probe.clone());
        replica.probe = verdict.filter(|verdict| verdict.target == target && replica.pod.running);
    }
    let others = |is_wanted: &dyn Fn(&Replica) -> bool| replicas.iter().any(|it| it.carries() && is_wanted(it));
    let is_any_passing = others(&|it| state(it) == Some(State::Passing));
    // One missed attempt must not send sources back to a replica that has given way.
    let is_any_serving = others(&|it| it.was_next_hop && state(it) == Some(State::Missed));
    for replica in replicas.iter_mut().filter(|it| !it.pod.elects && it.carries()) {
        let gives_way = match (state(replica), replica.was_next_hop) {
            (Some(State::Passing | State::Missed), _) | (None | Some(State::Recovering), true) => false,
            (Some(State::Failed), true) => is_any_passing,
            (_, false) => is_any_passing || is_any_serving,
        };
        if gives_way {
            replica.hops.clear();
            let pod = &replica.key.name;
            replica.problem = Some(match &replica.probe {
                Some(verdict) => Reason::ReplicaFailedProbe
                    .because(format!("pod {pod} has given way, as it alone cannot reach {target} {}", verdict.cause)),
                None => Reason::Processing.because(format!("pod {pod} has yet to pass the probe")),
            });
        }
    }
}
