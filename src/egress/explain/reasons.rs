//! Why each gateway does or does not take a pod's traffic, in words.

use ipnet::IpNet;

use super::{ClusterPlan, Sender};
use crate::{
    api::{Cluster, Key, gateway::v2::WhenUnavailable, net::Family},
    egress::{
        resolve::{Lifecycle, ResolvedGateway},
        spec::{PodSelector, PodSource},
    },
};

pub const LOCAL: &str = "on the pod's own node, as trafficPolicy is Local";
pub const ONLY: &str = "the only one that carries traffic";
pub const ECMP: &str = "OVN picks one for each connection, as balancing is ECMP";
pub const HOLDER: &str = "it holds the egress addresses, and any other replica relays to it";
pub const NO_HOLDER: &str = "no replica holds an egress address for it";
pub const OTHER_DESTINATIONS: &str = "its destinations leave this traffic out";

pub fn own_of(replicas: usize) -> String {
    format!("this source's own of {replicas}, as balancing is PerSource")
}

pub fn pods(PodSelector { namespaces, pods }: &PodSelector) -> String {
    let pods = if pods.0.is_empty() { "all pods".into() } else { format!("pods with {pods}") };
    if namespaces.0.is_empty() {
        format!("{pods} in every namespace")
    } else {
        format!("{pods} in namespaces with {namespaces}")
    }
}

/// Why a gateway that selects the sender gets none of its traffic to its destinations, some of which `winner` takes.
pub fn loss(plan: &ClusterPlan, gateway: &ResolvedGateway, winner: Option<&Key>, sender: &Sender) -> String {
    let band = |key: &Key| plan.index.overlaps.band(key);
    let no_replica = format!("no replica carries {} traffic", Family::of(sender.address));
    match winner.map(|key| &plan.index.gateways[key]).filter(|winner| band(&winner.key) <= band(&gateway.key)) {
        Some(winner) if winner.rank < gateway.rank => {
            format!("{} wins, because {}", winner.key, winner.rank.advantage(&gateway.rank))
        }
        Some(winner) => format!("{} wins, because a paused gateway's rows keep their priorities", winner.key),
        None => match gateway.spec().map(|spec| spec.when_unavailable) {
            Some(WhenUnavailable::Bypass) => format!("{no_replica}, and whenUnavailable is Bypass"),
            Some(WhenUnavailable::Drop) if !plan.plans[&gateway.key].served => {
                format!("{no_replica}, and Drop begins only once one has")
            }
            _ if winner.is_some() => format!("{no_replica}, and until one has, its drop yields to other gateways"),
            _ => "its rows do not hold the pod".into(),
        },
    }
}

/// Why a gateway does not select the sender.
pub fn mismatch(plan: &ClusterPlan, gateway: &ResolvedGateway, sender: &Sender, cluster: &Cluster) -> String {
    let (Some(spec), Ok(traffic)) = (gateway.spec(), &gateway.traffic) else {
        return format!("it is not in effect: {}", plan.obstacles(&gateway.key).join("; "));
    };
    if matches!(gateway.lifecycle, Lifecycle::Terminating | Lifecycle::Deleting) {
        return "it is being deleted".into();
    }
    if spec.vpc != sender.vpc {
        return format!("it serves VPC {}, and the pod is in {}", spec.vpc, sender.vpc);
    }
    if traffic.pods.iter().any(|source| selects(source, sender, cluster)) {
        let paused = if gateway.lifecycle == Lifecycle::Paused { "it is paused, and " } else { "" };
        return format!("its spec selects the pod, but {paused}its rows do not hold it");
    }
    let mut reasons = Vec::new();
    let by_labels = || spec.pods.iter().filter(|source| source.within.is_none());
    if traffic.pods.iter().any(|it| selects(&PodSource { except: Vec::new(), ..it.clone() }, sender, cluster)) {
        return "its source leaves the pod out with except".into();
    } else if by_labels().any(|source| covers_namespace(source, sender, cluster)) {
        reasons.push("no podSelector matches the pod's labels".into());
    } else if by_labels().next().is_some() {
        reasons.push(format!("no namespaceSelector matches the namespace {}", sender.pod.namespace));
    }
    if !spec.ranges.is_empty() || by_labels().count() < spec.pods.len() {
        reasons.push(format!("{} is in none of its subnets and CIDRs", sender.address));
    }
    reasons.extend(traffic.unresolved.iter().cloned());
    if reasons.is_empty() || gateway.keeps_rows() {
        reasons.insert(0, "its rows do not hold the pod".into());
    }
    reasons.join("; ")
}

fn covers_namespace(source: &PodSource, sender: &Sender, cluster: &Cluster) -> bool {
    source.selector.namespaces.matches(&cluster.namespace_labels(&sender.pod.namespace))
}

fn selects(source: &PodSource, sender: &Sender, cluster: &Cluster) -> bool {
    let labels = cluster.pods.get(sender.pod).map(|pod| pod.labels.clone()).unwrap_or_default();
    source.matches(&cluster.namespace_labels(&sender.pod.namespace), &labels) && source.covers(&[sender.address])
}

/// Names the source of a gateway that selects the sender.
pub fn source(gateway: &ResolvedGateway, sender: &Sender, cluster: &Cluster) -> String {
    let (Some(spec), Ok(traffic)) = (gateway.spec(), &gateway.traffic) else {
        return "the sources that it has in OVN".into();
    };
    let untranslated = traffic.untranslated.contains(sender.address);
    let chosen = traffic.pods.iter().find(|source| !untranslated && selects(source, sender, cluster));
    if let Some(PodSource { selector, within: None, .. }) = chosen {
        return pods(selector);
    }
    let holds = |name: &&String| {
        let mut blocks = cluster.subnets.named(name).into_iter().flat_map(|subnet| &subnet.blocks);
        blocks.any(|block| block.network.contains(&sender.address))
    };
    let whole = if untranslated { &spec.untranslated } else { &spec.ranges };
    let ranges = chosen.and_then(|source| source.within.as_ref()).unwrap_or(whole);
    let subnet = ranges.subnets.iter().find(holds).map(|name| format!("subnet {name}"));
    let cidr = || ranges.cidrs.touching(IpNet::from(sender.address)).first().map(|cidr| format!("CIDR {cidr}"));
    subnet.or_else(cidr).unwrap_or("its pod selectors".into()) + if untranslated { ", with snat: false" } else { "" }
}
