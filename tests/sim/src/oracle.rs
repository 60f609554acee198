//! What the specs ask for each client's packets, worked out without the planner.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use ipnet::IpNet;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::LabelSelector, jiff::Timestamp};
use postern::{
    api::{
        Cluster, Key, Labels, Selector,
        gateway::{
            PAUSED,
            v2::{Gateway, Otherwise, Pods, Source, Spec, WhenUnavailable},
        },
    },
    ovn::{Action, Candidate},
    runtime::step::Time,
};

use crate::ovn::Ovn;

/// A pod that may be a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Client(pub u8);

pub const CLIENTS: [Client; 6] = [Client(0), Client(1), Client(2), Client(3), Client(4), Client(5)];
pub const DESTINATIONS: [([u8; 4], u16); 3] = [([203, 0, 113, 7], 443), ([203, 0, 113, 7], 80), ([192, 0, 2, 7], 443)];

/// A client's TCP packets to one destination.
pub type Flow = (Client, SocketAddr);

pub fn flows() -> impl Iterator<Item = Flow> {
    CLIENTS.into_iter().flat_map(|client| DESTINATIONS.map(|destination| (client, destination.into())))
}

impl Client {
    pub fn key(self) -> Key {
        Key::new(["shop", "mall"][usize::from(self.0 % 2)], format!("p{}", self.0))
    }

    pub fn port(self) -> String {
        format!("p{}.{}", self.0, self.key().namespace)
    }

    pub fn subnet(self) -> &'static str {
        if self.0 < 4 { "ovn-default" } else { "batch" }
    }

    pub fn address(self) -> IpAddr {
        IpAddr::from([10, if self.0 < 4 { 16 } else { 17 }, 0, 16 + self.0])
    }

    /// The policies that match its packets to `destination`, highest first.
    pub fn matching(self, destination: SocketAddr, ovn: &Ovn) -> Vec<Candidate<'_>> {
        ovn.matching(&self.port(), self.subnet(), self.address(), destination)
    }
}

fn holds(cidrs: &[String], address: IpAddr) -> bool {
    cidrs.iter().any(|cidr| cidr.parse::<IpNet>().is_ok_and(|network| network.contains(&address)))
}

/// Whether the spec lets traffic to this destination out.
pub fn lists(spec: &Spec, destination: SocketAddr) -> bool {
    let ports = &spec.destinations.ports;
    holds(&spec.destinations.include, destination.ip())
        && (ports.is_empty() || ports.iter().any(|it| it.port == i32::from(destination.port())))
}

fn takes(spec: &Spec, destination: SocketAddr) -> bool {
    spec.destinations.otherwise == Some(Otherwise::Drop) || lists(spec, destination)
}

fn is_source(source: &Source, client: Client, cluster: &Cluster) -> bool {
    let Some(pod) = cluster.pods.get(&client.key()) else { return false };
    let namespace = &cluster.namespaces.named(&client.key().namespace).unwrap().labels;
    let matches = |selector: &Option<LabelSelector>, labels: &Labels| {
        selector.as_ref().is_none_or(|it| Selector::from(it).matches(labels))
    };
    let is_among = |it: &Pods| matches(&it.namespace_selector, namespace) && matches(&it.pod_selector, &pod.labels);
    let is_listed = source.pods.as_ref().is_some_and(is_among)
        || source.subnets.iter().any(|subnet| subnet == client.subnet())
        || holds(&source.cidrs, client.address());
    is_listed && !source.except.iter().any(is_among)
}

pub fn selects(spec: &Spec, (client, destination): Flow, cluster: &Cluster) -> bool {
    takes(spec, destination) && spec.sources.iter().any(|it| is_source(it, client, cluster))
}

/// Whether a source that OVN cannot match by its address alone selects the flow.
pub fn selects_one_by_one(spec: &Spec, (client, destination): Flow, cluster: &Cluster) -> bool {
    let mut sources = spec.sources.iter().filter(|source| source.pods.is_some() || !source.except.is_empty());
    takes(spec, destination) && sources.any(|it| is_source(it, client, cluster))
}

pub fn is_paused(gateway: &Gateway) -> bool {
    gateway.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(PAUSED))
}

/// The script has three ways to make a gateway invalid.
pub fn is_valid(gateway: &Gateway, cluster: &Cluster) -> bool {
    let sources = &gateway.spec.sources;
    let is_elsewhere = |name: &String| cluster.subnets.named(name).is_some_and(|subnet| !subnet.vpc.is_empty());
    sources.iter().flat_map(|source| &source.cidrs).all(|cidr| cidr.parse::<IpNet>().is_ok())
        && !sources.iter().flat_map(|source| &source.subnets).any(is_elsewhere)
        && (gateway.spec.destinations.otherwise, gateway.spec.when_unavailable)
            != (Some(Otherwise::Drop), WhenUnavailable::Bypass)
}

/// Whether an older gateway lists one of its addresses.
pub fn waits_for_address(gateway: &Gateway, cluster: &Cluster) -> bool {
    cluster.gateways.iter().any(|(_, other)| {
        other.metadata.creation_timestamp < gateway.metadata.creation_timestamp
            && other.spec.external.ips.iter().any(|it| gateway.spec.external.ips.contains(it))
    })
}

/// The flows that, as far as a controller that sees `cluster` can know, a gateway must drop rather than let out. It has
/// known of each `terminating` pod since the given time.
pub fn guarded(cluster: &Cluster, terminating: &BTreeMap<Key, Time>, ovn: &Ovn) -> BTreeSet<Flow> {
    let drops = |(key, gateway): &(&Key, &Gateway)| match gateway.spec.when_unavailable {
        WhenUnavailable::DropFromCreation => true,
        WhenUnavailable::Drop => ovn
            .rows
            .get(key)
            .is_some_and(|rows| rows.policies.iter().any(|it| it.action == Action::Drop && it.priority > 29001)),
        WhenUnavailable::Bypass => false,
    };
    let still_has = |gateway: &Gateway, pod: &Key| {
        gateway.metadata.deletion_timestamp.as_ref().is_none_or(|deleted| {
            let latest = deleted.0 + Duration::from_secs(5);
            let is_in_time =
                |since: &Time| Timestamp::UNIX_EPOCH + since.0 <= latest && cluster.pod_deleted(pod) <= Some(latest);
            terminating.get(pod).is_some_and(is_in_time)
        })
    };
    let gateways = cluster.gateways.iter().map(|(key, it)| (key, &**it)).filter(drops);
    let dropping: Vec<_> = gateways.map(|(_, it)| it).filter(|it| !is_paused(it) && is_valid(it, cluster)).collect();
    flows()
        .filter(|flow| dropping.iter().any(|it| selects(&it.spec, *flow, cluster) && still_has(it, &flow.0.key())))
        .collect()
}
