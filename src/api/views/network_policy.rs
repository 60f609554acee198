//! Network policies, as far as they could cut off a gateway's pods.

use k8s_openapi::api::networking::v1::{NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec};
use serde::Deserialize;

use crate::api::Selector;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "RawPolicy")]
pub struct NetworkPolicy {
    pub pods: Selector,
    pub ingress: PolicyEffect,
    pub egress: PolicyEffect,
}

/// What a policy does to one direction. Policies add up, so of those that select a pod the greatest decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PolicyEffect {
    #[default]
    Untouched,
    Restricted,
    Open,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawPolicy {
    spec: NetworkPolicySpec,
}

fn allows_all(peers: Option<Vec<NetworkPolicyPeer>>, ports: Option<Vec<NetworkPolicyPort>>) -> bool {
    let peers = peers.unwrap_or_default();
    let mut blocks = peers.iter().filter_map(|peer| peer.ip_block.as_ref());
    let everyone = blocks.any(|block| block.cidr.ends_with("/0") && block.except.as_ref().is_none_or(Vec::is_empty));
    ports.unwrap_or_default().is_empty() && (peers.is_empty() || everyone)
}

impl From<RawPolicy> for NetworkPolicy {
    fn from(RawPolicy { spec }: RawPolicy) -> Self {
        let (types, egress) = (spec.policy_types.unwrap_or_default(), spec.egress.unwrap_or_default());
        let passage = |name: &str, by_default: bool, open: bool| {
            let applies = if types.is_empty() { by_default } else { types.iter().any(|kind| kind == name) };
            match (applies, open) {
                (false, _) => PolicyEffect::Untouched,
                (true, false) => PolicyEffect::Restricted,
                (true, true) => PolicyEffect::Open,
            }
        };
        let open_in = spec.ingress.into_iter().flatten().any(|rule| allows_all(rule.from, rule.ports));
        Self {
            pods: spec.pod_selector.as_ref().map(Selector::from).unwrap_or_default(),
            ingress: passage("Ingress", true, open_in),
            egress: passage(
                "Egress",
                !egress.is_empty(),
                egress.into_iter().any(|rule| allows_all(rule.to, rule.ports)),
            ),
        }
    }
}
