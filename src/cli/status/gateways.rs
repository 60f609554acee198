//! The table of gateways.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    api::{
        Key,
        gateway::{
            PAUSED,
            status::{BfdState, Member},
            v2::{Gateway, is_paused},
        },
    },
    cli::output::{self, Problem},
    input,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    namespace: String,
    name: String,
    ready: bool,
    replicas: i32,
    selected_pods: i64,
    members: Vec<Member>,
}

/// A gateway's row, and what is wrong with it.
pub fn read(object: &Value) -> (Row, Vec<Problem>) {
    let Key { namespace, name } = input::key(object);
    let gateway = Gateway::deserialize(object).unwrap_or_default();
    let (status, replicas) = (gateway.status.unwrap_or_default(), gateway.spec.replicas.unwrap_or(1));
    let kubectl = |verb: &str| format!("kubectl -n {namespace} {verb} pveg {name}");
    let unmet = |kind: &str| status.conditions.iter().find(|it| it.kind == kind && it.status != "True");
    let problem = if is_paused(&gateway.metadata) {
        let effect = match gateway.metadata.deletion_timestamp {
            Some(_) => "its deletion waits",
            None => "new pods are not routed, and a replica that is listed here may be gone",
        };
        Some((format!("is paused, so {effect}"), format!("{} {PAUSED}-", kubectl("annotate"))))
    } else if Some(status.observed_generation) != gateway.metadata.generation {
        let fix = "if this lasts, see that the controller runs with modules.egress.mode: manage";
        Some(("has a spec that the controller has not acted on".into(), fix.into()))
    } else {
        // A withdrawal also makes the spec invalid, and says more.
        let withdrawn = unmet("Ready").filter(|it| it.reason == "AddressWithdrawn");
        let condition = withdrawn
            .or(unmet("Validated"))
            .or(unmet("Ready").filter(|it| !["ScaledToZero", "Shadowed"].contains(&&*it.reason)));
        let condition =
            condition.filter(|it| gateway.metadata.deletion_timestamp.is_none() || it.reason != "Processing");
        condition.map(|it| (format!("is not {}: {}", it.kind, it.message), format!("see `{}`", kubectl("describe"))))
    };
    // A gateway that asks to lose is a fallback, and does as it should.
    let shadowed = status
        .conditions
        .iter()
        .find(|it| it.kind == "Shadowed" && it.status == "True" && gateway.spec.precedence >= 0);
    let fix = "if it is meant to lose, give it a precedence below 0";
    let shadowed = shadowed.map(|it| (format!("is shadowed: {}", it.message), fix.to_owned()));
    let refused = unmet("AgentCurrent")
        .map(|it| (format!("keeps its pods: {}", it.message), "correct the chart's agent values".into()));
    // With no other session, `Ready` says so.
    let down = unmet("BgpEstablished").filter(|_| status.ready);
    let down = down.map(|it| {
        (format!("lacks a BGP peer: {}", it.message), "compare the peer's settings with that router's".into())
    });
    let problems = [problem, shadowed, refused, down].into_iter().flatten();
    let problems = problems.map(|(what, fix)| Problem::new(format!("{namespace}/{name} {what}"), fix)).collect();
    let (ready, selected_pods, members) = (status.ready, status.selected_pods, status.members);
    (Row { namespace, name, ready, replicas, selected_pods, members }, problems)
}

pub fn table(rows: &[Row]) -> String {
    let head = ["GATEWAY", "READY", "SELECTED PODS", "REPLICA", "NODE", "EXTERNAL", "BFD", "SERVING"];
    let has_holder = rows.iter().flat_map(|row| &row.members).any(|member| !member.egress_ips.is_empty());
    let mut lines = vec![head.into_iter().chain(has_holder.then_some("HOLDS")).map(String::from).collect::<Vec<_>>()];
    for row in rows {
        let serving = row.members.iter().filter(|member| member.serving).count();
        let ready = format!("{serving}/{}", row.replicas);
        let mut lead = vec![format!("{}/{}", row.namespace, row.name), ready, row.selected_pods.to_string()];
        if row.members.is_empty() {
            lines.push(lead.clone());
        }
        for Member { pod, node, external_ips, egress_ips, bfd, serving, .. } in &row.members {
            let bfd = if *bfd == BfdState::Disabled { "off".into() } else { format!("{bfd:?}").to_lowercase() };
            let mut line = std::mem::replace(&mut lead, vec![String::new(); 3]);
            line.extend([
                pod.clone(),
                node.clone(),
                external_ips.join(","),
                bfd,
                if *serving { "yes" } else { "no" }.into(),
            ]);
            line.extend((!egress_ips.is_empty()).then(|| egress_ips.join(",")));
            lines.push(line);
        }
    }
    output::table(&lines)
}
