//! One gateway, validated by the admission rules and looked up.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{
    Config, Deletion, Lifecycle, Reference, ResolvedNetworks, ResolvedTraffic, Topology, Version, accepted::Accepted,
    references::references, traffic::with_blocks, version::workload_key,
};
use crate::{
    api::{
        Cluster, Key, Meta,
        gateway::{
            APPROVAL, UID_LABEL,
            status::Approval,
            v2::{Gateway, WhenUnavailable},
        },
        net::NetSet,
        views::Deployment,
    },
    egress::{
        admit::{self, AddressSharing},
        problem::{Problem, Reason, first_of},
        spec::{PodSource, Rank, Spec},
    },
    ovn::{Action, OvnView},
};

/// How many findings a status quotes.
const QUOTED: usize = 10;

#[derive(Debug)]
pub struct ResolvedGateway {
    pub key: Key,
    pub version: Version,
    pub lifecycle: Lifecycle,
    /// The key of the Deployment and the budget.
    pub workload: Key,
    /// That of the present spec, and the spec's digest.
    pub approval: (Approval, String),
    /// Why it must stop using the addresses of its accepted spec.
    pub withdrawn: Option<Problem>,
    /// Why the present spec is not followed.
    pub invalid: Option<Problem>,
    pub accepted: Option<Accepted>,
    pub traffic: Result<ResolvedTraffic, Problem>,
    pub networks: Result<ResolvedNetworks, Problem>,
    pub sharing: AddressSharing,
    /// The egress addresses that need a Vip. BGP alone leads to the others.
    pub reserved_ips: Vec<IpAddr>,
    /// The sources whose new pods are held. They include those that its rows cannot follow yet.
    pub held: Vec<PodSource>,
    pub rank: Rank,
    pub references: BTreeSet<Reference>,
}

/// A gateway that cannot be decoded has only its name.
fn stored_or_blank(key: &Key, cluster: &Cluster) -> Arc<Gateway> {
    cluster.gateways.get(key).cloned().unwrap_or_else(|| {
        let (namespace, name) = (Some(key.namespace.clone()), Some(key.name.clone()));
        Arc::new(Gateway { metadata: ObjectMeta { namespace, name, ..ObjectMeta::default() }, ..Gateway::default() })
    })
}

/// A spec that is not permitted is judged no further, as the findings would tell of what it reaches.
fn judge(gateway: &Gateway, approval: Approval, cluster: &Cluster, config: &admit::Config) -> Result<Spec, Problem> {
    let refusals = admit::refusals(gateway, approval, cluster, config);
    if refusals.has_errors() {
        let Key { namespace, name } = gateway.key();
        return Err(Reason::NotPermitted.because(format!(
            "no administrator wrote this spec through the webhook, so the rules for tenants hold: {}; correct it, or \
             have an administrator run `kubectl -n {namespace} annotate pveg {name} --overwrite {APPROVAL}=now`",
            first_of(refusals.errors(), QUOTED, "; ")
        )));
    }
    let (valid, findings) = admit::stored(gateway, approval, cluster, config);
    valid.ok_or_else(|| Reason::InvalidSpec.because(first_of(findings.errors(), QUOTED, "; ")))
}

fn withdrawn(key: &Key, Accepted { spec, approval, .. }: &Accepted, cluster: &Cluster) -> Option<Problem> {
    let subnet = admit::withdrawn(key, spec, *approval, cluster)?;
    Some(Reason::AddressWithdrawn.because(format!(
        "its pods are stopped, because no EgressPool grants namespace {} all of its addresses in subnet {subnet}; list \
         others, or ask for these",
        key.namespace
    )))
}

fn reserved_ips(spec: &Spec, cluster: &Cluster) -> Vec<IpAddr> {
    let subnet = cluster.subnets.named(&spec.external.subnet).filter(|_| spec.bgp.is_some());
    spec.egress_ips.iter().copied().filter(|address| !subnet.is_some_and(|it| it.lacks(*address))).collect()
}

