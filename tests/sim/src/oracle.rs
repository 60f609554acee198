//! What the specs ask for each client's packets, worked out without the planner.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use postern::{
    api::{
        Cluster, Key, Labels, Selector,
        gateway::{
            PAUSED,
            v2::{Gateway, Source, Spec, WhenUnavailable},
        },
    },
    ovn::{Action, Candidate},
};

use crate::ovn::Ovn;

/// A pod that may be a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Client(pub u8);

pub const CLIENTS: [Client; 6] = [Client(0), Client(1), Client(2), Client(3), Client(4), Client(5)];
pub const DESTINATIONS: [[u8; 4]; 2] = [[203, 0, 113, 7], [192, 0, 2, 7]];

/// A client's packets to one destination.
pub type Flow = (Client, IpAddr);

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
    pub fn matching(self, destination: IpAddr, ovn: &Ovn) -> Vec<Candidate<'_>> {
        ovn.matching(&self.port(), self.subnet(), self.address(), destination)
    }
}

fn holds(cidrs: &[String], address: IpAddr) -> bool {
    cidrs.iter().any(|cidr| cidr.parse::<IpNet>().is_ok_and(|network| network.contains(&address)))
}

pub fn selects(spec: &Spec, (client, destination): Flow, cluster: &Cluster) -> bool {
    let Some(pod) = cluster.pods.get(&client.key()) else { return false };
    let namespace = &cluster.namespaces.named(&client.key().namespace).unwrap().labels;
    let matches = |selector: &Option<LabelSelector>, labels: &Labels| {
        selector.as_ref().is_none_or(|it| Selector::from(it).matches(labels))
    };
    let is_source = |source: &Source| {
        source
            .pods
            .as_ref()
            .is_some_and(|it| matches(&it.namespace_selector, namespace) && matches(&it.pod_selector, &pod.labels))
            || source.subnets.iter().any(|subnet| subnet == client.subnet())
            || holds(&source.cidrs, client.address())
    };
    holds(&spec.destinations.include, destination) && spec.sources.iter().any(is_source)
}

pub fn is_paused(gateway: &Gateway) -> bool {
    gateway.metadata.annotations.as_ref().is_some_and(|all| all.contains_key(PAUSED))
}

/// The script has three ways to make a gateway invalid.
pub fn is_valid(gateway: &Gateway, cluster: &Cluster) -> bool {
    let (sources, ips) = (&gateway.spec.sources, &gateway.spec.external.ips);
    let is_elsewhere = |name: &String| cluster.subnets.named(name).is_some_and(|subnet| !subnet.vpc.is_empty());
    let has_them = |other: &Gateway| {
        other.metadata.creation_timestamp < gateway.metadata.creation_timestamp
            && other.spec.external.ips.iter().any(|it| ips.contains(it))
    };
    sources.iter().flat_map(|source| &source.cidrs).all(|cidr| cidr.parse::<IpNet>().is_ok())
        && !sources.iter().flat_map(|source| &source.subnets).any(is_elsewhere)
        && !cluster.gateways.iter().any(|(_, other)| has_them(other))
}

/// The flows that, as far as a controller that sees `cluster` can know, a gateway must drop rather than let out.
pub fn guarded(cluster: &Cluster, ovn: &Ovn) -> BTreeSet<Flow> {
    let drops = |(key, gateway): &(&Key, &Gateway)| match gateway.spec.when_unavailable {
        WhenUnavailable::DropFromCreation => true,
        WhenUnavailable::Drop => {
            ovn.rows.get(key).is_some_and(|rows| rows.policies.iter().any(|it| it.action == Action::Drop))
        }
        WhenUnavailable::Bypass => false,
    };
    let is_followed =
        |it: &Gateway| it.metadata.deletion_timestamp.is_none() && !is_paused(it) && is_valid(it, cluster);
    let dropping: Vec<_> =
        cluster.gateways.iter().map(|(key, it)| (key, &**it)).filter(drops).filter(|(_, it)| is_followed(it)).collect();
    flows().filter(|flow| dropping.iter().any(|(_, gateway)| selects(&gateway.spec, *flow, cluster))).collect()
}
