//! When the statuses of the `EgressPool`s are written.

use std::time::Duration;

use serde_json::json;

use super::inputs::Inputs;
use crate::{
    api::{
        ApiWrite, Changes, WriteResult,
        egress_pool::EgressPool,
        gateway::v2::Gateway,
        views::{Namespace, Subnet},
    },
    egress::render::pool_statuses,
    runtime::step::Time,
};

/// Working them out reads every gateway, so changes in quick succession share one look.
const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct PoolStatuses {
    is_current: bool,
    unanswered: usize,
    earliest: Time,
}

impl PoolStatuses {
    pub fn note(&mut self, changes: &Changes) {
        self.is_current &= !(changes.any::<EgressPool>()
            || changes.any::<Gateway>()
            || changes.any::<Namespace>()
            || changes.any::<Subnet>());
    }

    pub fn advance(&mut self, inputs @ Inputs { index, cluster, now, .. }: &Inputs) -> Vec<ApiWrite> {
        self.is_current |= cluster.egress_pools.is_empty();
        if self.next_due().is_none_or(|due| *now < due) {
            return Vec::new();
        }
        let statuses = pool_statuses(index, cluster, &inputs.date_text());
        *self = Self { is_current: true, unanswered: statuses.len(), earliest: *now + INTERVAL };
        let write = |(key, pool, status): (_, &EgressPool, _)| {
            ApiWrite::status::<EgressPool>(key, &pool.metadata.resource_version, &json!(status))
        };
        statuses.into_iter().map(write).collect()
    }

    pub fn finish(&mut self, result: &WriteResult) {
        self.unanswered = self.unanswered.saturating_sub(1);
        self.is_current &= result.is_ok();
    }

    pub fn next_due(&self) -> Option<Time> {
        (!self.is_current && self.unanswered == 0).then_some(self.earliest)
    }
}
