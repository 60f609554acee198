//! When the Vips of the egress addresses are written.

use std::{collections::BTreeMap, time::Duration};

use super::inputs::Inputs;
use crate::{
    api::{
        ApiWrite, Changes, Key, WriteError, WriteResult,
        egress_pool::EgressPool,
        gateway::v2::Gateway,
        views::{Pod, Vip},
    },
    egress::render::vip_writes,
    runtime::step::Time,
};

/// Working them out reads every gateway, so changes in quick succession share one look.
const INTERVAL: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(5);
/// kube-ovn retries a Vip whose address is in use with a delay that doubles, up to a quarter of an hour. A new one is
/// tried at once.
const RENEWAL: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Reservations {
    due: Option<Time>,
    unanswered: usize,
    earliest: Time,
    /// When each Vip that waits for kube-ovn is overdue.
    renewals: BTreeMap<Key, Time>,
}

impl Reservations {
    pub fn note(&mut self, changes: &Changes, is_first: bool, Inputs { index, now, .. }: &Inputs) {
        let is_any_replica = changes.of::<Pod>().any(|pod| pod.namespace == index.config.admit.namespace);
        if is_first || is_any_replica || changes.any::<Vip>() || changes.any::<Gateway>() || changes.any::<EgressPool>()
        {
            self.due = Some(*now);
        }
    }

    pub fn advance(&mut self, Inputs { index, cluster, now, .. }: &Inputs) -> Vec<ApiWrite> {
        if self.next_due().is_none_or(|due| *now < due) {
            return Vec::new();
        }
        let waiting = cluster.vips.iter().filter(|(_, vip)| vip.reserved.is_empty() || vip.is_deleted);
        let mut renewals: BTreeMap<_, _> =
            waiting.map(|(key, _)| (key.clone(), self.renewals.get(key).copied().unwrap_or(*now + RENEWAL))).collect();
        let writes = vip_writes(index, cluster, |key| renewals.get(key).is_some_and(|at| at <= now));
        renewals.values_mut().filter(|at| **at <= *now).for_each(|at| *at = *now + RENEWAL);
        let due = renewals.values().copied().min();
        *self = Self { due, unanswered: writes.len(), earliest: *now + INTERVAL, renewals };
        writes
    }

    pub fn finish(&mut self, result: &WriteResult, now: Time) {
        self.unanswered = self.unanswered.saturating_sub(1);
        if let Err(error) = result {
            (self.due, self.earliest) =
                (Some(now), now + if *error == WriteError::Outdated { INTERVAL } else { RETRY });
        }
    }

    pub fn next_due(&self) -> Option<Time> {
        self.due.filter(|_| self.unanswered == 0).map(|due| due.max(self.earliest))
    }
}
