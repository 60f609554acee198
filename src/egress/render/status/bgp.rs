//! What the replicas report of their BGP sessions.

use super::StatusBuilder;
use crate::{
    api::gateway::status::BgpSession,
    egress::{
        assign::Replica,
        problem::{Problem, Reason, first_of},
    },
};

fn reported(replica: &Replica) -> &[agent::report::BgpSession] {
    replica.pod.report.as_ref().filter(|_| replica.pod.running).map_or(&[], |report| &report.bgp)
}

impl StatusBuilder<'_> {
    pub(super) fn bgp_sessions(replica: &Replica) -> Vec<BgpSession> {
        let session = |agent::report::BgpSession { peer, fault }: &agent::report::BgpSession| BgpSession {
            peer: peer.to_string(),
            state: if fault.is_some() { "Down" } else { "Established" }.into(),
            message: fault.clone().unwrap_or_default(),
        };
        reported(replica).iter().map(session).collect()
    }

    /// `None` without BGP, or without replicas.
    pub(super) fn bgp_established(&self) -> Option<Result<String, Problem>> {
        self.staying().next()?;
        Some(self.plan.active_traffic()?.bgp.as_ref()?.as_ref().map_err(Clone::clone).and_then(|bgp| {
            let mut down = Vec::new();
            for (replica, peer) in self.staying().flat_map(|it| bgp.peers.iter().map(move |peer| (it, peer.address))) {
                let pod = &replica.key.name;
                let session = reported(replica).iter().find(|session| session.peer == peer);
                let waiting =
                    || Reason::Processing.because(format!("waiting for pod {pod} to connect to BGP peer {peer}"));
                down.extend(
                    session
                        .ok_or_else(waiting)?
                        .fault
                        .as_ref()
                        .map(|it| format!("pod {pod} has none with {peer}: {it}")),
                );
            }
            match first_of(down.iter(), 3, "; ") {
                none if none.is_empty() => Ok("every replica has a session with every peer".into()),
                causes => Err(Reason::BgpSessionDown.because(format!("some sessions are down: {causes}"))),
            }
        }))
    }
}
