//! What a gateway depends on, besides itself.

use std::{collections::BTreeSet, net::IpAddr};

use crate::{
    api::{
        Cluster, Key, Kind, View,
        gateway::v2::Gateway,
        views::{Attachment, BgpConf, Namespace, Pool, Provider, Subnet, Vpc},
    },
    egress::{
        admit,
        spec::{Addresses, Bgp, Spec},
    },
};

/// Something outside a gateway whose change has it resolved again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reference {
    Object(Kind, Key),
    /// The router of its VPC. With `None`, whichever router changes.
    Router(Option<String>),
    /// A static address, which other gateways may list too.
    Address(IpAddr),
    /// An external subnet into which it sends untranslated sources, as other gateways may.
    Untranslated(String),
    /// The NetworkPolicies of a namespace. With `None`, those of all.
    Policies(Option<String>),
    /// Whichever Service has this cluster address.
    ClusterIp(IpAddr),
}

/// Those of the present spec, which decide whether it is valid, and those of the `accepted` one.
pub(super) fn references(
    gateway: &Gateway,
    accepted: Option<&Spec>,
    cluster: &Cluster,
    config: &admit::Config,
) -> BTreeSet<Reference> {
    let (present, named) = (&gateway.spec, |kind, name: &str| Reference::Object(kind, Key::global(name)));
    let mut all = BTreeSet::new();
    let mut sides = vec![admit::internal_subnet(present, cluster, config), &present.external.subnet];
    all.insert(named(Vpc::KIND, present.vpc.as_deref().filter(|it| !it.is_empty()).unwrap_or(&config.cluster_router)));
    // Its labels decide which pools admit it.
    all.insert(named(Namespace::KIND, gateway.metadata.namespace.as_deref().unwrap_or_default()));
    all.extend(present.sources.iter().flat_map(|source| &source.subnets).map(|name| named(Subnet::KIND, name)));
    all.extend(admit::listed(present).map(Reference::Address));
    for side in [&present.internal, &present.external] {
        all.extend((!side.ip_pool.is_empty()).then(|| named(Pool::KIND, &side.ip_pool)));
    }
    if present.sources.iter().any(|source| source.snat == Some(false)) {
        all.insert(Reference::Untranslated(present.external.subnet.clone()));
    }
    all.extend((!present.bgp_conf.is_empty()).then(|| named(BgpConf::KIND, &present.bgp_conf)));
    if let Some(spec) = accepted {
        if let Some(Bgp::Conf(name)) = &spec.bgp {
            all.insert(named(BgpConf::KIND, name));
        }
        all.insert(named(Vpc::KIND, &spec.vpc));
        let ranges = spec.pods.iter().flat_map(|source| &source.within).chain([&spec.ranges]);
        all.extend(ranges.flat_map(|ranges| &ranges.subnets).map(|name| named(Subnet::KIND, name)));
        for side in [&spec.internal, &spec.external] {
            sides.push(&side.subnet);
            if let Addresses::Pool(pool) = &side.addresses {
                all.insert(named(Pool::KIND, pool));
            }
        }
    }
    for name in sides {
        let provider = cluster.subnets.named(name).and_then(|subnet| Provider::parse(&subnet.provider));
        all.extend(provider.map(|provider| Reference::Object(Attachment::KIND, provider.attachment)));
        all.insert(named(Subnet::KIND, name));
    }
    all
}
