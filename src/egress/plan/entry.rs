//! One gateway, judged by the admission rules and looked up.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{
    Config, Fabric, Topology,
    departures::Departures,
    names::{self, RowNames},
    problem::{Problem, Reason},
    route::Route,
    rows,
    selection::Chooser,
    site::Site,
    source_subnets,
};
use crate::{
    api::{
        Cluster, Key,
        gateway::{PAUSED, v2::Gateway},
    },
    egress::{
        admit,
        spec::{Rank, Spec},
    },
};

/// How many findings a status quotes.
const QUOTED: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stance {
    Live,
    /// Paused, or never decoded: nothing is written, and other gateways keep out of its band.
    Frozen,
    /// Being deleted, or gone: its rows go.
    Leaving,
}

/// The parts of a gateway whose change calls for a new judgement. A status is not among them.
#[derive(Clone, Debug)]
pub struct Version {
    pub uid: String,
    stored: Option<Arc<Gateway>>,
    pub stance: Stance,
}

impl PartialEq for Version {
    /// The generation would not do: an edit of the conversion annotation through v1 changes the spec and leaves that.
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|version| {
            let stored = version.stored.as_ref().map(|gateway| (&gateway.spec, &gateway.metadata.annotations));
            (&version.uid, version.stance, stored)
        });
        ours == theirs
    }
}

impl Version {
    pub fn of(key: &Key, cluster: &Cluster) -> Option<Self> {
        let Some(gateway) = cluster.gateways.get(key) else {
            let unread = Self { uid: String::new(), stored: None, stance: Stance::Frozen };
            return cluster.gateways.undecodable.contains_key(key).then_some(unread);
        };
        let ObjectMeta { uid, annotations, deletion_timestamp, .. } = &gateway.metadata;
        let paused = annotations.as_ref().and_then(|all| all.get(PAUSED)).is_some_and(|value| value != "false");
        let stance = match deletion_timestamp {
            _ if paused => Stance::Frozen,
            Some(_) => Stance::Leaving,
            None => Stance::Live,
        };
        Some(Self { uid: uid.clone().unwrap_or_default(), stored: Some(gateway.clone()), stance })
    }
}

#[derive(Debug)]
pub struct Entry {
    pub version: Version,
    /// The name of the Deployment and the budget.
    pub workload: String,
    /// Why the stored spec is not followed.
    pub invalid: Option<Problem>,
    /// The stored spec, or the last valid one that this process saw.
    pub spec: Option<Arc<Spec>>,
    pub route: Result<Route, Problem>,
    pub site: Result<Site, Problem>,
    pub chooser: Option<Chooser>,
    /// Chooses the pods in those CIDR sources that are only a part of a subnet.
    pub cidr_chooser: Option<Chooser>,
    pub departures: Departures,
    pub rank: Rank,
    /// The band that a frozen gateway's rows are in.
    pub pinned: Option<u8>,
    pub served: bool,
}

impl Entry {
    pub fn judge(
        key: &Key,
        version: Version,
        previous: Option<Self>,
        cluster: &Cluster,
        fabric: &dyn Fabric,
        (config, topology): (&Config, &Topology),
    ) -> Self {
        let previous = previous.filter(|previous| previous.version.uid == version.uid);
        let metadata = || ObjectMeta {
            namespace: Some(key.namespace.clone()),
            name: Some(key.name.clone()),
            ..ObjectMeta::default()
        };
        let gateway = cluster.gateways.get(key).cloned();
        let gateway = gateway.unwrap_or_else(|| Arc::new(Gateway { metadata: metadata(), ..Gateway::default() }));
        let (valid, findings) = admit::stored(&gateway, cluster, &config.admit);
        let errors: Vec<String> = findings.errors().take(QUOTED).map(ToString::to_string).collect();
        let refusal = Reason::InvalidSpec.because(errors.join("; "));
        let invalid = valid.is_none().then(|| refusal.clone());
        let spec = valid.map(Arc::new).or_else(|| previous.as_ref()?.spec.clone());

        let names = RowNames::of(key);
        let recover = |rows: &_| Route::recover(&names, rows, gateway.spec.balancing, fabric);
        let captured = || fabric.rows(key).map(|rows| recover(&rows).ranges).unwrap_or_default();
        let resolve = |spec: &Arc<Spec>| Route::resolve(spec, cluster, (config, topology), fabric, &captured);
        let route = spec.as_ref().map_or(Err(refusal.clone()), resolve);
        let (served, departures) = previous.map(|it| (it.served, it.departures)).unwrap_or_default();
        let mut entry = Self {
            workload: names::workload(&gateway.spec.workload.prefix, &key.name),
            site: spec.as_ref().map_or(Err(refusal), |spec| Site::resolve(spec, cluster)),
            chooser: spec
                .as_ref()
                .filter(|spec| !spec.pods.is_empty())
                .zip(route.as_ref().ok())
                .map(|(spec, route)| Chooser::Labels { router: route.router.clone(), sources: spec.pods.clone() }),
            cidr_chooser: None,
            rank: Rank::new(&gateway.metadata, spec.as_deref().unwrap_or(&Spec::default())),
            pinned: None,
            route,
            served,
            departures,
            version,
            invalid,
            spec,
        };

        // Where the spec cannot be followed, what is in OVN stands, so that nothing which works is harmed.
        let frozen = entry.version.stance == Stance::Frozen;
        if let Some(rows) = (frozen || entry.spec.is_none()).then(|| fabric.rows(key)).flatten() {
            let ports: BTreeSet<String> = rows.port_groups.get(&names.pods()).cloned().unwrap_or_default();
            let route = recover(&rows);
            if entry.spec.is_none() {
                let own = |port: &String| names::pods_of_port(port).any(|pod| pod.namespace == key.namespace);
                let confined = route.ranges.is_empty() && ports.iter().all(own);
                entry.rank = Rank::of(&gateway.metadata, gateway.spec.precedence, confined);
            }
            entry.pinned = rows::band_of(&rows).filter(|_| frozen);
            entry.chooser = Some(Chooser::Ports(ports));
            entry.route = Ok(route);
        }
        entry.cidr_chooser = entry.route.as_ref().ok().and_then(|route| {
            let ranges = source_subnets::partial_ranges(route, topology.vpc(&route.router));
            (!ranges.is_empty()).then(|| Chooser::Addresses { router: route.router.clone(), ranges })
        });
        entry
    }

    /// Whether the Deployment and the agents' settings follow the spec.
    pub fn steers(&self) -> Option<(&Spec, &Site)> {
        let follows = self.version.stance == Stance::Live && self.invalid.is_none();
        self.spec.as_deref().zip(self.site.as_ref().ok()).filter(|_| follows)
    }
}
