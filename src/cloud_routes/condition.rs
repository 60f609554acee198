//! The `NetworkUnavailable` condition, which tells each node how its routes are doing.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::api::{ApiWrite, Key, views::Node};

/// The reasons of a node's `NetworkUnavailable` condition, which are those of Kubernetes' own route controller.
pub const ROUTED: &str = "RouteCreated";
pub const NOT_ROUTED: &str = "NoRouteCreated";

/// The write that sets the condition, unless it already says this.
pub fn write(key: &Key, node: &Node, problems: &[String], date: Timestamp) -> Option<ApiWrite> {
    let (status, reason, message) = match problems {
        [] => ("False", ROUTED, "RouteController created a route".to_owned()),
        _ => ("True", NOT_ROUTED, format!("RouteController failed to create a route: {}", problems.join("; "))),
    };
    let old = node.network_unavailable.as_ref().filter(|old| old.status == status);
    if old.is_some_and(|old| old.reason == reason && old.message == message) {
        return None;
    }
    let now = date.strftime("%FT%TZ").to_string();
    let mut condition = json!({
        "type": "NetworkUnavailable", "status": status, "reason": reason, "message": message, "lastHeartbeatTime": now,
    });
    if old.is_none() {
        condition["lastTransitionTime"] = now.into();
    }
    Some(ApiWrite::condition::<Node>(key, &node.uid, &condition))
}
