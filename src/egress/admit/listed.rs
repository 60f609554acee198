//! The addresses that a stored spec lists, as far as they parse.

use std::{fmt, net::IpAddr};

use crate::api::gateway::{limits, v2};

/// One side of a gateway. The egress addresses are in the external subnet, and so count as that side's.
#[derive(Clone, Copy)]
pub struct ListedSide<'a> {
    pub path: &'static str,
    pub side: &'a v2::Side,
    egress_ips: &'a [String],
}

/// The list and the index of an entry.
#[derive(Clone, Copy)]
pub struct Field(&'static str, &'static str, usize);

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}[{}]", self.0, self.1, self.2)
    }
}

/// The internal one and the external one.
pub fn sides(spec: &v2::Spec) -> [ListedSide<'_>; 2] {
    [ListedSide { path: "spec.internal", side: &spec.internal, egress_ips: &[] }, external(spec)]
}

pub fn external(spec: &v2::Spec) -> ListedSide<'_> {
    ListedSide { path: "spec.external", side: &spec.external, egress_ips: &spec.egress_ips }
}

/// Those of both sides.
pub fn listed(spec: &v2::Spec) -> impl Iterator<Item = IpAddr> {
    sides(spec).into_iter().flat_map(ListedSide::addresses)
}

impl ListedSide<'_> {
    pub fn entries(self) -> impl Iterator<Item = (Field, IpAddr)> {
        let lists = [(self.path, "ips", &self.side.ips[..]), ("spec", "egressIPs", self.egress_ips)];
        let entries = lists.into_iter().flat_map(|(path, name, list)| {
            list.iter().enumerate().take(limits::ADDRESSES).map(move |(index, entry)| (Field(path, name, index), entry))
        });
        entries.flat_map(|(field, entry)| {
            entry.splitn(2, ',').filter_map(move |it| Some((field, it.trim().parse().ok()?)))
        })
    }

    pub fn addresses(self) -> impl Iterator<Item = IpAddr> {
        self.entries().map(|(_, address)| address)
    }
}
