//! Sets of destinations, as `plan` and `explain` name them.

use crate::{
    api::net::{Family, NetSet},
    egress::{Topology, explain::Region},
};

/// The destinations of a family that a gateway can capture, in the default VPC or in a custom one.
pub fn outside(family: Family, topology: &Topology, in_default_vpc: bool) -> NetSet {
    NetSet::from_iter([family.everything()]).without(topology.uncaptured(in_default_vpc))
}

/// A part of `outside`.
pub fn describe(region: &Region, outside: &NetSet) -> String {
    let place = match &region.names[..] {
        [] => addresses(&region.addresses, outside),
        names => super::output::some_of(names),
    };
    at_ports(place, region)
}

pub fn at_ports(place: String, region: &Region) -> String {
    if region.ports.is_all() { place } else { format!("{place} at {}", region.ports) }
}

/// In whichever way is shorter to say.
pub fn addresses(part: &NetSet, outside: &NetSet) -> String {
    let list = |set: &NetSet| super::output::some_of(set.networks());
    let missing = outside.without(part);
    if missing.is_empty() {
        "anywhere outside".into()
    } else if missing.networks().len() < part.networks().len() {
        format!("anywhere outside but {}", list(&missing))
    } else {
        list(part)
    }
}
