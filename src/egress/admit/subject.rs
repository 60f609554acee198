//! The gateway under review, and look-ups on its behalf.

use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{
    read::Group,
    report::{self, FindingsBuilder},
    syntax,
    tenant_limits::TenantLimits,
};
use crate::{
    api::{
        Cluster, Key, Table, View,
        gateway::v2::{self, Gateway},
        net::NetSet,
        views::Subnet,
    },
    egress::spec::Ranges,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    /// The name of kube-ovn's default VPC.
    pub cluster_router: String,
    /// The namespace of the gateway pods.
    pub namespace: String,
    /// The Secret there with the agents' key.
    pub key_secret: String,
    pub tenants: TenantLimits,
    /// Unset where the key is not at hand, as for the commands, which take a spec for an administrator's unless the
    /// status says otherwise.
    #[serde(skip)]
    pub checks_approvals: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            cluster_router: "ovn-cluster".into(),
            namespace: "postern-system".into(),
            key_secret: "postern-key".into(),
            tenants: TenantLimits::default(),
            checks_approvals: false,
        }
    }
}

pub(super) fn vpc<'a>(spec: &'a v2::Spec, config: &'a Config) -> &'a str {
    spec.vpc.as_deref().filter(|name| !name.is_empty()).unwrap_or(&config.cluster_router)
}

/// Empty while it is not known.
pub(super) fn default_subnet<'a>(vpc: &str, cluster: &'a Cluster) -> &'a str {
    cluster.vpcs.named(vpc).and_then(|vpc| vpc.default_subnet.as_deref()).unwrap_or_default()
}

pub fn internal_subnet<'a>(spec: &'a v2::Spec, cluster: &'a Cluster, config: &Config) -> &'a str {
    if spec.internal.subnet.is_empty() { default_subnet(vpc(spec, config), cluster) } else { &spec.internal.subnet }
}

/// Looks up the object that `field` refers to, and warns if it is known to be missing.
pub(super) fn find<'a, T: View>(
    table: &'a Table<T>,
    key: &Key,
    field: &str,
    report: &mut FindingsBuilder,
) -> Option<&'a T> {
    let found = table.get(key).map(AsRef::as_ref);
    if found.is_none() && table.synced && !table.undecodable.contains_key(key) {
        report.warn(field, format_args!("{} {key} does not exist yet; the gateway waits for it", T::KIND.name));
    }
    found
}

pub(super) fn find_named<'a, T: View>(
    table: &'a Table<T>,
    name: &str,
    field: &str,
    report: &mut FindingsBuilder,
) -> Option<&'a T> {
    syntax::name(name).map_err(|reason| report.error(field, reason)).ok()?;
    find(table, &Key::global(name), field, report)
}

/// The gateway under review, and what it is judged against.
pub(super) struct Subject<'a> {
    pub key: Key,
    pub metadata: &'a ObjectMeta,
    pub spec: &'a v2::Spec,
    pub group: Group,
    pub cluster: &'a Cluster,
    pub config: &'a Config,
    /// Whether the findings are read by someone who may know nothing of other namespaces, or of the nodes.
    pub is_for_tenant: bool,
}

impl<'a> Subject<'a> {
    pub(super) fn new(gateway: &'a Gateway, group: Group, cluster: &'a Cluster, config: &'a Config) -> Self {
        let Gateway { metadata, spec, .. } = gateway;
        Self { key: gateway.key(), metadata, spec, group, cluster, config, is_for_tenant: false }
    }

    /// The internal one and the external one.
    pub(super) fn subnets(&self) -> [&'a str; 2] {
        [self.internal_subnet(), &self.spec.external.subnet]
    }

    pub(super) fn is_ours(&self) -> bool {
        self.group == Group::Postern
    }

    /// kube-ovn's own gateways have none by default.
    pub fn may_use_bfd(&self) -> bool {
        self.spec.bfd.enabled.unwrap_or(self.is_ours())
    }

    pub(super) fn vpc(&self) -> &'a str {
        vpc(self.spec, self.config)
    }

    pub(super) fn internal_subnet(&self) -> &'a str {
        internal_subnet(self.spec, self.cluster, self.config)
    }

    pub(super) fn subnet(&self, name: &str, field: &str, report: &mut FindingsBuilder) -> Option<&'a Subnet> {
        find_named(&self.cluster.subnets, name, field, report)
    }

    pub(super) fn is_in_vpc(&self, subnet: &Subnet) -> bool {
        subnet.vpc_or(&self.config.cluster_router) == self.vpc()
    }

    pub(super) fn networks_of(&self, subnet: &str) -> impl Iterator<Item = IpNet> + use<'a> {
        self.cluster.subnets.named(subnet).into_iter().flat_map(|subnet| &subnet.blocks).map(|block| block.network)
    }

    pub(super) fn all_networks(&self, ranges: &Ranges) -> NetSet {
        let subnets = ranges.subnets.iter().flat_map(|name| self.networks_of(name));
        subnets.chain(ranges.cidrs.networks().iter().copied()).collect()
    }

    /// The subnets that have this address, in any VPC.
    pub(super) fn subnets_with(&self, address: std::net::IpAddr) -> impl Iterator<Item = (&'a Key, &'a Subnet)> {
        let subnets = self.cluster.subnets.iter().map(|(key, subnet)| (key, &**subnet));
        subnets.filter(move |(_, subnet)| subnet.has(address))
    }

    pub(super) fn is_routed_in_vpc(&self, address: std::net::IpAddr) -> bool {
        self.subnets_with(address).any(|(_, subnet)| subnet.routed && self.is_in_vpc(subnet))
    }

    pub(super) fn check_in_vpc(&self, name: &str, subnet: &Subnet, field: &str, report: &mut FindingsBuilder) {
        let (theirs, ours) = (subnet.vpc_or(&self.config.cluster_router), report::Quoted(self.vpc()));
        if theirs != ours.0 {
            report.error(
                field,
                format_args!("subnet {name} is in VPC {theirs}; choose one in the gateway's VPC, {ours}"),
            );
        }
    }
}
