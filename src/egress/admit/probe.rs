//! The rules for the target of `spec.probe`.

use std::net::{IpAddr, SocketAddr};

use super::{destinations, report::Quoted, syntax};
use crate::{api::net::Family, egress::spec::Spec};

/// A probe must reach nothing that the gateway's sources could not.
pub(super) fn target(text: &str, traffic: &Spec, egress_ips: &[IpAddr]) -> Result<SocketAddr, String> {
    let target: SocketAddr = text.trim().parse().map_err(|_| {
        format!("must be an address and a port, as 203.0.113.7:443 or [2001:db8::7]:443, not {}", Quoted(text))
    })?;
    let (address, family) = (target.ip(), Family::of(target.ip()));
    let has_zone = matches!(target, SocketAddr::V6(target) if target.scope_id() != 0);
    if target.port() == 0 {
        Err("the port must be from 1 to 65535".into())
    } else if syntax::is_special(address) || has_zone || address != address.to_canonical() {
        Err(format!("{address} is not the address of a host outside"))
    } else if !traffic.listed.contains(address) {
        Err(format!("{address} is not among the gateway's destinations; probe one that is"))
    } else if !destinations::lists(traffic, address, target.port()) {
        Err(format!(
            "{target} is not among the gateway's destinations; probe an address of include, at a TCP port of ports"
        ))
    } else if !egress_ips.is_empty() && egress_ips.iter().all(|it| Family::of(*it) != family) {
        Err(format!("the gateway has no {family} address in egressIPs to probe from"))
    } else {
        Ok(target)
    }
}
