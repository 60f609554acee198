//! What else can take a pod's traffic before Postern's policies see it.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Serialize;

use crate::{
    api::{Cluster, Key, Labels, Selector, gateway::v2::Source, net::Family},
    cli::options::network,
    egress::explain::Sender,
    ovn::{ForeignPolicy, protocol},
};

/// kube-ovn's normal exit. Postern's policies are just above it.
const NORMAL_EXIT: u16 = 29000;
/// From here up, kube-ovn's policies keep traffic to nodes and subnets inside the cluster.
const INSIDE: u16 = 30000;

#[derive(Serialize)]
pub struct Shadow {
    /// False if Postern cannot tell whether it matches.
    pub certain: bool,
    pub by: String,
}

/// The gateways of kube-ovn that select the sender.
pub fn gateways<'a>(sender: &Sender, cluster: &'a Cluster, default_vpc: &str) -> Vec<&'a Key> {
    let matches = |selector: &Option<LabelSelector>, labels: Option<&Labels>| {
        selector.as_ref().is_none_or(|selector| labels.is_some_and(|labels| Selector::from(selector).matches(labels)))
    };
    let namespace = cluster.namespaces.named(&sender.pod.namespace).map(|namespace| &namespace.labels);
    let pod = cluster.pods.get(sender.pod).map(|pod| &pod.labels);
    let selects = |source: &Source| {
        let subnets = source.subnets.iter().filter_map(|name| cluster.subnets.named(name));
        let blocks = subnets.flat_map(|subnet| &subnet.blocks).map(|block| block.network);
        let mut networks = blocks.chain(source.cidrs.iter().filter_map(|cidr| network(cidr).ok()));
        networks.any(|network| network.contains(&sender.address))
            || source.pods.iter().any(|it| matches(&it.namespace_selector, namespace) && matches(&it.pod_selector, pod))
    };
    let theirs = cluster.kube_ovn_gateways.iter().filter(|(_, gateway)| {
        let vpc = gateway.spec.vpc.as_deref().filter(|vpc| !vpc.is_empty()).unwrap_or(default_vpc);
        vpc == sender.vpc && gateway.spec.sources.iter().any(selects)
    });
    theirs.map(|(key, _)| key).collect()
}

/// The policies above the normal exit that match, or may. `known` tells which gateways of kube-ovn need no mention.
pub fn policies(all: &[ForeignPolicy], from: IpAddr, to: Option<IpAddr>, known: impl Fn(&str) -> bool) -> Vec<Shadow> {
    let shadow = |policy: &ForeignPolicy| {
        let ForeignPolicy { priority, expression, action, next_hops, external_ids } = policy;
        let matches = matches(expression, from, to);
        let is_routine = *priority >= INSIDE && to.is_none() && matches.is_none() && expression.contains(".dst");
        if matches == Some(false) || is_routine || external_ids.get("vpc-egress-gateway").is_some_and(|it| known(it)) {
            return None;
        }
        let action = [action.clone(), next_hops.join(", ")].join(" ");
        let by = format!("the OVN policy at priority {priority} ({expression}: {})", action.trim_end());
        Some(Shadow { certain: matches.is_some(), by })
    };
    all.iter().filter(|policy| policy.priority > NORMAL_EXIT).filter_map(shadow).collect()
}

/// Decides a match that joins address comparisons with `&&`. Of anything else, such as a named set, it cannot tell.
fn matches(expression: &str, from: IpAddr, to: Option<IpAddr>) -> Option<bool> {
    if expression.contains(['|', '(']) {
        return None;
    }
    let ours = protocol(Family::of(from));
    let term = |term: &str| {
        let (field, values) = term.split_once("==").or(term.split_once("!=")).unwrap_or((term, ""));
        let (ip, end) = field.trim().split_once('.').unwrap_or((field.trim(), ""));
        let address = match (ip, end) {
            ("0" | "1", "") => return Some(ip == "1"),
            ("ip4" | "ip6", _) if ip != ours => return Some(false),
            ("ip" | "ip4" | "ip6", "") => return Some(true),
            ("ip4" | "ip6", "src") => from,
            ("ip4" | "ip6", "dst") => to?,
            _ => return None,
        };
        let values = values.split([',', ' ', '{', '}']).filter(|value| !value.is_empty());
        let networks: Vec<IpNet> = values.map(|value| network(value).ok()).collect::<Option<_>>()?;
        Some(networks.iter().any(|network| network.contains(&address)) != term.contains("!="))
    };
    let terms: Vec<Option<bool>> = expression.split("&&").map(term).collect();
    if terms.contains(&Some(false)) { Some(false) } else { terms.iter().all(Option::is_some).then_some(true) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_is_decided_only_where_its_text_is_enough() {
        let (from, to) = (IpAddr::from([10, 16, 0, 5]), IpAddr::from([203, 0, 113, 7]));
        for (expression, verdict) in [
            ("ip4.src == 10.16.0.5", Some(true)),
            ("ip4 && ip4.src == {10.17.0.0/16, 10.16.0.0/16} && ip4.dst != 10.0.0.0/8", Some(true)),
            ("ip4.src == $theirs && ip4.dst == 10.16.0.0/16", Some(false)),
            ("ip6.src == $theirs", Some(false)),
            ("0", Some(false)),
            ("ip4.src == $theirs", None),
            ("ip4.src == 10.16.0.5 && tcp.dst == 443", None),
            ("ip4.src == 10.17.0.1 || ip4.src == 10.16.0.5", None),
        ] {
            assert_eq!(matches(expression, from, Some(to)), verdict, "{expression}");
        }
    }
}
