//! Rolls a new agent image out to one gateway at a time, and stops at the first that does not recover.
//!
//! The state is in two labels of each Deployment, so a new leader goes on where the old one stopped.

use std::collections::BTreeMap;

use super::{crews, entry::Entry, names};
use crate::api::{Cluster, Key, views::Deployment};

/// `own` for an image from the gateway's spec, `rolling` while the chart's image is on trial, and otherwise `chart`.
pub const STATE: &str = "postern.dev/image";
pub const HASH: &str = "postern.dev/image-hash";
const OWN: &str = "own";
const CHART: &str = "chart";
const ROLLING: &str = "rolling";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub name: String,
    pub state: &'static str,
}

pub fn hash(image: &str) -> String {
    names::hash(image, 8)
}

fn state(deployment: &Deployment) -> Option<&str> {
    deployment.metadata.labels.get(STATE)
}

fn is_behind(deployment: &Deployment, hash: &str) -> bool {
    state(deployment) == Some(CHART) && deployment.metadata.labels.get(HASH) != Some(hash)
}

/// The gateway that may take the chart's image now. `last` keeps its turn until its Deployment shows that it took it.
pub fn turn(last: Option<&Key>, entries: &BTreeMap<Key, Entry>, cluster: &Cluster, chart: &str) -> Option<Key> {
    let hash = hash(chart);
    let mut next = None;
    for (key, entry) in entries {
        let Some(deployment) = crews::deployment(key, entry, cluster) else { continue };
        if state(deployment) == Some(ROLLING) {
            return None;
        }
        if is_behind(deployment, &hash) && entry.steers().is_some() {
            // Gateways that are already unwell go last, as they would stop the rollout whatever the image.
            let place = (Some(key) != last, !deployment.rolled_out(), key);
            next = Some(next.map_or(place, |best| place.min(best)));
        }
    }
    next.map(|(.., key)| key.clone())
}

pub fn choose(own: Option<&str>, deployment: Option<&Deployment>, chart: &str, has_turn: bool) -> Image {
    let image = |name: &str, state| Image { name: name.into(), state };
    let hash = hash(chart);
    match (own, deployment) {
        (Some(own), _) => image(own, OWN),
        (None, Some(deployment)) if state(deployment) == Some(ROLLING) => {
            let proven = deployment.metadata.labels.get(HASH) == Some(&hash) && deployment.rolled_out();
            image(chart, if proven { CHART } else { ROLLING })
        }
        (None, Some(deployment)) if is_behind(deployment, &hash) && has_turn => image(chart, ROLLING),
        // One with no working pod has nothing to lose, and may be waiting for just this image.
        (None, Some(deployment)) if is_behind(deployment, &hash) && deployment.available() => {
            let spec = deployment.spec.to_value();
            image(spec["template"]["spec"]["containers"][0]["image"].as_str().unwrap_or(chart), CHART)
        }
        (None, _) => image(chart, CHART),
    }
}
