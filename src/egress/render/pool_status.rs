//! The statuses of the `EgressPool`s: who uses what.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use crate::{
    api::{
        Cluster, Key,
        egress_pool::{EgressPool, Status, Use, UseState},
    },
    egress::{
        admit,
        index::ClusterIndex,
        spec::{Addresses, Spec},
    },
};

/// With more, a status might not fit into etcd.
const MOST_USES: usize = 1_000;
const MOST_PROBLEMS: usize = 20;

/// By subnet and address: each gateway that lists it or has it, and whether a pod of the gateway has it.
type Uses<'a> = BTreeMap<(&'a str, IpAddr), BTreeMap<&'a Key, bool>>;

fn uses<'a>(index: &'a ClusterIndex, cluster: &Cluster) -> Uses<'a> {
    let mut uses = Uses::new();
    for (key, spec) in index.gateways.iter().filter_map(|(key, gateway)| Some((key, gateway.spec()?))) {
        for side in [&spec.internal, &spec.external] {
            let listed = if let Addresses::Static(all) = &side.addresses { &all[..] } else { &[] };
            for address in listed.iter().flatten() {
                uses.entry((&side.subnet, *address)).or_default().insert(key, false);
            }
        }
        for address in &spec.egress_ips {
            uses.entry((&spec.external.subnet, *address)).or_default().insert(key, false);
        }
        let members =
            cluster.gateways.get(key).and_then(|it| it.status.as_ref()).into_iter().flat_map(|it| &it.members);
        let Spec { internal, external, .. } = spec;
        for (side, list) in members
            .flat_map(|it| [(internal, &it.internal_ips), (external, &it.external_ips), (external, &it.egress_ips)])
        {
            for address in list.iter().filter_map(|text| text.parse().ok()) {
                uses.entry((&side.subnet, address)).or_default().insert(key, true);
            }
        }
    }
    uses
}

fn status(pool: &EgressPool, uses: &Uses, cluster: &Cluster, now: &str) -> Status {
    const SHOWN: usize = 8;
    let subnet = pool.spec.subnet.as_str();
    let in_pool = pool
        .addresses
        .networks()
        .iter()
        .flat_map(|net| uses.range((subnet, net.network())..=(subnet, net.broadcast())));
    let each =
        in_pool.flat_map(|((_, address), gateways)| gateways.iter().map(move |(key, has_it)| (address, key, has_it)));
    let mut uses: Vec<Use> = each
        .map(|(address, key, has_it)| {
            let state = match (pool.admits(&cluster.namespace_labels(&key.namespace)), has_it) {
                (false, _) => UseState::Refused,
                (true, true) => UseState::InUse,
                (true, false) => UseState::Waiting,
            };
            Use { address: address.to_string(), gateway: key.to_string(), state }
        })
        .collect();
    let taken: BTreeSet<_> = uses.iter().filter(|it| it.state == UseState::InUse).map(|it| &it.address).collect();
    let count = taken.len().try_into().unwrap_or(i64::MAX);
    uses.truncate(MOST_USES);
    let (old, observed_generation) = (&pool.status, pool.metadata.generation);
    let is_known = old.observed_generation == observed_generation && !old.observed_time.is_empty();
    let problems =
        admit::egress_pool::check(pool, cluster).iter().take(MOST_PROBLEMS).map(ToString::to_string).collect();
    let mut addresses: Vec<&str> = pool.spec.addresses.iter().map(String::as_str).take(SHOWN).collect();
    addresses.extend((pool.spec.addresses.len() > SHOWN).then_some("..."));
    Status {
        observed_generation,
        observed_time: if is_known { &old.observed_time } else { now }.into(),
        addresses: addresses.join(","),
        used: count,
        uses,
        problems,
    }
}

/// Those that differ from what is stored.
pub fn pool_statuses<'a>(
    index: &ClusterIndex,
    cluster: &'a Cluster,
    now: &str,
) -> Vec<(&'a Key, &'a EgressPool, Status)> {
    let uses = uses(index, cluster);
    let all = cluster.egress_pools.iter().map(|(key, pool)| (key, &**pool, status(pool, &uses, cluster, now)));
    all.filter(|(_, pool, status)| pool.status != *status).collect()
}
