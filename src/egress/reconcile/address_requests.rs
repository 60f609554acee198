//! When to ask kube-ovn again for a replica's addresses.
//!
//! A static address is still in use when a successor is created. kube-ovn doubles its delay after each failure, up to
//! a quarter of an hour, and does not try again when the address is released.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    egress::render::{GatewayWrite, Plan},
    runtime::step::Time,
};

/// For as long as a predecessor may take to stop.
const SOON: Duration = Duration::from_millis(400);
const SOON_FOR: Duration = Duration::from_secs(40);
const LATER: Duration = Duration::from_secs(5);

/// For each pod without an address, by its UID: since when, and when to ask next.
#[derive(Default)]
pub struct AddressRequests(BTreeMap<String, (Time, Time)>);

impl AddressRequests {
    pub fn take_due(&mut self, plan: &Plan, now: Time) -> Vec<GatewayWrite> {
        let (mut before, mut writes) = (std::mem::take(&mut self.0), Vec::new());
        for replica in plan.replicas.iter().filter(|_| plan.active_traffic().is_some()) {
            let pod = &replica.pod;
            if pod.terminating || !pod.internal.is_empty() || !pod.attached.is_empty() {
                continue;
            }
            let (since, mut next) = before.remove(&pod.uid).unwrap_or((now, now + SOON));
            if next <= now {
                writes.push(GatewayWrite::RequestAddress { pod: replica.key.clone(), uid: pod.uid.clone() });
                next = now + if now - since < SOON_FOR { SOON } else { LATER };
            }
            self.0.insert(pod.uid.clone(), (since, next));
        }
        writes
    }

    pub fn next_due(&self) -> Option<Time> {
        self.0.values().map(|(_, next)| *next).min()
    }
}
