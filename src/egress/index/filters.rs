//! Whether NetworkPolicies or others' ACLs drop all that a source sends to some destinations.

use std::net::IpAddr;

use agent::{
    protocol::bfd,
    settings::{DNS_PORT, METRICS_PORT, NAMES_PORT, PEER_PORT},
};

use crate::{
    api::{
        Cluster, Key, Labels,
        net::{Family, NetSet},
        views::{NetworkPolicy, PolicyRule},
    },
    ovn::{AclEffect, Crossing, Direction, OvnView},
};

/// A rule for these alone lets no source's connection through.
const AGENT_PORTS: [u16; 4] = [METRICS_PORT, PEER_PORT, NAMES_PORT, bfd::PORT];

/// One address of a pod, and its traffic to the outside.
#[derive(Clone, Copy)]
pub struct Outbound<'a> {
    pub pod: &'a Key,
    pub port: &'a str,
    pub address: IpAddr,
    pub destinations: &'a NetSet,
}

/// A gateway's pods, as policies and ACLs see them.
#[derive(Debug, Default)]
pub struct Receivers {
    pub namespace: String,
    pub labels: Labels,
    pub ports: Vec<String>,
}

/// What drops the traffic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Block {
    pub cause: String,
    pub by: Blocker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocker {
    Policy,
    /// Another policy of the namespace lets other pods out, though none may run just now.
    PolicyWithExceptions,
    Acl,
    AclAtSomeReplicas,
}

/// The first of the policies that select a pod, and whether any of them allows. They add up.
fn judge<'a>(
    (namespace, labels): (&'a str, &Labels),
    rules: impl Fn(&NetworkPolicy) -> &Option<Vec<PolicyRule>>,
    allows: impl Fn(&PolicyRule) -> bool,
    cluster: &'a Cluster,
) -> Option<(&'a Key, bool)> {
    let mut first = None;
    for (key, policy) in cluster.network_policies.in_namespace(namespace) {
        let Some(rules) = rules(policy).as_ref().filter(|_| policy.pods.matches(labels)) else { continue };
        if rules.iter().any(&allows) {
            return Some((key, true));
        }
        first = first.or(Some((key, false)));
    }
    first
}

impl Outbound<'_> {
    /// At the pod's own port.
    pub fn block_at_source(&self, cluster: &Cluster, ovn: &dyn OvnView) -> Option<Block> {
        let allows = |rule: &PolicyRule| {
            // Nearly every policy lets pods ask a name server, wherever that is.
            let is_for_dns = rule.allows_only(&[DNS_PORT]) && rule.networks == NetSet::everything();
            !is_for_dns
                && !rule.allows_only(&[])
                && rule.networks.intersects(self.destinations, Family::of(self.address))
        };
        let policy =
            judge((&self.pod.namespace, &cluster.pods.get(self.pod)?.labels), |it| &it.egress, allows, cluster);
        let own = ovn.acl_effect(&self.crossing(self.port, Direction::FromLport, policy.is_some()));
        if let Some((key, false)) = policy.filter(|_| !own.overrides_policies) {
            let mut rules =
                cluster.network_policies.in_namespace(&key.namespace).flat_map(|(_, it)| it.egress.iter().flatten());
            let by = if rules.any(allows) { Blocker::PolicyWithExceptions } else { Blocker::Policy };
            return Some(Block { cause: format!("NetworkPolicy {key} allows no egress to the destinations"), by });
        }
        let at_router = || {
            let ports = ovn.ports_to_routers(&ovn.port(self.port).filter(|_| ovn.has_foreign_acls())?.switch, "");
            ovn.acl_effect(&self.crossing(ports.first()?, Direction::ToLport, false)).dropped_by
        };
        let acl = own.dropped_by.or_else(at_router)?;
        Some(Block { cause: format!("{acl} drops the traffic on its pod's switch"), by: Blocker::Acl })
    }

    /// At the pod's port, or at the replicas'.
    pub fn block(&self, receivers: &Receivers, cluster: &Cluster, ovn: &dyn OvnView) -> Option<Block> {
        self.block_at_source(cluster, ovn).or_else(|| self.block_at_replicas(receivers, cluster, ovn))
    }

    fn block_at_replicas(&self, receivers: &Receivers, cluster: &Cluster, ovn: &dyn OvnView) -> Option<Block> {
        let (namespace, pod) = (cluster.namespace_labels(&self.pod.namespace), cluster.pods.get(self.pod)?);
        let admits = |rule: &PolicyRule| {
            rule.networks.contains(self.address)
                || rule.pods.iter().any(|(namespaces, pods)| {
                    let is_own = self.pod.namespace == receivers.namespace;
                    namespaces.as_ref().map_or(is_own, |it| it.matches(&namespace)) && pods.matches(&pod.labels)
                })
        };
        let policy = receivers.judge(admits, cluster);
        let crossing =
            |port| Crossing { is_replica: true, ..self.crossing(port, Direction::ToLport, policy.is_some()) };
        let effects: Vec<AclEffect> = receivers.ports.iter().map(|port| ovn.acl_effect(&crossing(port))).collect();
        if let Some((key, false)) = policy.filter(|_| !effects.iter().any(|it| it.overrides_policies)) {
            return Some(refusal(key));
        }
        let acl = effects.iter().find_map(|effect| effect.dropped_by.as_ref())?;
        let by =
            if effects.iter().all(|it| it.dropped_by.is_some()) { Blocker::Acl } else { Blocker::AclAtSomeReplicas };
        Some(Block { cause: format!("{acl} drops the traffic at the gateway's pods"), by })
    }

    fn crossing<'a>(&'a self, port: &'a str, direction: Direction, has_policy: bool) -> Crossing<'a> {
        let destinations = self.destinations.of_family(Family::of(self.address));
        Crossing { port, direction, is_replica: false, source: self.address, destinations, has_policy }
    }
}

impl Receivers {
    /// What would keep out any source, so that it is known before there is one.
    pub fn block(&self, cluster: &Cluster) -> Option<Block> {
        self.judge(|_| true, cluster).filter(|(_, allows)| !allows).map(|(key, _)| refusal(key))
    }

    fn judge<'a>(&'a self, admits: impl Fn(&PolicyRule) -> bool, cluster: &'a Cluster) -> Option<(&'a Key, bool)> {
        let allows = |rule: &PolicyRule| !rule.allows_only(&AGENT_PORTS) && admits(rule);
        judge((&self.namespace, &self.labels), |policy| &policy.ingress, allows, cluster)
    }
}

fn refusal(policy: &Key) -> Block {
    let cause = format!("NetworkPolicy {policy} does not let the traffic into the gateway's pods");
    Block { cause, by: Blocker::Policy }
}
