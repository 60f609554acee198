//! Whether a change of one gateway's rows must be written together with changes of others.
//!
//! A change of next hops concerns no other gateway. A change of what is matched or dropped, or at which priority, does:
//! written alone, it could leave a pod in no gateway, or two gateways in one band. This follows from the present rows, so
//! a new leader finds the same groups as the old one.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::inputs::Inputs;
use crate::{
    api::{
        Key,
        gateway::v2::WhenUnavailable,
        net::{Family, NetSet},
    },
    egress::index::{LOWEST, band_at},
    ovn::{Action, Footprint, OvnView},
};

/// Why a gateway's rows may differ.
#[derive(Debug, Default)]
pub struct Cause {
    /// Anything may.
    pub rows: bool,
    /// Its replicas changed.
    pub next_hops: bool,
    /// The membership of these ports may.
    pub ports: BTreeSet<String>,
}

impl Cause {
    pub fn needs_rendering(&self) -> bool {
        self.rows || self.next_hops
    }
}

/// A change that must be written with those of the gateways which share a source and a destination with it.
#[derive(Debug, Default)]
pub struct Coupling {
    /// Sources that its present rows match and the wanted ones do not, with their router.
    pub released: Vec<IpNet>,
    pub router: String,
    /// Those of its present rows, where they may differ from the wanted ones.
    pub destinations: NetSet,
}

/// `None` if the change can be written alone.
pub fn coupling(key: &Key, cause: &Cause, inputs: &Inputs) -> Option<Coupling> {
    let Inputs { index, northbound, .. } = inputs;
    let gateway = index.gateways.get(key);
    if gateway.is_some_and(|gateway| gateway.keeps_rows()) {
        return None;
    }
    let (traffic, selected) = (gateway.and_then(|gateway| gateway.active_traffic()), index.selected.of(key));
    let addresses = |port: &String| northbound.port(port).into_iter().flat_map(|port| port.addresses).map(IpNet::from);
    if let Some(traffic) = traffic.filter(|_| !cause.rows) {
        let released = cause.ports.iter().filter(|port| selected.port(port).is_none()).flat_map(addresses).collect();
        let is_alone = cause.ports.is_empty() && !northbound.actions(key, LOWEST).is_empty();
        return (!is_alone).then(|| Coupling { released, router: traffic.router.clone(), destinations: NetSet::EMPTY });
    }
    let Some(Footprint { router, priority, ranges, ports, destinations, destination_ports }) =
        northbound.rows(key).and_then(|it| it.footprint())
    else {
        return Some(Coupling::default());
    };
    let Some(traffic) = traffic.filter(|traffic| traffic.router == router) else {
        return Some(Coupling {
            released: ports.iter().flat_map(addresses).chain(ranges.networks().iter().copied()).collect(),
            router,
            destinations,
        });
    };
    let captured = |set: &NetSet| -> NetSet {
        Family::ALL.into_iter().filter(|it| traffic.captures(*it)).flat_map(|it| set.of_family(it)).copied().collect()
    };
    let stops_dropping =
        traffic.when_unavailable == WhenUnavailable::Bypass && northbound.actions(key, 0).contains(&Action::Drop);
    let is_unchanged = !stops_dropping
        && band_at(priority) == index.overlaps.band(key)
        && (&ranges, &destinations) == (&captured(&traffic.ranges), &captured(&traffic.destinations))
        && destination_ports == traffic.ports
        && ports.iter().map(String::as_str).eq(selected.ports().map(|pod| &*pod.port));
    let of_ports = ports.iter().filter(|port| selected.port(port).is_none()).flat_map(addresses);
    (!is_unchanged).then(|| Coupling {
        released: of_ports.chain(ranges.without(&traffic.ranges).networks().iter().copied()).collect(),
        router,
        destinations,
    })
}
