//! Which gateway selects a pod under review, which may have no address yet.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{
        Cluster, Key, Labels,
        gateway::v2::{self, is_being_deleted},
        views::{Subnet, comma_list},
    },
    egress::{
        admit::{Config, default_subnet, gateway_index::GatewayIndex, tenancy::is_permitted, vpc},
        spec::{Ranges, Spec},
    },
};

pub(super) struct Candidate<'a> {
    namespace: Labels,
    labels: Labels,
    /// The Subnet that it is in or, as far as can be told, will be.
    subnet: Option<(&'a Key, &'a Subnet)>,
    addresses: Vec<IpAddr>,
    cluster: &'a Cluster,
    config: &'a Config,
}

impl<'a> Candidate<'a> {
    /// `None` for a pod that no gateway can select.
    pub fn new(namespace: &str, pod: &Value, cluster: &'a Cluster, config: &'a Config) -> Option<Self> {
        let annotation = |name: &str| pod["metadata"]["annotations"][format!("ovn.kubernetes.io/{name}")].as_str();
        let labels = cluster.namespace_labels(namespace).into_owned();
        let bound =
            || cluster.subnets.iter().find(|(_, subnet)| subnet.namespaces.iter().any(|it| it.matches(&labels)));
        let of_vpc = || cluster.vpcs.iter().find(|(_, vpc)| vpc.namespaces.iter().any(|it| it == namespace));
        let name = (annotation("logical_switch").or_else(|| Some(&bound()?.0.name)))
            .unwrap_or_else(|| default_subnet(of_vpc().map_or(&config.cluster_router, |(key, _)| &key.name), cluster));
        (pod["spec"]["hostNetwork"] != true).then(|| Self {
            subnet: cluster.subnets.entry(&Key::global(name)).map(|(key, subnet)| (&**key, &**subnet)),
            addresses: comma_list(annotation("ip_address").unwrap_or_default()),
            labels: Labels::deserialize(&pod["metadata"]["labels"]).unwrap_or_default(),
            namespace: labels.clone(),
            cluster,
            config,
        })
    }

    pub fn vpc(&self) -> &str {
        self.subnet.map_or(&self.config.cluster_router, |(_, subnet)| subnet.vpc_or(&self.config.cluster_router))
    }

    fn is_in(&self, ranges: &Ranges) -> bool {
        let is_covered = |(key, subnet): (&Key, &Subnet)| {
            ranges.subnets.contains(&key.name) || subnet.blocks.iter().any(|block| ranges.cidrs.covers(block.network))
        };
        self.subnet.is_some_and(is_covered) || self.addresses.iter().any(|address| ranges.cidrs.contains(*address))
    }

    /// The first gateway whose spec is `wanted`, and that takes the pod one by one or, with `by_range`, in any way.
    pub fn gateway(&self, by_range: bool, wanted: impl Fn(&v2::Spec) -> bool) -> Option<Key> {
        let selects = |traffic: &Spec| {
            let mut sources = traffic.pods.iter().filter(|source| source.matches(&self.namespace, &self.labels));
            sources.any(|source| source.within.as_ref().is_none_or(|ranges| self.is_in(ranges)))
                || by_range && self.is_in(&traffic.ranges)
        };
        let index = self.cluster.gateways.index::<GatewayIndex>();
        let mut staying = index.all().filter(|it| !it.gateway.ours().is_some_and(|it| is_being_deleted(&it.metadata)));
        let found = staying.find(|it| {
            vpc(it.gateway.spec(), self.config) == self.vpc()
                && wanted(it.gateway.spec())
                && selects(&it.traffic)
                && it.gateway.ours().is_some_and(|gateway| is_permitted(gateway, self.cluster, self.config))
        });
        found.map(|listing| listing.key.clone())
    }
}

/// The pod's author may have no right to know of another namespace's gateways.
pub fn title(gateway: &Key, namespace: &str) -> String {
    if gateway.namespace == namespace { format!("gateway {gateway}") } else { "an egress gateway".into() }
}
