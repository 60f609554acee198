//! A gateway's spec after admission: parsed, defaulted, and of types that cannot be wrong.

use std::{
    cmp::{Ordering, Reverse},
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use agent::settings::{self, Filter};
use k8s_openapi::{
    api::core::v1::{NodeSelectorTerm, ResourceRequirements, Toleration},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
    jiff::Timestamp,
};

use crate::api::{
    Key, Labels, NAMESPACE_NAME, Operator, Selector,
    gateway::v2::{AntiAffinity, Balancing, TrafficPolicy, WhenUnavailable},
    net::{Family, NamePattern, NetSet, Ports},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub vpc: String,
    pub replicas: u8,
    /// The subnet's name is empty while the VPC's default subnet is not known.
    pub internal: Side,
    pub external: Side,
    /// Sorted.
    pub egress_ips: Vec<IpAddr>,
    pub pods: Vec<PodSource>,
    /// The subnets and CIDRs of every source entry without `except`.
    pub ranges: Ranges,
    /// Those of `ranges` that have `snat: false`.
    pub untranslated: Ranges,
    /// What OVN sends the gateway. With `otherwise: Drop` that is everything, and `filter` says what goes on.
    pub destinations: NetSet,
    pub ports: Ports,
    /// `None` if the agents forward all that they get.
    pub filter: Option<Filter>,
    /// The addresses that the gateway may forward to.
    pub listed: NetSet,
    /// Empty for the default ones.
    pub resolvers: Vec<IpAddr>,
    pub bgp: Option<Bgp>,
    pub precedence: i32,
    pub balancing: Balancing,
    pub traffic_policy: TrafficPolicy,
    pub when_unavailable: WhenUnavailable,
    /// Used where the VPC has a BFD port.
    pub bfd: Option<Bfd>,
    pub requires_bfd: bool,
    pub flow_logs: bool,
    pub probe: Option<Probe>,
    pub workload: Workload,
}

impl Spec {
    pub fn names(&self) -> &[NamePattern] {
        self.filter.as_ref().map_or(&[], |filter| &filter.names)
    }

    /// Whether both can take one connection of a source that they share.
    pub fn shares_destinations(&self, other: &Self) -> bool {
        self.ports.intersects(&other.ports)
            && Family::ALL.into_iter().any(|family| self.destinations.intersects(&other.destinations, family))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bgp {
    /// With the name and the key of the Secret behind each password's file.
    Own(settings::Bgp, BTreeMap<String, (String, String)>),
    /// The name of a `BgpConf`.
    Conf(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Side {
    pub subnet: String,
    pub addresses: Addresses,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Addresses {
    #[default]
    Any,
    /// One entry for each pod, with an address of one family or of both, IPv4 first.
    Static(Vec<Vec<IpAddr>>),
    Pool(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodSelector {
    pub namespaces: Selector,
    pub pods: Selector,
}

impl PodSelector {
    pub fn matches(&self, namespace: &Labels, pod: &Labels) -> bool {
        self.namespaces.matches(namespace) && self.pods.matches(pod)
    }

    /// Whether it can only ever match pods of `namespace`. Only the name label proves that.
    pub fn is_confined_to(&self, namespace: &str) -> bool {
        self.namespaces.0.iter().any(|requirement| {
            requirement.key == NAMESPACE_NAME
                && matches!(&requirement.operator, Operator::In(names) if names.iter().all(|name| name == namespace))
        })
    }
}

/// A source entry that is followed pod by pod: one with `pods`, or with `except`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodSource {
    pub selector: PodSelector,
    pub except: Vec<PodSelector>,
    /// For an entry of subnets and CIDRs: where a pod must have an address.
    pub within: Option<Ranges>,
}

impl PodSource {
    /// Whether it takes a pod with these labels, given the right address.
    pub fn matches(&self, namespace: &Labels, pod: &Labels) -> bool {
        self.selector.matches(namespace, pod) && !self.except.iter().any(|it| it.matches(namespace, pod))
    }

    /// Counts only CIDRs, into which resolving turns the subnets.
    pub fn covers(&self, addresses: &[IpAddr]) -> bool {
        self.within.as_ref().is_none_or(|ranges| addresses.iter().any(|address| ranges.cidrs.contains(*address)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranges {
    pub subnets: BTreeSet<String>,
    pub cidrs: NetSet,
}

impl Ranges {
    pub fn is_empty(&self) -> bool {
        self.subnets.is_empty() && self.cidrs.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe {
    pub target: SocketAddr,
    pub period_seconds: u32,
}

/// Timers in milliseconds, as the gateway pod sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bfd {
    pub min_rx: u32,
    pub min_tx: u32,
    pub multiplier: u8,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub prefix: String,
    pub image: Option<String>,
    /// Alternatives; none means any node.
    pub nodes: Vec<NodeSelectorTerm>,
    pub tolerations: Vec<Toleration>,
    pub resources: Option<ResourceRequirements>,
    pub anti_affinity: AntiAffinity,
    pub ingress_mbps: Option<u64>,
    pub egress_mbps: Option<u64>,
}

/// Orders gateways that overlap: the lesser wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    precedence: Reverse<i32>,
    confined: bool,
    created: Timestamp,
    key: Key,
}

impl Rank {
    pub fn new(metadata: &ObjectMeta, spec: &Spec) -> Self {
        let namespace = metadata.namespace.as_deref().unwrap_or_default();
        let confined =
            spec.ranges.is_empty() && spec.pods.iter().all(|source| source.selector.is_confined_to(namespace));
        Self::of(metadata, spec.precedence, confined)
    }

    /// A gateway is `confined` if it captures only pods of its own namespace.
    pub fn of(metadata: &ObjectMeta, precedence: i32, confined: bool) -> Self {
        let key = Key::new(metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default());
        Self {
            precedence: Reverse(precedence),
            confined,
            // A gateway that is not stored yet is the youngest.
            created: metadata.creation_timestamp.as_ref().map_or(Timestamp::MAX, |time| time.0),
            key,
        }
    }

    pub fn is_confined(&self) -> bool {
        self.confined
    }

    /// How it compares with the rank that a tenant can give a gateway.
    pub fn against_tenants(&self) -> Ordering {
        (self.precedence, self.confined).cmp(&(Reverse(0), true))
    }

    /// Whether it loses to `winner` only for keeping to its own namespace.
    pub fn yields_by_reach(&self, winner: &Self) -> bool {
        self.precedence == winner.precedence && self.confined && !winner.confined
    }

    /// Why this rank beats a lower one.
    pub fn advantage(&self, loser: &Self) -> &'static str {
        if self.precedence != loser.precedence {
            "its precedence is higher"
        } else if self.confined != loser.confined {
            "it reaches beyond its own namespace"
        } else if self.created != loser.created {
            "it is older"
        } else {
            "its name sorts first"
        }
    }
}
