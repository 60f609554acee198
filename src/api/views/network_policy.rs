//! Network policies, as far as they could cut sources off from a gateway.

use agent::Protocol;
use ipnet::IpNet;
use k8s_openapi::{
    api::networking::v1::{NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec},
    apimachinery::pkg::{apis::meta::v1::ObjectMeta, util::intstr::IntOrString},
};
use serde::Deserialize;

use crate::api::{
    Selector,
    net::{Family, NetSet},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "RawPolicy")]
pub struct NetworkPolicy {
    pub pods: Selector,
    /// `None` for a direction that it leaves alone.
    pub ingress: Option<Vec<PolicyRule>>,
    pub egress: Option<Vec<PolicyRule>>,
}

/// What a policy allows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PolicyRule {
    /// Everything, for a rule without peers.
    pub networks: NetSet,
    /// Namespaces, or the policy's own, and the pods in them.
    pub pods: Vec<(Option<Selector>, Selector)>,
    /// `None` unless it lists single ports. A named one is left out, as it is some pod's.
    pub ports: Option<Vec<i32>>,
    has_ports: bool,
    /// The protocols for which port 53 is among its ports, by number or by the names that DNS pods give it.
    pub dns: Vec<Protocol>,
}

impl PolicyRule {
    fn new(peers: Option<Vec<NetworkPolicyPeer>>, ports: Option<Vec<NetworkPolicyPort>>) -> Self {
        let (peers, ports) = (peers.unwrap_or_default(), ports.unwrap_or_default());
        let parse = |texts: &[String]| texts.iter().filter_map(|text| text.parse::<IpNet>().ok()).collect::<NetSet>();
        let blocks = peers.iter().filter_map(|peer| peer.ip_block.as_ref()).flat_map(|block| {
            let except = parse(block.except.as_deref().unwrap_or_default());
            parse(std::slice::from_ref(&block.cidr)).without(&except).networks().to_vec()
        });
        let pods = peers.iter().filter(|peer| peer.ip_block.is_none()).map(|peer| {
            (
                peer.namespace_selector.as_ref().map(Selector::from),
                peer.pod_selector.as_ref().map(Selector::from).unwrap_or_default(),
            )
        });
        let is_list = !ports.is_empty() && ports.iter().all(|it| it.port.is_some() && it.end_port.is_none());
        let numbers =
            ports.iter().filter_map(|it| if let Some(IntOrString::Int(port)) = it.port { Some(port) } else { None });
        let is_dns = |it: &NetworkPolicyPort| match &it.port {
            Some(IntOrString::Int(first)) => (*first..=it.end_port.unwrap_or(*first)).contains(&53),
            Some(IntOrString::String(name)) => ["dns", "dns-tcp"].contains(&name.as_str()),
            None => true,
        };
        let allows_dns = |protocol: &Protocol| {
            let is_its =
                |it: &NetworkPolicyPort| protocol.label().eq_ignore_ascii_case(it.protocol.as_deref().unwrap_or("TCP"));
            ports.is_empty() || ports.iter().any(|it| is_its(it) && is_dns(it))
        };
        Self {
            dns: [Protocol::Udp, Protocol::Tcp].into_iter().filter(allows_dns).collect(),
            networks: if peers.is_empty() { NetSet::everything() } else { blocks.collect() },
            pods: pods.collect(),
            ports: is_list.then(|| numbers.collect()),
            has_ports: !ports.is_empty(),
        }
    }

    /// Whether it allows every port and every address, of one family at least.
    pub fn allows_all(&self) -> bool {
        !self.has_ports && Family::ALL.into_iter().any(|family| self.networks.covers(family.everything()))
    }

    pub fn allows_only(&self, ports: &[u16]) -> bool {
        self.ports.as_ref().is_some_and(|own| own.iter().all(|port| ports.iter().any(|it| i32::from(*it) == *port)))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawPolicy {
    metadata: ObjectMeta,
    spec: NetworkPolicySpec,
}

impl From<RawPolicy> for NetworkPolicy {
    fn from(RawPolicy { metadata, spec }: RawPolicy) -> Self {
        // kube-ovn applies such a policy only to some of a pod's interfaces, which need not lead to a gateway.
        if metadata.annotations.is_some_and(|all| all.contains_key("ovn.kubernetes.io/network_policy_for")) {
            return Self::default();
        }
        let types = spec.policy_types.unwrap_or_default();
        let applies =
            |name: &str, by_default| if types.is_empty() { by_default } else { types.iter().any(|it| it == name) };
        let ingress = spec.ingress.into_iter().flatten().map(|rule| PolicyRule::new(rule.from, rule.ports));
        let egress: Vec<_> =
            spec.egress.into_iter().flatten().map(|rule| PolicyRule::new(rule.to, rule.ports)).collect();
        Self {
            pods: spec.pod_selector.as_ref().map(Selector::from).unwrap_or_default(),
            ingress: applies("Ingress", true).then(|| ingress.collect()),
            egress: applies("Egress", !egress.is_empty()).then_some(egress),
        }
    }
}
