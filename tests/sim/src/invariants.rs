//! What must hold after every transaction. Each node installs these same states in the same order, whatever its pace.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ovsdb::Change;
use postern::{
    api::{
        Cluster, Key,
        gateway::v2::{Balancing, TrafficPolicy},
    },
    ovn::{Action, Candidate, OvnView, Policy},
};

use crate::{
    database::{Changed, is_posterns},
    oracle::{Flow, flows},
    ovn::{Fate, Ovn},
    workloads::Workloads,
};

/// Where every packet goes, and which next hops each gateway has.
#[derive(Clone, Default)]
pub struct Snapshot {
    fates: BTreeMap<Flow, Outcome>,
    /// By gateway: all its next hops, and the usable ones that have a share of the sources.
    hops: BTreeMap<Key, (BTreeSet<IpAddr>, BTreeSet<Share>)>,
}

/// A next hop and its external address, which tells it from an earlier pod with that address and another exit.
type Share = (IpAddr, String);

#[derive(Clone)]
struct Outcome {
    fate: Fate,
    gateway: Option<Key>,
    /// Whether a drop stands between it and the node.
    has_drop: bool,
    /// Whether OVN passed over the source's own replica for being down.
    is_fallback: bool,
}

fn is_share(policy: &Policy) -> bool {
    policy.name.starts_with("own.")
}

pub fn are_lowest_drops(policies: &[Candidate]) -> bool {
    policies.iter().all(|it| (it.policy.priority, &it.policy.action) == (29001, &Action::Drop))
}

impl Snapshot {
    /// Asserts that no two policies of one priority match one packet, but for drops below every band.
    pub fn new(ovn: &Ovn) -> Self {
        let mut snapshot = Self::default();
        for flow @ (client, destination) in flows().filter(|(client, _)| ovn.northbound.port(&client.port()).is_some())
        {
            let matching = client.matching(destination, ovn);
            for pair in matching.windows(2) {
                let [a, b] = [pair[0], pair[1]].map(|it| (it.owner, &it.policy.name, it.policy.priority));
                assert!(
                    a.2 != b.2 || are_lowest_drops(pair),
                    "two policies of one priority match {flow:?}: {a:?} and {b:?}"
                );
            }
            let (fate, by) = ovn.fate(&matching);
            let has_drop = matching.iter().any(|it| it.policy.action == Action::Drop);
            let is_fallback = by.is_some_and(|by| {
                !is_share(by.policy) && matching.iter().any(|it| it.owner == by.owner && is_share(it.policy))
            });
            snapshot
                .fates
                .insert(flow, Outcome { fate, gateway: by.map(|it| it.owner.clone()), has_drop, is_fallback });
        }
        for (key, rows) in &ovn.rows {
            let all =
                rows.policies.iter().filter(|it| !it.name.starts_with("probe.")).flat_map(|it| it.action.next_hops());
            let is_usable = |it: &&Policy| !matches!(&it.action, Action::Reroute { next_hops, bfd: true } if !ovn.is_session_up(next_hops[0]));
            let sharing = rows.policies.iter().filter(|it| is_share(it)).filter(is_usable);
            let exit = |policy: &Policy| policy.name.splitn(4, '.').last().unwrap().to_owned();
            let sharing = sharing.map(|it| (it.action.next_hops()[0], exit(it)));
            snapshot.hops.insert(key.clone(), (all.copied().collect(), sharing.collect()));
        }
        snapshot
    }

    /// Once a gateway drops, none of its packets leaves by a node. `guarded` is what the writer could know of that.
    pub fn assert_no_leak(&self, after: &Self, guarded: &BTreeSet<Flow>) {
        for flow in guarded.iter().filter(|flow| self.fates.get(flow).is_some_and(|before| before.has_drop)) {
            assert!(
                after.fates[flow].fate != Fate::Node,
                "{flow:?} leaves by its node, though a gateway that drops selects it"
            );
        }
    }

    /// With `PerSource`, a source leaves a replica that works only for one that has just been given its share.
    pub fn assert_sources_stay(&self, after: &Self, cluster: &Cluster, workloads: &Workloads) {
        for (flow, before) in self.fates.iter().filter(|(_, before)| !before.is_fallback) {
            let (Fate::Via(old), Some(key), Some(now)) = (&before.fate, &before.gateway, after.fates.get(flow)) else {
                continue;
            };
            let (&[home], Fate::Via(new)) = (&old[..], &now.fate) else { continue };
            let is_per_source = cluster.gateways.get(key).is_some_and(|it| {
                (it.spec.balancing, it.spec.traffic_policy) == (Balancing::PerSource, TrafficPolicy::Cluster)
            });
            let works = workloads.pods.values().any(|pod| {
                pod.host == home
                    && pod.gateway == *key
                    && pod.has_served
                    && !pod.was_troubled
                    && !pod.was_on_unready_node
            });
            let is_newcomer = |host: u8| {
                after.hops[key].1.difference(&self.hops[key].1).any(|(hop, _)| *hop == IpAddr::from([10, 16, 9, host]))
            };
            if is_per_source && works && now.gateway == before.gateway && new != old {
                assert!(
                    matches!(new[..], [host] if is_newcomer(host)),
                    "{flow:?} moves from {home}, which works, to {new:?}"
                );
            }
        }
    }

    /// A replica that has never failed stays a next hop, and its node's condition alone never removes the last.
    pub fn assert_hops_stay(&self, after: &Self, cluster: &Cluster, workloads: &Workloads) {
        for (name, pod) in workloads.pods.iter().filter(|(_, pod)| pod.has_served && !pod.was_troubled) {
            let hops =
                |snapshot: &Self| snapshot.hops.get(&pod.gateway).map(|(all, _)| all.clone()).unwrap_or_default();
            let lives = cluster.gateways.get(&pod.gateway).is_some_and(|it| it.metadata.deletion_timestamp.is_none());
            let is_needed = lives && !workloads.without_sources.contains(&pod.gateway);
            if is_needed && hops(self).contains(&pod.address()) && !hops(after).contains(&pod.address()) {
                assert!(pod.was_on_unready_node, "{name} has never failed, and is no next hop any more");
                assert!(!hops(after).is_empty(), "{name} was the last working next hop, and is removed");
            }
        }
    }

    pub fn has_drop(&self, flow: Flow) -> bool {
        self.fates.get(&flow).is_some_and(|outcome| outcome.has_drop)
    }

    pub fn has_hop(&self, gateway: &Key, address: IpAddr) -> bool {
        self.hops.get(gateway).is_some_and(|(all, _)| all.contains(&address))
    }
}

/// Of rows that are not its own, Postern may change only the columns that refer to its own, and the counter.
pub fn assert_no_foreign_change(changes: &[Changed]) {
    for Changed { table, row, change, .. } in changes.iter().filter(|changed| !is_posterns(&changed.row)) {
        let is_shared = matches!(change, Change::Modify(columns) if columns.keys().all(|it| ["policies", "qos_rules", "nb_cfg"].contains(&&**it)));
        assert!(is_shared, "a foreign row of {table} changed: {row:?} by {change:?}");
    }
}
