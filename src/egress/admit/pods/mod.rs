//! The rules for pods. A selected one is [held](hold), and has no route of its own. None takes an address of
//! a gateway's: kube-ovn frees an address whenever its pod is away, and gives it to whichever pod asks next.
//!
//! ```text
//! annotations ── mentions ──┐
//!                           ├──> claims ── less the old pod's, less its owner's rights ──> findings
//! gateways ── reservations ─┘
//! ```

mod annotations;
pub mod hold;
mod own_route;
mod owner;
mod reservations;
#[cfg(test)]
mod selected_tests;
mod selection;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde_json::Value;

pub use self::selection::title;
use self::{
    annotations::Annotations,
    owner::Owner,
    reservations::{Reservation, Reservations},
};
use super::Config;
use crate::api::{Cluster, Findings, Key};

/// What a pod's annotations say of one reserved address.
struct Claim<'a> {
    reservation: &'a Reservation,
    /// The annotations that name it.
    named_in: BTreeSet<&'a str>,
    /// The one of them which says that the pod has it.
    allocated_in: Option<&'a str>,
}

/// Judges the creation of a pod in `namespace` or, given the `old` one, an update.
pub fn review(namespace: &str, pod: &Value, old: Option<&Value>, cluster: &Cluster, config: &Config) -> Findings {
    let reservations = cluster.gateways.index::<Reservations>();
    let claims_of = |pod| claims(Annotations::of(pod, namespace), &reservations, cluster);
    let (new, before) = (claims_of(pod), old.map(claims_of).unwrap_or_default());
    let owner = Owner::of(pod, namespace, cluster);
    let (mut findings, mut refused) = (own_route::review(namespace, pod, old, cluster, config), BTreeSet::new());
    for (key @ (address, _), claim) in &new {
        let (reservation, earlier) = (claim.reservation, before.get(key));
        let Some(annotation) = claim.added_to(earlier) else { continue };
        let is_given = old.is_some() && claim.allocated_in.is_some();
        // kube-ovn gives out only free addresses, so here the status is behind. Only a stranger that asked is stopped.
        if !reservation.listed && is_given && (earlier.is_none() || owner.is_some()) {
            continue;
        }
        let is_entitled = owner.as_ref().is_some_and(|owner| owner.may_take(*address, reservation));
        if !is_entitled && refused.insert(address) {
            let fix = match (is_given, earlier) {
                (false, _) => "ask for another address",
                (true, Some(_)) => "delete this pod, and ask for another address",
                (true, None) => "delete this pod, and add the address to the subnet's excludeIps so that none draws it",
            };
            let (subnet, holder) = (&reservation.gateway.spec.external.subnet, title(&reservation.key, namespace));
            let message = format!("{address} of subnet {subnet} is reserved for {holder}; {fix}");
            findings.error(format!("metadata.annotations[{annotation}]"), message);
        }
    }
    findings
}

/// The pod's claims, by the address and the gateway that has reserved it.
fn claims<'a>(
    annotations: Annotations<'a>,
    reservations: &'a Reservations,
    cluster: &Cluster,
) -> BTreeMap<(IpAddr, &'a Key), Claim<'a>> {
    let mut claims = BTreeMap::new();
    for mention in annotations.mentions() {
        let reserved = mention.addresses.iter().flat_map(|at| reservations.at(*at).iter().map(move |it| (*at, it)));
        for (address, reservation) in reserved {
            if annotations.is_on(&mention, &reservation.gateway.spec.external.subnet, cluster) {
                let empty = Claim { reservation, named_in: BTreeSet::new(), allocated_in: None };
                let claim = claims.entry((address, &reservation.key)).or_insert(empty);
                claim.named_in.insert(mention.annotation);
                claim.allocated_in = claim.allocated_in.or(mention.allocated.then_some(mention.annotation));
            }
        }
    }
    claims
}

impl<'a> Claim<'a> {
    /// An annotation that claims more than `earlier` did. A pod that already had the address can add nothing.
    fn added_to(&self, earlier: Option<&Self>) -> Option<&'a str> {
        if earlier.is_some_and(|earlier| earlier.allocated_in.is_some()) {
            return None;
        }
        let is_new = |annotation: &&str| earlier.is_none_or(|earlier| !earlier.named_in.contains(annotation));
        self.allocated_in.or_else(|| self.named_in.iter().copied().find(is_new))
    }
}
