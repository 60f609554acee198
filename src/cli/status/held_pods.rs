//! The pods that have been held for longer than routing takes.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Client;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::Key,
    cli::{
        live::{self, Listed},
        output::{self, Problem},
    },
    input,
};

const PATIENCE: SignedDuration = SignedDuration::from_secs(5);

#[expect(clippy::disallowed_methods, reason = "a pod's age is measured by the wall clock")]
pub async fn problem(client: &Client, namespace: Option<&str>) -> Listed<Option<Problem>> {
    let is_stuck = |object: &&Value| {
        Timestamp::deserialize(&object["metadata"]["creationTimestamp"])
            .is_ok_and(|created| Timestamp::now().duration_since(created) > PATIENCE)
    };
    let pods = live::held_pods(client, namespace).await?;
    let held: Vec<Key> = pods.iter().map(|(_, object)| object).filter(is_stuck).map(input::key).collect();
    Ok(held.first().map(|first| {
        let what = format!("{} held until routed: {}", output::counted(held.len(), "pod"), output::some_of(&held));
        Problem::new(what, format!("see `postern explain {first}`"))
    }))
}
