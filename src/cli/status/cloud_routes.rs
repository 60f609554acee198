//! How many nodes the `cloud_routes` module has routed, and what is wrong with the others.

use kube::Client;
use serde::Deserialize;

use super::StatusReport;
use crate::{
    api::{View, views::Node},
    cli::live::{self, Listed},
    cloud_routes::{NOT_ROUTED, ROUTED},
    input,
};

pub async fn inspect(client: &Client, mode: &str, report: &mut StatusReport) -> Listed<()> {
    report.fact("module cloud-routes", mode.into());
    // In observe, the conditions are another controller's.
    if mode != "manage" {
        return Ok(());
    }
    let (mut routed, mut all, mut waiting) = (0, 0, 0);
    for object in live::list(client, Node::KIND, None, None).await? {
        let Some(node) = Node::deserialize(&object).ok().filter(|node| !node.pod_cidrs.is_empty()) else { continue };
        let (name, condition) = (input::key(&object).name, node.network_unavailable.unwrap_or_default());
        all += 1;
        match &*condition.reason {
            ROUTED => routed += 1,
            NOT_ROUTED => report.problem(
                format!("node {name} is not routed: {}", condition.message),
                format!("see `kubectl describe node {name}`"),
            ),
            _ => waiting += 1,
        }
    }
    report.fact("module cloud-routes", format!("{mode}, {routed} of {all} nodes with a pod CIDR routed"));
    if waiting > 0 {
        let fix = "see the leader's log, and that modules.cloudRoutes.podCidrs covers the nodes' pod CIDRs";
        report.problem(format!("the module cloud-routes has not acted on {waiting} of the nodes"), fix);
    }
    Ok(())
}
