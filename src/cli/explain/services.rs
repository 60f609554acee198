//! What becomes of traffic to a Service. No I/O.

use std::net::IpAddr;

use crate::api::{Cluster, Key};

/// The Service that has `address` as a cluster address, with its endpoints of that family.
pub fn behind(address: IpAddr, cluster: &Cluster) -> Option<(&Key, Vec<IpAddr>)> {
    let (key, _) = cluster.services.iter().find(|(_, service)| service.cluster_ips.contains(&address))?;
    let slices = cluster.endpoint_slices.in_namespace(&key.namespace).filter(|(_, it)| it.service() == Some(&key.name));
    let endpoints = slices.flat_map(|(_, slice)| &slice.addresses).filter(|it| it.is_ipv4() == address.is_ipv4());
    Some((key, endpoints.copied().collect()))
}

/// The Services that have `address` as an outward address, each with its ports in words.
pub fn at(address: IpAddr, cluster: &Cluster) -> impl Iterator<Item = (&Key, String)> {
    cluster.services.iter().filter_map(move |(key, service)| {
        let ports = service.external.iter().filter(|it| it.address == address);
        let ports: Vec<String> = ports.map(|it| format!("{}/{}", it.port, it.protocol.label())).collect();
        (!ports.is_empty()).then(|| (key, ports.join(", ")))
    })
}
