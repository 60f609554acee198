//! The `NetworkUnavailable` condition, which tells each node how its routes are doing.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::api::{ApiWrite, Key, views::Node};

/// The reasons of a node's `NetworkUnavailable` condition, which are those of Kubernetes' own route controller.
pub const ROUTED: &str = "RouteCreated";
pub const NOT_ROUTED: &str = "NoRouteCreated";

/// The write that sets the condition, unless it already says this.
pub fn write(key: &Key, node: &Node, problems: &[String], date: Timestamp) -> Option<ApiWrite> {
    // Cilium and Calico write it too, and a route is no reason to overrule them.
    if problems.is_empty() && node.network_unavailable.as_ref().is_some_and(|old| old.reason != NOT_ROUTED) {
        return None;
    }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::views::Condition;

    #[test]
    fn on_a_routed_node_another_writers_condition_is_left_alone() {
        let written = |status: &str, reason: &str, problems: &[String]| {
            let condition = Condition { status: status.into(), reason: reason.into(), ..Condition::default() };
            let node = Node { network_unavailable: Some(condition), ..Node::default() };
            write(&Key::global("a"), &node, problems, Timestamp::UNIX_EPOCH)
                .map(|write| write.body["status"]["conditions"][0]["reason"].clone())
        };
        assert_eq!(written("False", "CiliumIsUp", &[]), None);
        assert_eq!(written("True", "CalicoIsDown", &[]), None);
        assert_eq!(written("True", NOT_ROUTED, &[]), Some(ROUTED.into()));
        assert_eq!(written("False", "CiliumIsUp", &["over quota".into()]), Some(NOT_ROUTED.into()));
    }
}
