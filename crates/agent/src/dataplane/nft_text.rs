//! Pieces of nftables rules that several parts write.

use ipnet::IpNet;

use crate::Family;

/// The name of a family's header.
pub fn header(family: Family) -> &'static str {
    if family == Family::V4 { "ip" } else { "ip6" }
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// Those of one family as a set. `None` if there are none, as nft has no empty set.
pub fn networks(all: &[IpNet], family: Family) -> Option<String> {
    let own: Vec<IpNet> = all.iter().filter(|network| Family::of(network.addr()) == family).copied().collect();
    // nft refuses a set whose elements overlap.
    (!own.is_empty()).then(|| format!("{{ {} }}", joined(IpNet::aggregate(&own))))
}
