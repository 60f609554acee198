//! What is known of the packets themselves: whether policies let them reach the replicas, and whether probes come back.

use std::{collections::BTreeSet, net::IpAddr};

use agent::{
    protocol::probe::{State, THRESHOLD},
    settings::NAMES_PORT,
};

use super::StatusBuilder;
use crate::{
    api::net::Family,
    egress::{
        assign::Replica,
        problem::{Problem, Reason, first_of},
    },
};

const OLD_AGENT: &str = "if this lasts, the agent's image may be older than the controller's";

impl StatusBuilder<'_> {
    /// Why traffic would not get through, or be recorded, though `replicas` serve.
    pub(super) fn passage(&self, replicas: usize) -> Result<(), Problem> {
        let Some(traffic) = self.plan.active_traffic().filter(|_| replicas > 0) else { return Ok(()) };
        // A namespace that shuts its own pods in must not make a gateway that it shares unready.
        self.sources_allowed().err().filter(|it| it.reason == Reason::AllSourcesBlocked).map_or(Ok(()), Err)?;
        self.probed().transpose()?;
        // Where a replica has another session, or nothing to announce, one that is down costs no traffic.
        self.bgp_established()
            .and_then(Result::err)
            .filter(|it| it.reason == Reason::Processing)
            .map_or(Ok(()), Err)?;
        for replica in self.staying() {
            let report = replica.pod.report.clone().unwrap_or_default();
            let is_carried = |address: &IpAddr| replica.internal.iter().any(|own| own.is_ipv4() == address.is_ipv4());
            let mut resolvers = traffic.lookups.resolvers.iter().map(|resolver| resolver.address).filter(is_carried);
            let task = if traffic.flow_logs && !report.flow_logs {
                "record flows"
            } else if report.filter != traffic.filter.as_ref().map(|(_, digest)| *digest) {
                "apply the destinations"
            } else if resolvers.any(|address| !report.resolvers.contains(&address)) {
                "take DNS queries"
            } else if let Some(peer) = report.unreached.first() {
                return Err(Reason::Processing.because(format!(
                    "waiting for pod {} to reach the replica at {peer} on TCP port {NAMES_PORT}, to share the addresses of names",
                    replica.key.name
                )));
            } else {
                continue;
            };
            return Err(
                Reason::Processing.because(format!("waiting for pod {} to {task}; {OLD_AGENT}", replica.key.name))
            );
        }
        Ok(())
    }

    pub(super) fn sources_allowed(&self) -> Result<String, Problem> {
        let Some((causes, is_total)) = self.index.blocked.of(&self.plan.key) else {
            return Ok("no NetworkPolicy or ACL cuts a source off".into());
        };
        let causes = first_of(causes, 3, "; ");
        Err(if is_total {
            Reason::AllSourcesBlocked.because(format!("every source is cut off: {causes}"))
        } else {
            Reason::SourcesBlocked.because(format!("some sources are cut off: {causes}"))
        })
    }

    /// `None` without a probe, or without replicas.
    pub(super) fn probed(&self) -> Option<Result<String, Problem>> {
        let (target, traffic) =
            (self.resolved.spec().filter(|it| it.replicas > 0)?.probe?.target, self.plan.active_traffic()?);
        let family = Family::of(target.ip());
        let lacks_family =
            |replica: &Replica| !replica.paths.iter().any(|it| Family::of(it.external.gateway) == family);
        if traffic.probe.is_none() || self.staying().any(|it| it.serving() && lacks_family(it)) {
            let message = format!(
                "the gateway carries no traffic to {}; probe an address outside the cluster, of a family that it carries",
                target.ip()
            );
            return Some(Err(Reason::InvalidSpec.because(message)));
        }
        // A standby cannot probe.
        let is_tested = |it: &&Replica| it.carries() && (!it.pod.elects || !it.held.is_empty());
        let state = |replica: &Replica| replica.probe.as_ref().map(|verdict| verdict.state);
        let failed: Vec<&Replica> = self.staying().filter(|it| state(it) == Some(State::Failed)).collect();
        let causes: BTreeSet<&str> = failed.iter().flat_map(|it| &it.probe).map(|it| it.cause.as_str()).collect();
        let causes = first_of(causes.into_iter(), 3, "; ");
        let tested: Vec<&Replica> = self.staying().filter(is_tested).collect();
        // A holder that has just failed is about to give way.
        let can_move = self.staying().any(|it| it.pod.elects && it.carries() && it.probe.is_none());
        Some(match failed.first() {
            Some(_) if !can_move && !tested.is_empty() && tested.iter().all(|it| state(it) == Some(State::Failed)) => {
                Err(Reason::ProbeFailed.because(format!(
                    "no replica can reach {target} ({causes}), so none gives way; check the target, its firewall and \
                     the route back"
                )))
            }
            Some(replica) => {
                let next = if tested.iter().any(|it| state(it) == Some(State::Passing)) {
                    format!("another can, so check the external network of node {}", replica.pod.node)
                } else {
                    "it is not yet known whether another can".into()
                };
                let message = format!("pod {} cannot reach {target} ({causes}); {next}", replica.key.name);
                Err(Reason::ReplicaFailedProbe.because(message))
            }
            None if tested.is_empty() || tested.iter().any(|it| it.probe.is_none()) => Err(Reason::Processing
                .because(format!("waiting for a probe of {target} to pass, or for {THRESHOLD} to fail; {OLD_AGENT}"))),
            None => Ok(format!("{target} answers")),
        })
    }
}
