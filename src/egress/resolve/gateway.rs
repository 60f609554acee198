//! One gateway, validated by the admission rules and looked up.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Config, ResolvedNetworks, ResolvedTraffic, Topology, accepted::Accepted};
use crate::{
    api::{
        Cluster, Key, Kind, View,
        gateway::v2::{Gateway, is_paused},
        views::{Attachment, Deployment, Pool, Provider, Subnet, Vpc},
    },
    egress::{
        admit, names,
        problem::{Problem, Reason, first_of},
        spec::{Addresses, Rank, Spec},
    },
    ovn::OvnView,
};

/// How many findings a status quotes.
const QUOTED: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    Active,
    /// Also one that was never decoded. Nothing is written, and other gateways keep out of its band.
    Paused,
    /// Being deleted, or gone: its rows go.
    Deleting,
}

/// The parts of a gateway whose change has it resolved again. A status is not among them.
#[derive(Clone, Debug)]
pub struct Version {
    pub uid: String,
    stored: Option<Arc<Gateway>>,
    pub lifecycle: Lifecycle,
}

impl PartialEq for Version {
    /// The generation would not do: an edit of the conversion annotation through v1 changes the spec and leaves that.
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|version| {
            let stored = version.stored.as_ref().map(|gateway| (&gateway.spec, &gateway.metadata.annotations));
            (&version.uid, version.lifecycle, stored)
        });
        ours == theirs
    }
}

impl Version {
    pub fn of(key: &Key, cluster: &Cluster) -> Option<Self> {
        let Some(gateway) = cluster.gateways.get(key) else {
            let unread = Self { uid: String::new(), stored: None, lifecycle: Lifecycle::Paused };
            return cluster.gateways.undecodable.contains_key(key).then_some(unread);
        };
        let ObjectMeta { uid, deletion_timestamp, .. } = &gateway.metadata;
        let lifecycle = match deletion_timestamp {
            _ if is_paused(&gateway.metadata) => Lifecycle::Paused,
            Some(_) => Lifecycle::Deleting,
            None => Lifecycle::Active,
        };
        Some(Self { uid: uid.clone().unwrap_or_default(), stored: Some(gateway.clone()), lifecycle })
    }
}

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
}

#[derive(Debug)]
pub struct ResolvedGateway {
    pub key: Key,
    pub version: Version,
    /// The name of the Deployment and the budget.
    pub workload: String,
    /// Why the present spec is not followed.
    pub invalid: Option<Problem>,
    pub accepted: Option<Accepted>,
    pub traffic: Result<ResolvedTraffic, Problem>,
    pub networks: Result<ResolvedNetworks, Problem>,
    pub rank: Rank,
    pub references: BTreeSet<Reference>,
}

impl ResolvedGateway {
    /// `previous` may hold an accepted spec that the status does not have yet.
    pub fn new(
        key: &Key,
        version: Version,
        previous: Option<&Self>,
        cluster: &Cluster,
        ovn: &dyn OvnView,
        (config, topology): (&Config, &Topology),
    ) -> Self {
        let gateway = cluster.gateways.get(key).cloned().unwrap_or_else(|| {
            let (namespace, name) = (Some(key.namespace.clone()), Some(key.name.clone()));
            Arc::new(Gateway {
                metadata: ObjectMeta { namespace, name, ..ObjectMeta::default() },
                ..Gateway::default()
            })
        });
        let (valid, findings) = admit::stored(&gateway, cluster, &config.admit);
        let refusal = Reason::InvalidSpec.because(first_of(findings.errors(), QUOTED, "; "));
        let invalid = valid.is_none().then(|| refusal.clone());

        let present = valid.map(|spec| Accepted::present(spec, &gateway, cluster, &config.admit));
        let stored = || Accepted::stored(&gateway, cluster, &config.admit);
        let remembered = || previous.filter(|it| it.version.uid == version.uid).and_then(|it| it.accepted.clone());
        let accepted = match version.lifecycle {
            // Its status is not written any more, so the next leader would not know a spec that is only remembered.
            Lifecycle::Paused => stored().or(present.filter(|_| gateway.status.is_some())),
            Lifecycle::Active | Lifecycle::Deleting => present.or_else(remembered).or_else(stored),
        };
        let spec = accepted.as_ref().map(|accepted| &*accepted.spec).ok_or_else(|| {
            invalid.clone().unwrap_or_else(|| Reason::Processing.because("it was paused before it was first applied"))
        });
        let captured = || ovn.rows(key).and_then(|rows| rows.footprint()).unwrap_or_default().ranges;
        let traffic = spec.clone().and_then(|it| ResolvedTraffic::new(it, cluster, (config, topology), ovn, &captured));
        let mut references = references(&gateway, spec.clone().ok(), cluster, &config.admit);
        references.insert(Reference::Router(traffic.as_ref().ok().map(|traffic| traffic.router.clone())));
        Self {
            key: key.clone(),
            workload: names::workload(&gateway.spec.workload.prefix, &key.name),
            networks: spec.clone().and_then(|spec| ResolvedNetworks::new(spec, cluster)),
            // A spec that was never accepted must not outrank any that was.
            rank: spec
                .map_or_else(|_| Rank::of(&gateway.metadata, i32::MIN, true), |it| Rank::new(&gateway.metadata, it)),
            traffic,
            references,
            version,
            invalid,
            accepted,
        }
    }

