//! Rolls a new agent image out to one gateway at a time, and stops at the first that does not recover.
//!
//! The state is in two labels of each Deployment, so a new leader goes on where the old one stopped.

use std::collections::BTreeSet;

use crate::{
    api::{self, Key, views::Deployment},
    egress::resolve::ResolvedGateway,
};

/// `own` for an image from the gateway's spec, `rolling` while the chart's image is on trial, and otherwise `chart`.
const STATE: &str = "postern.dev/image";
const HASH: &str = "postern.dev/image-hash";
const OWN: &str = "own";
const CHART: &str = "chart";
const ROLLING: &str = "rolling";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub name: String,
    state: &'static str,
}

impl Image {
    /// The labels that a Deployment with this image has.
    pub fn labels(&self) -> [(String, String); 2] {
        [(STATE.into(), self.state.into()), (HASH.into(), hash(&self.name))]
    }
}

fn hash(image: &str) -> String {
    api::hash(image, 8)
}

fn state(deployment: &Deployment) -> Option<&str> {
    deployment.metadata.labels.get(STATE)
}

fn is_behind(deployment: &Deployment, hash: &str) -> bool {
    state(deployment) == Some(CHART) && deployment.metadata.labels.get(HASH) != Some(hash)
}

/// Only gateways whose Deployment follows their spec count. A paused one would hold up the others for ever.
#[derive(Debug)]
pub struct UpgradeIndex {
    chart: String,
    hash: String,
    rolling: BTreeSet<Key>,
    /// Each with whether it is unwell. Those go last, as they would stop the rollout whatever the image.
    behind: BTreeSet<(bool, Key)>,
    next: Option<Key>,
}

impl UpgradeIndex {
    pub fn new(chart: &str) -> Self {
        Self { chart: chart.into(), hash: hash(chart), rolling: BTreeSet::new(), behind: BTreeSet::new(), next: None }
    }

    pub fn update(&mut self, key: &Key, active: Option<&Deployment>) {
        self.rolling.remove(key);
        for unwell in [false, true] {
            self.behind.remove(&(unwell, key.clone()));
        }
        if active.is_some_and(|it| state(it) == Some(ROLLING)) {
            self.rolling.insert(key.clone());
        } else if let Some(deployment) = active.filter(|it| is_behind(it, &self.hash)) {
            self.behind.insert((!deployment.rolled_out(), key.clone()));
        }
    }

    /// Picks the gateway that may take the chart's image now, and returns it if it is another than before. One keeps its
    /// turn until its Deployment shows that it took it.
    pub fn next_upgrade(&mut self) -> Option<&Key> {
        let kept = self.next.as_ref().filter(|key| self.is_waiting(key));
        let next = kept.or(self.behind.first().map(|(_, key)| key)).filter(|_| self.rolling.is_empty()).cloned();
        let differs = std::mem::replace(&mut self.next, next) != self.next;
        self.next.as_ref().filter(|_| differs)
    }

    /// Whether a gateway still has an older image of the chart's.
    pub fn is_waiting(&self, key: &Key) -> bool {
        [false, true].into_iter().any(|unwell| self.behind.contains(&(unwell, key.clone())))
    }

    pub fn image(&self, gateway: &ResolvedGateway, deployment: Option<&Deployment>) -> Image {
        let (Self { chart, hash, next, .. }, image) = (self, |name: &str, state| Image { name: name.into(), state });
        match (gateway.spec().and_then(|spec| spec.workload.image.as_deref()), deployment) {
            (Some(own), _) => image(own, OWN),
            (None, Some(deployment)) if state(deployment) == Some(ROLLING) => {
                let proven = deployment.metadata.labels.get(HASH) == Some(hash) && deployment.rolled_out();
                image(chart, if proven { CHART } else { ROLLING })
            }
            (None, Some(it)) if is_behind(it, hash) && next.as_ref() == Some(&gateway.key) => image(chart, ROLLING),
            // One with no working pod has nothing to lose, and may be waiting for just this image.
            (None, Some(it)) if is_behind(it, hash) && it.available() => {
                image(it.agent_image.as_ref().unwrap_or(chart), CHART)
            }
            (None, _) => image(chart, CHART),
        }
    }
}
