//! When to try a change of the chart's `agent` values on a pod that is not stored.

use std::time::Duration;

use serde_json::Value;

use super::inputs::Inputs;
use crate::{api::Key, egress::render::WorkloadBuilder, runtime::step::Time};

const RETRY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct AgentDryRuns {
    is_unanswered: bool,
    /// The gateway whose pod was refused, and when to try it again.
    refused: Option<(Key, Time)>,
}

impl AgentDryRuns {
    /// A gateway, and the pod to try for it.
    pub fn take_due(&mut self, Inputs { index, cluster, now, .. }: &Inputs) -> Option<(Key, Value)> {
        let key = index.upgrades.untried();
        self.refused.take_if(|(refused, at)| Some(&*refused) != key || *at <= *now);
        let gateway = index.gateways.get(key.filter(|_| !self.is_unanswered && self.refused.is_none())?)?;
        let pod = WorkloadBuilder::new(gateway, index, cluster)?.pod(&index.upgrades.wanted(gateway.spec()?));
        self.is_unanswered = true;
        Some((gateway.key.clone(), pod))
    }

    pub fn finish(&mut self, key: &Key, has_passed: bool, now: Time) {
        *self = Self { is_unanswered: false, refused: (!has_passed).then(|| (key.clone(), now + RETRY)) };
    }

    pub fn next_due(&self) -> Option<Time> {
        self.refused.as_ref().map(|(_, at)| *at)
    }
}
