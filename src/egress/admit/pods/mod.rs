//! The rules for pods. A selected one is [held](hold), and has no route of its own. None takes an address of
//! a gateway's or of an `EgressPool`: kube-ovn frees an address whenever its pod is away, and gives it to whichever pod asks next.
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
use super::{Config, approval, ownership::Ownership};
use crate::api::{Cluster, Findings, Key, egress_pool::EgressPool};

/// What keeps an address from other pods.
#[derive(Clone, Copy)]
enum Keeper<'a> {
    Gateway(&'a Reservation),
    Pool(&'a EgressPool),
}

impl Keeper<'_> {
    fn subnet(&self) -> &str {
        match self {
            Self::Gateway(reservation) => &reservation.gateway.spec.external.subnet,
            Self::Pool(pool) => &pool.spec.subnet,
        }
    }

    /// False if only a status shows the address, and that may be out of date.
    fn is_certain(&self) -> bool {
        !matches!(self, Self::Gateway(Reservation { listed: false, .. }))
    }

    fn lets(&self, owner: Option<&Owner>, address: IpAddr, cluster: &Cluster) -> bool {
        owner.is_some_and(|owner| match self {
            Self::Gateway(reservation) => owner.may_take(address, reservation),
            Self::Pool(pool) => pool.admits(&cluster.namespace_labels(owner.namespace())),
        })
    }
}

/// What a pod's annotations say of one reserved address.
struct Claim<'a> {
    keeper: Keeper<'a>,
    /// The annotations that name it.
    named_in: BTreeSet<&'a str>,
    /// The one of them which says that the pod has it.
    allocated_in: Option<&'a str>,
}

/// Judges the creation of a pod in `namespace` or, given the `old` one, an update.
pub fn review(namespace: &str, pod: &Value, old: Option<&Value>, cluster: &Cluster, config: &Config) -> Findings {
    let reservations = cluster.gateways.index::<Reservations>();
    let claims_of = |pod| claims(Annotations::of(pod, namespace), &reservations, cluster, config);
    let (new, before) = (claims_of(pod), old.map(claims_of).unwrap_or_default());
    let owner = Owner::of(pod, namespace, cluster, config);
    let (mut findings, mut refused) = (own_route::review(namespace, pod, old, cluster, config), BTreeSet::new());
    // A pool's key sorts first, and a gateway's name tells more.
    for (key @ (address, _), claim) in new.iter().rev() {
        let (keeper, earlier) = (claim.keeper, before.get(key));
        let Some(annotation) = claim.added_to(earlier) else { continue };
        let is_given = old.is_some() && claim.allocated_in.is_some();
        // kube-ovn gives out only free addresses, so here the status is behind. Only a stranger that asked is stopped.
        if !keeper.is_certain() && is_given && (earlier.is_none() || owner.is_some()) {
            continue;
        }
        if !keeper.lets(owner.as_ref(), *address, cluster) && refused.insert(address) {
            let fix = match (is_given, earlier) {
                (false, _) => "ask for another address",
                (true, Some(_)) => "delete this pod, and ask for another address",
                (true, None) => "delete this pod, and add the address to the subnet's excludeIps so that none draws it",
            };
            let holder = title(key.1, namespace);
            let message = format!("{address} of subnet {} is reserved for {holder}; {fix}", keeper.subnet());
            findings.error(format!("metadata.annotations[{annotation}]"), message);
        }
    }
    findings
}

/// The addresses that a stored pod asks for or has, and may not, each with the gateway or the pool that keeps it.
pub fn forbidden_addresses(namespace: &str, pod: &Value, cluster: &Cluster, config: &Config) -> Vec<(IpAddr, Key)> {
    let (reservations, owner) = (cluster.gateways.index::<Reservations>(), Owner::of(pod, namespace, cluster, config));
    let claims = claims(Annotations::of(pod, namespace), &reservations, cluster, config).into_iter();
    claims
        .filter(|((address, _), Claim { keeper, .. })| {
            keeper.is_certain() && !keeper.lets(owner.as_ref(), *address, cluster)
        })
        .map(|((address, keeper), _)| (address, keeper.clone()))
        .collect()
}

/// The pod's claims, by the address and the key of its keeper.
fn claims<'a>(
    annotations: Annotations<'a>,
    reservations: &'a Reservations,
    cluster: &'a Cluster,
    config: &Config,
) -> BTreeMap<(IpAddr, &'a Key), Claim<'a>> {
    // A gateway that lists an address which is not its own reserves nothing.
    let counts = |reservation: &Reservation, address| {
        let Reservation { key, gateway, .. } = reservation;
        let ownership = Ownership::new(&gateway.spec.external.subnet, &key.namespace, cluster);
        !reservation.listed || ownership.allows_address(address, approval::of(gateway, cluster, config).0)
    };
    let mut claims = BTreeMap::new();
    for mention in annotations.mentions() {
        for &address in &mention.addresses {
            let gateways = reservations.at(address).iter().filter(|it| counts(it, address));
            let pools = cluster.egress_pools.iter().filter(|(_, pool)| pool.addresses.contains(address));
            let keepers =
                gateways.map(|it| (&it.key, Keeper::Gateway(it))).chain(pools.map(|(key, it)| (key, Keeper::Pool(it))));
            for (key, keeper) in keepers.filter(|(_, keeper)| annotations.is_on(&mention, keeper.subnet(), cluster)) {
                let empty = Claim { keeper, named_in: BTreeSet::new(), allocated_in: None };
                let claim = claims.entry((address, key)).or_insert(empty);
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
