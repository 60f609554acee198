//! What a gateway puts into the indexes of pods and of overlaps.

use std::sync::Arc;

use ipnet::IpNet;

use super::{
    matchers::PodMatcher,
    overlaps::{Claim, LOWEST, band_at},
};
use crate::{
    api::gateway::status::Status,
    egress::resolve::{Lifecycle, ResolvedGateway, Topology},
    ovn::OvnView,
};

/// Whether a gateway's sources follow from its spec. For rows that stay, they do only where the rows cannot be read.
fn follows_spec(gateway: &ResolvedGateway, ovn: &dyn OvnView) -> bool {
    gateway.lifecycle != Lifecycle::Deleting && !(gateway.keeps_rows() && ovn.shows_rows())
}

/// Its matcher by labels, and its matcher by addresses.
pub fn matchers(gateway: &ResolvedGateway, topology: &Topology, ovn: &dyn OvnView) -> [Option<PodMatcher>; 2] {
    let Some(traffic) = gateway.traffic.as_ref().ok().filter(|_| follows_spec(gateway, ovn)) else {
        return [None, None];
    };
    let (router, ranges) = (Arc::<str>::from(&*traffic.router), traffic.partial_ranges(topology.vpc(&traffic.router)));
    let by_labels = (!traffic.pods.is_empty()).then(|| PodMatcher::Labels {
        router: router.clone(),
        sources: traffic.pods.clone(),
        deleted_by: traffic.deleted_by,
    });
    [by_labels, (!ranges.is_empty()).then_some(PodMatcher::Addresses { router, ranges })]
}

/// With `lacks_pods` overlaps are missed, so the gateway does not rise above the band in its status.
pub fn claim(gateway: &ResolvedGateway, status: Option<&Status>, lacks_pods: bool, ovn: &dyn OvnView) -> Option<Claim> {
    let (rank, is_pinned) = (gateway.rank.clone(), gateway.keeps_rows());
    if follows_spec(gateway, ovn) {
        let (traffic, status) = (gateway.traffic.as_ref().ok()?, status.filter(|_| is_pinned || lacks_pods));
        let highest = status.and_then(|status| status.last_applied.band.try_into().ok()).unwrap_or_default();
        let (sources, destinations) =
            (traffic.ranges.networks().iter().copied().collect(), traffic.destinations.clone());
        let (router, ports) = (traffic.router.as_str().into(), traffic.ports.clone());
        return Some(Claim { router, sources, destinations, ports, rank, highest, is_pinned });
    }
    // Others must keep out of the priorities that these rows have, for the packets that they match.
    let rows = ovn.rows(&gateway.key).filter(|_| is_pinned)?.footprint().filter(|rows| rows.priority > LOWEST)?;
    let of_ports = rows.ports.iter().filter_map(|port| ovn.port(port)).flat_map(|port| port.addresses).map(IpNet::from);
    let sources = rows.ranges.networks().iter().copied().chain(of_ports).collect();
    let highest = band_at(rows.priority);
    Some(Claim {
        router: rows.router.into(),
        sources,
        destinations: rows.destinations,
        ports: rows.destination_ports,
        rank,
        highest,
        is_pinned,
    })
}
