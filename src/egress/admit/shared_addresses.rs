//! Static addresses that several gateways list. The oldest has them, and the next waits until that one is deleted.

use std::{collections::BTreeMap, net::IpAddr};

use super::{
    Config, Subject,
    neighbours::{Other, indexes, others},
    read::Group,
    report::{FindingsBuilder, sides},
    sides::listed,
};
use crate::api::{
    Cluster, Key, Severity,
    gateway::v2::{Gateway, is_being_deleted},
};

/// Each address with its subnet, and the path of its side and its index there.
fn own_addresses<'a>(subject: &Subject<'a>) -> BTreeMap<(&'a str, IpAddr), (&'static str, usize)> {
    ([subject.internal_subnet(), &subject.spec.external.subnet].into_iter().zip(sides(subject.spec)))
        .filter(|(subnet, _)| !subnet.is_empty())
        .flat_map(|(subnet, (path, side))| listed(side).map(move |(index, address)| ((subnet, address), (path, index))))
        .collect()
}

/// Shows `visit` each of the subject's addresses that another gateway lists, with its subnet and its field.
fn each_shared(subject: &Subject, mut visit: impl FnMut(&Other, (&str, IpAddr), String)) {
    let own = own_addresses(subject);
    if own.is_empty() {
        return;
    }
    let indexes = indexes(subject);
    for other in others(subject, indexes.iter().flat_map(|it| it.listing(own.keys().map(|(_, address)| *address)))) {
        let internal = super::internal_subnet(other.spec, subject.cluster, subject.config);
        for (subnet, side) in [(internal, &other.spec.internal), (&other.spec.external.subnet, &other.spec.external)] {
            for place in listed(side).map(|(_, address)| (subnet, address)) {
                if let Some((path, index)) = own.get(&place) {
                    visit(&other, place, format!("{path}.ips[{index}]"));
                }
            }
        }
    }
}

/// `old` is the subject before an update.
pub(super) fn check(subject: &Subject, old: Option<&Subject>, report: &mut FindingsBuilder) {
    let before = old.map(own_addresses);
    each_shared(subject, |other, place, field| {
        let is_added = before.as_ref().is_some_and(|before| !before.contains_key(&place));
        let (severity, advice) = if other.group() != subject.group || other.metadata.is_some_and(is_being_deleted) {
            (Severity::Warning, "only one pod can hold it, so the later one waits until the other lets go")
        } else if !subject.is_ours() || is_added && other.is_younger_than(subject) {
            (Severity::Error, "choose another, or remove it there first")
        } else if other.is_younger_than(subject) {
            (Severity::Warning, "this gateway is older and keeps it")
        } else {
            (Severity::Warning, "this gateway waits until that one is deleted")
        };
        report.add(severity, field, format_args!("{} is also listed by {}; {advice}", place.1, other.title(subject)));
    });
}

/// Where a gateway stands among Postern's others that list one of its addresses.
#[derive(Debug, Default)]
pub struct AddressSharing {
    /// An older gateway that stays, and the address.
    pub holder: Option<(Key, IpAddr)>,
    /// Whether another one stays, which takes the address once this one is deleted.
    pub has_successor: bool,
}

impl AddressSharing {
    pub fn of(gateway: &Gateway, cluster: &Cluster, config: &Config) -> Self {
        let (subject, mut sharing) = (Subject::new(gateway, Group::Postern, cluster, config), Self::default());
        each_shared(&subject, |other, (_, address), _| {
            if other.metadata.is_some_and(|metadata| !is_being_deleted(metadata)) {
                sharing.has_successor = true;
                if !other.is_younger_than(&subject) {
                    sharing.holder.get_or_insert_with(|| (other.key.clone(), address));
                }
            }
        });
        sharing
    }
}