    /// The accepted spec.
    pub fn spec(&self) -> Option<&Spec> {
        self.accepted.as_ref().map(|accepted| &*accepted.spec)
    }

    /// The spec, if the Deployment follows it.
    pub fn active_spec(&self) -> Option<(&Spec, &ResolvedNetworks)> {
        let follows = self.version.lifecycle == Lifecycle::Active && self.invalid.is_none();
        self.spec().zip(self.networks.as_ref().ok()).filter(|_| follows)
    }

    /// The traffic, if the rows follow it.
    pub fn active_traffic(&self) -> Option<&ResolvedTraffic> {
        self.traffic.as_ref().ok().filter(|_| self.version.lifecycle == Lifecycle::Active)
    }

    /// Whether its rows stay as they are, for want of a spec to follow or because it is paused.
    pub fn keeps_rows(&self) -> bool {
        self.version.lifecycle != Lifecycle::Deleting && self.active_traffic().is_none()
    }

    /// The key of the Deployment and the budget.
    pub fn workload_key(&self) -> Key {
        Key::new(&self.key.namespace, &self.workload)
    }

    /// The Deployment, if there is one and it is this gateway's.
    pub fn deployment<'a>(&self, cluster: &'a Cluster) -> Option<&'a Deployment> {
        let deployment = cluster.deployments.get(&self.workload_key())?;
        (deployment.metadata.controller() == Some(&self.version.uid)).then_some(deployment)
    }
}

/// Those of the present spec, which decide whether it is valid, and those of the `accepted` one.
fn references(
    gateway: &Gateway,
    accepted: Option<&Spec>,
    cluster: &Cluster,
    config: &admit::Config,
) -> BTreeSet<Reference> {
    let (present, named) = (&gateway.spec, |kind, name: &str| Reference::Object(kind, Key::global(name)));
    let mut all = BTreeSet::new();
    let mut sides = vec![admit::internal_subnet(present, cluster, config), &present.external.subnet];
    all.insert(named(Vpc::KIND, present.vpc.as_deref().filter(|it| !it.is_empty()).unwrap_or(&config.cluster_router)));
    all.extend(present.sources.iter().flat_map(|source| &source.subnets).map(|name| named(Subnet::KIND, name)));
    for side in [&present.internal, &present.external] {
        all.extend(admit::listed(side).map(|(_, address)| Reference::Address(address)));
        all.extend((!side.ip_pool.is_empty()).then(|| named(Pool::KIND, &side.ip_pool)));
    }
    if present.sources.iter().any(|source| source.snat == Some(false)) {
        all.insert(Reference::Untranslated(present.external.subnet.clone()));
    }
    if let Some(spec) = accepted {
        all.insert(named(Vpc::KIND, &spec.vpc));
        all.extend(spec.ranges.subnets.iter().map(|name| named(Subnet::KIND, name)));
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
