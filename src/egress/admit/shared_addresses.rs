//! Static addresses that several gateways list. The oldest has them, and the next waits until that one is deleted.

use std::{collections::BTreeMap, net::IpAddr};

use super::{
    Config, Subject, approval,
    listed::{Field, listed, sides},
    neighbours::{Other, indexes, others},
    ownership::Ownership,
    read::Group,
    report::FindingsBuilder,
};
use crate::api::{
    Cluster, Key, Severity,
    gateway::v2::{self, Gateway, is_being_deleted},
};

const CHOOSE_ANOTHER: &str = "choose another, or remove it there first";

/// An address outside its subnet is announced by BGP, and so is the same one whatever the subnet.
fn place<'a>(subnet: &'a str, address: IpAddr, cluster: &Cluster) -> (&'a str, IpAddr) {
    (if cluster.subnets.named(subnet).is_some_and(|it| it.lacks(address)) { "" } else { subnet }, address)
}

/// Each address with its subnet, and its field.
fn own_addresses<'a>(subject: &Subject<'a>) -> BTreeMap<(&'a str, IpAddr), Field> {
    (subject.subnets().into_iter().zip(sides(subject.spec)))
        .filter(|(subnet, _)| !subnet.is_empty())
        .flat_map(|(subnet, side)| {
            side.entries().map(move |(field, address)| (place(subnet, address, subject.cluster), field))
        })
        .collect()
}

/// One that lists an address which is not its own has no place in the queue for it.
fn may_list(other: &Other, (subnet, address): (&str, IpAddr), Subject { cluster, config, .. }: &Subject) -> bool {
    other.ours.is_none_or(|gateway| {
        let (approval, _) = approval::of(gateway, cluster, config);
        Ownership::new(subnet, &other.key.namespace, cluster).allows_address(address, approval)
    })
}

/// Whether `holder` was accepted with the address, and `gateway` has added it since. Age must not win it then.
fn takes_over(gateway: &Gateway, holder: &Gateway, address: IpAddr) -> bool {
    let has_applied = |gateway: &Gateway| {
        let spec = gateway.status.as_ref().and_then(|it| serde_json::from_str::<v2::Spec>(&it.last_applied.spec).ok());
        spec.is_some_and(|spec| listed(&spec).any(|it| it == address))
    };
    !is_being_deleted(&holder.metadata) && has_applied(holder) && !has_applied(gateway)
}

/// The webhook's rule for an edit, for a tenant's gateway that was stored without it.
pub(super) fn check_not_taken_over(gateway: &Gateway, subject: &Subject, report: &mut FindingsBuilder) {
    each_shared(subject, |other, (_, address), field| {
        if other.is_younger_than(subject) && other.ours.is_some_and(|holder| takes_over(gateway, holder, address)) {
            report.error(field, format_args!("{address} is also listed by {}; {CHOOSE_ANOTHER}", other.title(subject)));
        }
    });
}

/// Shows `visit` each of the subject's addresses that another gateway lists, with its subnet and its field.
fn each_shared(subject: &Subject, mut visit: impl FnMut(&Other, (&str, IpAddr), Field)) {
    let own = own_addresses(subject);
    if own.is_empty() {
        return;
    }
    let indexes = indexes(subject);
    for other in others(subject, indexes.iter().flat_map(|it| it.listing(own.keys().map(|(_, address)| *address)))) {
        let internal = super::internal_subnet(other.spec, subject.cluster, subject.config);
        for (subnet, side) in [internal, &other.spec.external.subnet].into_iter().zip(sides(other.spec)) {
            for place in side.addresses().map(|address| place(subnet, address, subject.cluster)) {
                if let Some(field) = own.get(&place).filter(|_| may_list(&other, place, subject)) {
                    visit(&other, place, *field);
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
        let (severity, advice) =
            if other.group() != subject.group || other.ours.is_some_and(|it| is_being_deleted(&it.metadata)) {
                (Severity::Warning, "only one pod can hold it, so the later one waits until the other lets go")
            } else if !subject.is_ours() || is_added && other.is_younger_than(subject) {
                (Severity::Error, CHOOSE_ANOTHER)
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
            let Some(theirs) = other.ours.filter(|it| !is_being_deleted(&it.metadata)) else { return };
            sharing.has_successor = true;
            let is_refused =
                || approval::of(theirs, cluster, config).0.is_restricted() && takes_over(theirs, gateway, address);
            if !other.is_younger_than(&subject) && !is_refused() {
                sharing.holder.get_or_insert_with(|| (other.key.clone(), address));
            }
        });
        sharing
    }
}
