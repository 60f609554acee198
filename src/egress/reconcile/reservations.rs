//! When the Vips of the egress addresses are written.

use std::time::Duration;

use super::inputs::Inputs;
use crate::{
    api::{
        ApiWrite, Changes, WriteError, WriteResult,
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

#[derive(Default)]
pub struct Reservations {
    due: Option<Time>,
    unanswered: usize,
    earliest: Time,
}

impl Reservations {
    pub fn note(&mut self, changes: &Changes, is_first: bool, Inputs { index, now, .. }: &Inputs) {
        let is_any_replica = changes.of::<Pod>().any(|pod| pod.namespace == index.config.admit.namespace);
        if is_first || is_any_replica || changes.any::<Vip>() || changes.any::<Gateway>() || changes.any::<EgressPool>()
        {
            self.due = Some(*now);
        }
    }

    pub fn advance(&mut self, Inputs { index, cluster, now, date, .. }: &Inputs) -> Vec<ApiWrite> {
        if self.next_due().is_none_or(|due| *now < due) {
            return Vec::new();
        }
        let (writes, renewal) = vip_writes(index, cluster, *date);
        let due = renewal.map(|at| *now + at.duration_since(*date).try_into().unwrap_or_default());
        *self = Self { due, unanswered: writes.len(), earliest: *now + INTERVAL };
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
