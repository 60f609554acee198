//! The rules for whether an IPPool can give a gateway's pods their addresses.

use ipnet::IpNet;

use super::{Subject, report::FindingsBuilder};
use crate::{
    api::{
        Severity,
        net::{Family, NetSet},
        views::{Block, Pool, Subnet},
    },
    egress::spec::{Addresses, Spec},
};

/// Why kube-ovn can give no pod of `subnet` its addresses from `pool`, and the fix, in words that follow the pool's
/// name. None if it can, or if the pool has no `ips`.
pub fn unusable_pool(pool: &Pool, subnet: &Subnet) -> Option<String> {
    let addresses = pool.addresses()?;
    subnet.blocks.iter().find_map(|block| {
        let (family, assignable) = (Family::of(block.gateway), assignable(&addresses, block));
        if assignable.is_empty() {
            Some(format!(
                "has no {family} address that a pod of the subnet can have, and kube-ovn takes one of each of the \
                 subnet's families from the pool; add addresses of {} to it",
                block.network
            ))
        } else if assignable.without(&subnet.excluded).is_empty() {
            Some(format!(
                "has no {family} address outside the subnet's excludeIps, which kube-ovn never takes from a pool; \
                 remove the pool's addresses from excludeIps, or list them on the gateway instead"
            ))
        } else {
            None
        }
    })
}

/// `severity` is that of a pool that can serve no pod. One that is too small still serves some, and can grow later.
pub(super) fn check(subject: &Subject, spec: &Spec, severity: Severity, report: &mut FindingsBuilder) {
    let cluster = subject.cluster;
    for (field, side) in [("spec.internal.ipPool", &spec.internal), ("spec.external.ipPool", &spec.external)] {
        let Addresses::Pool(name) = &side.addresses else { continue };
        let pool = cluster.pools.named(name).filter(|pool| pool.subnet() == side.subnet);
        let Some((pool, subnet)) = pool.zip(cluster.subnets.named(&side.subnet)) else { continue };
        if let Some(reason) = unusable_pool(pool, subnet) {
            report.add(severity, field, format_args!("pool {name} {reason}"));
        } else if let Some((count, family)) = scarcest(pool, subnet).filter(|(count, _)| *count < spec.replicas) {
            let replicas = spec.replicas;
            let message = format!(
                "{replicas} replicas need {replicas} {family} addresses, and pool {name} has {count} outside the \
                 subnet's excludeIps; some pods wait until you add more"
            );
            report.warn(field, message);
        }
    }
}

/// Those of `addresses` that are in the block, less its gateway and the two at its ends, which kube-ovn keeps back.
fn assignable(addresses: &NetSet, Block { network, gateway }: &Block) -> NetSet {
    let inside = addresses.touching(*network).iter().map(|net| if net.contains(network) { *network } else { *net });
    // A point-to-point network has no address to spare for itself.
    let has_ends = network.max_prefix_len() - network.prefix_len() > 1;
    let ends = [network.network(), network.broadcast()].into_iter().filter(|_| has_ends);
    inside.collect::<NetSet>().without(&ends.chain([*gateway]).map(IpNet::from).collect())
}

/// The family with the fewest usable addresses, and their number. It stops at 255, which is more than any gateway needs.
fn scarcest(pool: &Pool, subnet: &Subnet) -> Option<(u8, Family)> {
    let addresses = pool.addresses()?;
    let size = |net: &IpNet| 2u8.saturating_pow((net.max_prefix_len() - net.prefix_len()).into());
    let count = |block| {
        let usable = assignable(&addresses, block).without(&subnet.excluded);
        usable.networks().iter().map(size).fold(0, u8::saturating_add)
    };
    subnet.blocks.iter().map(|block| (count(block), Family::of(block.gateway))).min()
}
