//! The Vips that keep kube-ovn from giving an egress address to a pod, and the pods that stand in their way.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde_json::json;

use super::{GatewayWrite, Plan};
use crate::{
    api::{
        ApiWrite, Cluster, Key, View,
        gateway::RESERVED_FOR,
        views::{GatewayPod, Pod, Vip},
    },
    egress::{
        assign::Replica,
        index::ClusterIndex,
        names::{self, MANAGED_BY},
        resolve::{Lifecycle, ResolvedGateway},
    },
};

/// kube-ovn finalizes a Vip only when it sees it change, so one that was deleted while kube-ovn was down would stay for good.
const RELEASE_REQUESTED: &str = "postern.dev/release-requested";

/// The writes that are due. A Vip that has waited too long for its addresses is deleted, and then made again.
pub fn vip_writes(index: &ClusterIndex, cluster: &Cluster, is_overdue: impl Fn(&Key) -> bool) -> Vec<ApiWrite> {
    let (mut writes, mut taken) = (Vec::new(), BTreeSet::new());
    let each_wanted = |(key, gateway)| {
        wanted(gateway).into_iter().flat_map(move |(subnet, all)| all.iter().map(move |it| ((subnet, *it), key)))
    };
    let wanted_by: BTreeMap<(&str, IpAddr), &Key> =
        index.gateways.iter().map(|(key, it)| (key, &**it)).flat_map(each_wanted).collect();
    for (key, vip) in cluster.vips.iter() {
        taken.extend(vip.asked.iter().chain(&vip.reserved).map(|address| (vip.subnet.as_str(), *address)));
        let Some(owner) = &vip.gateway else { continue };
        if vip.is_deleted {
            let touch = json!({"metadata": {"annotations": {RELEASE_REQUESTED: vip.version}}});
            writes.extend(is_overdue(key).then(|| ApiWrite::patch::<Vip>(key, &vip.version, touch)));
            continue;
        }
        let gateway = index.gateways.get(owner);
        // Not even a pause keeps an address that has been withdrawn.
        let is_paused = gateway.is_some_and(|it| it.lifecycle == Lifecycle::Paused && it.withdrawn.is_none());
        if is_paused || cluster.gateways.undecodable.contains_key(owner) {
            continue;
        }
        let is_wanted = gateway.and_then(|it| wanted(it)).is_some_and(|(subnet, addresses)| {
            vip.subnet == subnet && vip.asked.iter().all(|address| addresses.contains(address))
        });
        let mut drawn = vip.reserved.iter().filter(|address| !vip.asked.contains(address));
        let has_anothers = drawn.any(|address| wanted_by.get(&(&vip.subnet, *address)).is_some_and(|it| *it != owner));
        if is_overdue(key) || (!is_wanted || has_anothers) && !is_in_use(vip, owner, index, cluster) {
            writes.push(ApiWrite::delete::<Vip>(key, &vip.version));
        }
    }
    for (key, gateway) in index.gateways.iter().filter(|(_, gateway)| gateway.active_spec().is_some()) {
        let Some((subnet, addresses)) = wanted(gateway) else { continue };
        let pods = || index.replicas.pods_of(key).filter_map(|pod| cluster.pods.get(pod)?.gateway.as_deref());
        let is_free = |it: &IpAddr| !taken.contains(&(subnet, *it)) && !pods().any(|pod| has_as_own(pod, *it));
        let (v4, v6): (Vec<_>, Vec<_>) = addresses.iter().copied().filter(is_free).partition(IpAddr::is_ipv4);
        // In a dual-stack subnet a Vip takes an address of each family, whether or not it is asked to.
        writes.extend((0..v4.len().max(v6.len())).map(|at| creation(key, subnet, [v4.get(at), v6.get(at)])));
    }
    writes
}

fn wanted(gateway: &ResolvedGateway) -> Option<(&str, &[IpAddr])> {
    let spec = gateway.spec().filter(|_| gateway.lifecycle == Lifecycle::Active && gateway.withdrawn.is_none())?;
    (!gateway.reserved_ips.is_empty()).then_some((&spec.external.subnet, &gateway.reserved_ips))
}

fn has_as_own(pod: &GatewayPod, address: IpAddr) -> bool {
    pod.attached.iter().any(|(_, addresses)| addresses.contains(&address))
}

/// Whether an agent may still answer for an address that the Vip has, and the spec has not. Its gateway may be gone.
fn is_in_use(vip: &Vip, owner: &Key, index: &ClusterIndex, cluster: &Cluster) -> bool {
    let listed = index.gateways.get(owner).and_then(|it| wanted(it)).filter(|(subnet, _)| *subnet == vip.subnet);
    let removed = vip.asked.iter().filter(|address| listed.is_none_or(|(_, all)| !all.contains(address)));
    let labels = names::pod_labels(owner);
    let mut holders =
        removed.flat_map(|address| index.holders(*address, cluster)).filter_map(|key| cluster.pods.get(key));
    holders.any(|pod| labels.iter().all(|(name, value)| pod.labels.get(name) == Some(value)))
}

fn creation(gateway: &Key, subnet: &str, addresses: [Option<&IpAddr>; 2]) -> ApiWrite {
    let asked = addresses.into_iter().flatten().map(ToString::to_string).collect::<Vec<_>>().join(",");
    let labels: BTreeMap<_, _> =
        names::pod_labels(gateway).into_iter().chain([(MANAGED_BY.0, MANAGED_BY.1.into())]).collect();
    let [v4, v6] = addresses.map(|address| address.map(ToString::to_string).unwrap_or_default());
    let vip = json!({
        "metadata": {"labels": labels, "annotations": {RESERVED_FOR: gateway.to_string(), Vip::ASKED: asked}},
        "spec": {"subnet": subnet, "v4ip": v4, "v6ip": v6},
    });
    ApiWrite::create::<Vip>(&Key::global(names::vip(gateway, subnet, &asked)), vip)
}

/// A replica that has an egress address as its own, and that no rollout would remove: one that kube-ovn gave the address
/// before it was reserved, or one from before `egressIPs` whose successor waits for that very address.
pub fn obstructing_pod(plan: &Plan) -> Option<GatewayWrite> {
    let (spec, _) = plan.gateway.as_ref()?.active_spec()?;
    let staying = || plan.replicas.iter().filter(|replica| !replica.pod.terminating);
    let is_stuck = staying().any(|it| it.pod.elects && it.pod.running)
        && spec.egress_ips.iter().all(|address| staying().any(|it| has_as_own(&it.pod, *address)));
    let obstructs = |replica: &&Replica| {
        (replica.pod.elects || is_stuck) && spec.egress_ips.iter().any(|address| has_as_own(&replica.pod, *address))
    };
    // As in a rollout, one that works goes only while all others do.
    let working = staying().filter(|replica| replica.serving() && replica.doubt.is_none()).count();
    let may_go =
        |it: &&Replica| !it.pod.elects || !it.serving() || working == plan.replicas.len().max(spec.replicas.into());
    let Replica { key, pod, .. } = staying().filter(obstructs).find(may_go)?;
    Some(GatewayWrite::Delete { kind: Pod::KIND, key: key.clone(), uid: pod.uid.clone() })
}
