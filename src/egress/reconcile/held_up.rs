//! What can still be written for gateways whose rows cannot be brought up to date.
//!
//! A new pod that no policy matches leaves by its node. So it joins the groups that exist, unless two policies of one
//! priority would then match its packets. No pod is taken out, as the gateway that it moves to may be the one held up.

use std::collections::BTreeSet;

use super::inputs::Inputs;
use crate::{
    api::{Key, net::Family},
    egress::{
        index::{LOWEST, SelectedPod, band_at},
        names::RowNames,
        render::Plan,
    },
    ovn::{Footprint, Members, OvnView},
};

/// The ports that may join the present rows of a gateway which is held up with `group`.
pub fn joining_members(plan: &Plan, group: &[&Key], inputs: &Inputs) -> Members {
    let (Inputs { index, northbound, .. }, key) = (inputs, &plan.key);
    let present = |key: &Key| northbound.rows(key)?.footprint();
    let Some(own) = present(key) else { return Members::new() };
    let is_level = |rows: &Footprint| {
        rows.priority > LOWEST
            && (&rows.router, band_at(rows.priority)) == (&own.router, band_at(own.priority))
            && Family::ALL.into_iter().any(|family| rows.destinations.intersects(&own.destinations, family))
    };
    let others = index.overlaps.sources.neighbours(key).map(|(other, _)| other).chain(group.iter().copied());
    let others: BTreeSet<&Key> = others.filter(|other| *other != key).collect();
    let rivals: Vec<_> = others.into_iter().filter_map(|it| Some((it, present(it).filter(is_level)?))).collect();
    let is_taken = |pod: &SelectedPod| {
        rivals.iter().any(|(rival, rows)| {
            let goes_first = (index.overlaps.band(rival), *rival) < (index.overlaps.band(key), key);
            rows.ports.contains(&*pod.port)
                || pod.addresses.iter().any(|address| rows.ranges.contains(*address))
                || goes_first && index.selected.of(rival).port(&pod.port).is_some()
        })
    };
    let new = index.selected.of(key).ports().filter(|pod| !own.ports.contains(&*pod.port));
    let (mut ports, mut in_ranges) = (BTreeSet::new(), BTreeSet::new());
    for pod in new.filter(|pod| !is_taken(pod)) {
        ports.insert(pod.port.to_string());
        in_ranges.extend(pod.addresses.iter().any(|address| own.ranges.contains(*address)).then_some(&*pod.port));
    }
    // The plan knows the wanted ranges. A pod in the present ones has a replica's policy already, and needs no second.
    let (mut members, all_pods) = (plan.members(&ports, index), RowNames::of(key).pods());
    for (_, share) in members.iter_mut().filter(|(name, _)| **name != all_pods) {
        share.retain(|port, _| !in_ranges.contains(&**port));
    }
    members
}
