//! Tells each node how its routes are doing.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::{
    api::{Key, View, views},
    cloud_routes::{NOT_ROUTED, ROUTED, plan::Node},
    runtime::{self, Runtime, events::Notice},
};

const DEADLINE: Duration = Duration::from_secs(10);

/// Sets `NetworkUnavailable`, unless it already says this. A new failure is also an event.
pub async fn report(runtime: &Runtime, node: &Node, problems: &[String]) -> Result<(), String> {
    let (status, reason, message) = match problems {
        [] => ("False", ROUTED, "RouteController created a route".to_owned()),
        _ => ("True", NOT_ROUTED, format!("RouteController failed to create a route: {}", problems.join("; "))),
    };
    let present = runtime.store.cluster.read().nodes.named(&node.name).cloned();
    let Some(present) = present.filter(|present| present.uid == node.uid) else { return Ok(()) };
    let old = present.network_unavailable.as_ref().filter(|old| old.status == status);
    if old.is_some_and(|old| old.reason == reason && old.message == message) {
        return Ok(());
    }
    let now = Timestamp::now().strftime("%FT%TZ").to_string();
    let mut condition = json!({
        "type": "NetworkUnavailable", "status": status, "reason": reason, "message": message, "lastHeartbeatTime": now,
    });
    if old.is_none() {
        condition["lastTransitionTime"] = now.into();
    }
    // A strategic patch leaves the kubelet's conditions alone.
    let patch = Patch::Strategic(json!({"metadata": {"uid": node.uid}, "status": {"conditions": [condition]}}));
    let parameters = PatchParams { field_manager: Some(runtime::MANAGER.into()), ..PatchParams::default() };
    let nodes = runtime::api(&runtime.client, views::Node::KIND, None);
    runtime.metrics.wrote("status");
    match tokio::time::timeout(DEADLINE, nodes.patch_status(&node.name, &parameters, &patch)).await {
        Err(_) => return Err("the API server did not answer".into()),
        Ok(Err(kube::Error::Api(status))) if status.code == 404 => {}
        Ok(Err(error)) => return Err(runtime::explain(error)),
        Ok(Ok(_)) if problems.is_empty() => {}
        Ok(Ok(_)) => warn(runtime, node, "FailedToCreateRoute", problems.join("; ")).await,
    }
    Ok(())
}

pub async fn warn(runtime: &Runtime, node: &Node, reason: &str, message: String) {
    let (key, notice) = (Key::global(&node.name), Notice::warning(reason, message));
    tokio::time::timeout(DEADLINE, runtime.events.publish(views::Node::KIND, &key, &node.uid, notice)).await.ok();
}
