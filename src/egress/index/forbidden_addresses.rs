//! The pods that ask for, or have, an address of a gateway's or of an `EgressPool`. The webhook for pods fails open, so
//! that other pods never wait for Postern, and these got past it.

use std::{collections::BTreeSet, net::IpAddr};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::replicas::ReplicaIndex;
use crate::{
    api::{Cluster, Key, views::AttachedPod},
    egress::admit::{Config, approval, pods},
};

#[derive(Debug, Default)]
pub struct ForbiddenAddressIndex(BTreeSet<Key>);

/// A pod that has to go.
pub struct Offence<'a> {
    pub pod: &'a Key,
    pub uid: &'a str,
    pub address: IpAddr,
}

/// What the index looks at.
#[derive(Clone, Copy)]
pub struct OffenceInput<'a> {
    pub cluster: &'a Cluster,
    pub replicas: &'a ReplicaIndex,
    pub config: &'a Config,
}

impl<'a> OffenceInput<'a> {
    /// `None` while that is not known.
    fn reserved_since(&self, keeper: &Key) -> Option<Timestamp> {
        match self.cluster.egress_pools.get(keeper) {
            Some(pool) if pool.status.observed_generation != pool.metadata.generation => None,
            Some(pool) => pool.status.observed_time.parse().ok(),
            None => {
                let gateway = self.cluster.gateways.get(keeper)?;
                let last = &gateway.status.as_ref()?.last_applied;
                last.latest_time.parse().ok().filter(|_| last.latest_hash == approval::digest(gateway))
            }
        }
    }

    /// A pod that was there before the address was reserved may have had every right to it, and is left alone. The
    /// result says whether the pod is known to be later. Only administrators have pods in Postern's namespace.
    fn offence(&self, key: &'a Key) -> Option<(Offence<'a>, bool)> {
        let Self { cluster, replicas, config } = *self;
        let pod = cluster.pods.get(key).filter(|it| it.live && key.namespace != config.namespace)?;
        let AttachedPod { uid, created, annotations } =
            pod.attached().filter(|_| replicas.gateway_of(key).is_none())?;
        let labels: Map<String, Value> = pod.labels.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let object =
            json!({"metadata": {"labels": labels, "annotations": serde_json::from_str::<Value>(annotations).ok()?}});
        let forbidden = pods::forbidden_addresses(&key.namespace, &object, cluster, config).into_iter();
        let times = forbidden.map(|(address, keeper)| (self.reserved_since(&keeper), address));
        let (since, address) = times.filter(|(since, _)| since <= created).max()?;
        Some((Offence { pod: key, uid, address }, since.is_some()))
    }
}

impl ForbiddenAddressIndex {
    pub fn review(&mut self, pod: &Key, input: OffenceInput) {
        if input.offence(pod).is_some() {
            self.0.insert(pod.clone())
        } else {
            self.0.remove(pod)
        };
    }

    pub fn offences<'a>(&'a self, input: OffenceInput<'a>) -> impl Iterator<Item = Offence<'a>> {
        self.0
            .iter()
            .filter_map(move |pod| input.offence(pod))
            .filter_map(|(offence, is_later)| is_later.then_some(offence))
    }
}