/// Narrows a deleted gateway's traffic to the sources that it still has. With nothing left to drop, its rows go.
fn follow_deletion(lifecycle: Lifecycle, deletion: Deletion, traffic: Option<&mut ResolvedTraffic>) -> Lifecycle {
    if lifecycle != Lifecycle::Terminating {
        return lifecycle;
    }
    match (deletion, traffic.filter(|it| it.when_unavailable != WhenUnavailable::Bypass)) {
        (Deletion::Finished, _) | (_, None) => return Lifecycle::Deleting,
        (Deletion::PodsDeletedBy(time), Some(traffic)) => traffic.keep_pods_deleted_by(time),
        (Deletion::AllSources, Some(_)) => {}
    }
    Lifecycle::Terminating
}

impl ResolvedGateway {
    /// `previous` may hold an accepted spec that the status does not have yet. `deletion` counts only if it is deleted.
    pub fn new(
        key: &Key,
        (version, deletion): (Version, Deletion),
        previous: Option<&Self>,
        cluster: &Cluster,
        ovn: &dyn OvnView,
        (config, topology): (&Config, &Topology),
    ) -> Self {
        let gateway = stored_or_blank(key, cluster);
        let approval = admit::approval::of(&gateway, cluster, &config.admit);
        let judged = judge(&gateway, approval.0, cluster, &config.admit);
        let invalid = judged.as_ref().err().cloned();

        let present = judged.ok().map(|spec| Accepted::present((spec, approval.0), &gateway, cluster, &config.admit));
        let stored = || Accepted::stored(&gateway, cluster, &config.admit);
        let remembered = || previous.filter(|it| it.version.uid == version.uid).and_then(|it| it.accepted.clone());
        let is_paused = version.lifecycle == Lifecycle::Paused;
        let accepted = if is_paused {
            // Its spec is not stored any more, so the next leader would not know a spec that is only remembered.
            stored().or(present.filter(|_| gateway.status.is_some()))
        } else {
            present.or_else(remembered).or_else(stored)
        };
        let spec = accepted.as_ref().map(|accepted| &*accepted.spec).ok_or_else(|| {
            invalid.clone().unwrap_or_else(|| Reason::Processing.because("it was paused before it was first applied"))
        });
        let asked = (is_paused || spec.is_err()).then(|| admit::sources_only(&gateway, approval.0, &config.admit));
        // One that has never been valid still closes the node's path, unless that would replace rows which forward.
        let closes = |asked: &&Spec| {
            !is_paused
                && asked.when_unavailable == WhenUnavailable::DropFromCreation
                && !gateway.status.as_ref().is_some_and(|status| status.served)
                && ovn.actions(key, 0).iter().all(|action| *action == Action::Drop)
        };
        let followed = spec.clone().or_else(|problem| asked.as_ref().filter(closes).ok_or(problem));
        let captured = || ovn.rows(key).and_then(|rows| rows.footprint()).unwrap_or_default().ranges;
        let mut traffic = followed
            .and_then(|it| ResolvedTraffic::new((&key.namespace, it), cluster, (config, topology), ovn, &captured));

        let lifecycle = follow_deletion(version.lifecycle, deletion, traffic.as_mut().ok());
        let holds = lifecycle != Lifecycle::Deleting && traffic.as_ref().ok().is_none_or(|it| it.deleted_by.is_none());
        // `Drop` promises nothing before the gateway has served.
        let asked = asked.iter().filter(|it| spec.is_ok() || it.when_unavailable == WhenUnavailable::DropFromCreation);
        let holding =
            spec.clone().into_iter().chain(asked).filter(|it| holds && it.when_unavailable != WhenUnavailable::Bypass);
        let mut references = references(&gateway, spec.clone().ok(), cluster, &config.admit);
        references.insert(Reference::Router(traffic.as_ref().ok().map(|traffic| traffic.router.clone())));
        references.extend(traffic.iter().flat_map(|traffic| &traffic.lookups.references).cloned());
        Self {
            reserved_ips: spec.as_ref().map_or(Vec::new(), |spec| reserved_ips(spec, cluster)),
            key: key.clone(),
            workload: workload_key(&gateway, &config.admit.namespace),
            withdrawn: accepted.as_ref().and_then(|accepted| withdrawn(key, accepted, cluster)),
            approval,
            networks: spec.clone().and_then(|spec| ResolvedNetworks::new(spec, cluster)),
            sharing: AddressSharing::of(&gateway, cluster, &config.admit),
            held: holding.flat_map(|spec| &spec.pods).map(|source| with_blocks(source, cluster)).collect(),
            // A spec that was never accepted must not outrank any that was.
            rank: spec
                .map_or_else(|_| Rank::of(&gateway.metadata, i32::MIN, true), |it| Rank::new(&gateway.metadata, it)),
            traffic,
            references,
            version,
            lifecycle,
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
        let follows = self.lifecycle == Lifecycle::Active && self.invalid.is_none() && self.sharing.holder.is_none();
        self.spec().zip(self.networks.as_ref().ok()).filter(|_| follows)
    }

    /// The traffic, if the rows follow it.
    pub fn active_traffic(&self) -> Option<&ResolvedTraffic> {
        self.traffic.as_ref().ok().filter(|_| matches!(self.lifecycle, Lifecycle::Active | Lifecycle::Terminating))
    }

    /// Those of the traffic's destinations that it does not drop.
    pub fn listed(&self, traffic: &ResolvedTraffic) -> NetSet {
        let spec = self.spec().filter(|spec| spec.filter.is_some());
        spec.map_or_else(|| traffic.destinations.clone(), |spec| traffic.destinations.intersection(&spec.listed))
    }

    /// Whether its rows stay as they are, for want of a spec to follow or because it is paused.
    pub fn keeps_rows(&self) -> bool {
        self.lifecycle != Lifecycle::Deleting && self.active_traffic().is_none()
    }

    /// Whether it is deleted, and another gateway waits for its address.
    pub fn hands_over(&self) -> bool {
        self.lifecycle == Lifecycle::Terminating && self.sharing.has_successor
    }

    /// Why its pods cannot have their addresses yet.
    pub fn address_in_use(&self) -> Option<Problem> {
        let (holder, address) = self.sharing.holder.as_ref()?;
        Some(Reason::AddressInUse.because(format!(
            "{address} belongs to {}, which is older; this one takes it once that one is deleted",
            if self.may_name(holder) { format!("gateway {holder}") } else { admit::ANOTHERS.into() }
        )))
    }

    /// Whether its status may name `other`. A tenant may not learn of another namespace's gateways.
    pub fn may_name(&self, other: &Key) -> bool {
        other.namespace == self.key.namespace || self.approval.0 == Approval::Administrator || !self.rank.is_confined()
    }

    /// The keys of its Deployment, and of the one that its pods have yet to move from.
    pub fn workload_keys(&self) -> impl Iterator<Item = &Key> {
        [&self.workload].into_iter().chain(&self.version.previous_workload)
    }

    /// Format 1 has an owner reference in place of the label.
    pub fn owns(&self, object: &Meta) -> bool {
        object.labels.get(UID_LABEL).or(object.controller()) == Some(&self.version.uid)
    }

    fn owned<'a>(&self, key: &Key, cluster: &'a Cluster) -> Option<&'a Deployment> {
        cluster.deployments.get(key).map(AsRef::as_ref).filter(|deployment| self.owns(&deployment.metadata))
    }

    /// The Deployment, if there is one and it is this gateway's.
    pub fn deployment<'a>(&self, cluster: &'a Cluster) -> Option<&'a Deployment> {
        self.owned(&self.workload, cluster)
    }

    /// The one that its pods have yet to move from, until they all have successors.
    pub fn previous_deployment<'a>(&self, cluster: &'a Cluster) -> Option<&'a Deployment> {
        let previous = self.owned(self.version.previous_workload.as_ref()?, cluster)?;
        let has_all = |(spec, current): (&Spec, &Deployment)| current.is_complete_with(spec.replicas.into());
        (previous.replicas > 0 || !self.spec().zip(self.deployment(cluster)).is_some_and(has_all)).then_some(previous)
    }

    /// Both of those.
    pub fn deployments<'a>(&self, cluster: &'a Cluster) -> impl Iterator<Item = &'a Deployment> {
        self.workload_keys().filter_map(|key| self.owned(key, cluster))
    }
}
