//! The rules for the target of `spec.probe`.

use std::net::{IpAddr, SocketAddr};

use super::{Subject, report::Quoted};
use crate::api::net::{Family, NetSet};

/// A probe must reach nothing that the gateway's sources could not.
pub(super) fn target(text: &str, destinations: &NetSet, egress_ips: &[IpAddr]) -> Result<SocketAddr, String> {
    let target: SocketAddr = text.trim().parse().map_err(|_| {
        format!("must be an address and a port, as 203.0.113.7:443 or [2001:db8::7]:443, not {}", Quoted(text))
    })?;
    let (address, family) = (target.ip(), Family::of(target.ip()));
    let has_zone = matches!(target, SocketAddr::V6(target) if target.scope_id() != 0);
    let is_special = address.is_loopback() || address.is_unspecified() || address.is_multicast();
    if target.port() == 0 {
        Err("the port must be from 1 to 65535".into())
    } else if is_special || has_zone || address != address.to_canonical() {
        Err(format!("{address} is not the address of a host outside"))
    } else if !destinations.contains(address) {
        Err(format!("{address} is not among the gateway's destinations; probe one that is"))
    } else if !egress_ips.is_empty() && egress_ips.iter().all(|it| Family::of(*it) != family) {
        Err(format!("the gateway has no {family} address in egressIPs to probe from"))
    } else {
        Ok(target)
    }
}

/// Whether a routed subnet of the gateway's VPC has this address. No gateway carries traffic to those.
pub(super) fn is_in_vpc(subject: &Subject, address: IpAddr) -> bool {
    let mut subnets = subject.cluster.subnets.iter().map(|(_, subnet)| subnet);
    subnets.any(|subnet| {
        subnet.routed
            && subnet.vpc_or(&subject.config.cluster_router) == subject.vpc()
            && subnet.blocks.iter().any(|block| block.network.contains(&address))
    })
}
