//! The commands for `gateway_node`.

use kube::Client;
use serde_json::{Value, json};

use super::common::{Explanation, Remover, our_fields, read};
use crate::{
    api::{
        ApiWrite, Cluster, Key, View,
        views::{AntreaGateway, Candidacy, Deployment, Node},
    },
    cli::{
        live::{self, Listed},
        preflight::report::PreflightReport,
        settings::Controller,
    },
    gateway_node::choice::{Config, Precedence, Unfit},
    input,
};

const ORIGINAL: &str = "antrea-mc-controller";

pub async fn survey(client: &Client, controller: Option<&Controller>) -> Listed<Vec<Explanation>> {
    let usual = || Config {
        namespace: "kube-system".into(),
        precedence: Precedence::Internal,
        service_cidr: None,
        node_selector: [].into(),
    };
    let config: Config = controller.and_then(|it| it.settings("gateway-node")).unwrap_or_else(usual);
    let mut cluster = Cluster::default();
    read::<Node>(client, None, &mut cluster).await?;
    read::<AntreaGateway>(client, Some(&config.namespace), &mut cluster).await?;
    let chosen = config.chosen(&cluster, None).map(|(name, _)| name);
    let explain = |key: &Key, node: &Node| {
        let gateway = cluster.antrea_gateways.get(&Key::new(&config.namespace, &key.name));
        let (works, summary) = match (config.judge(node), gateway) {
            (Ok(_), Some(gateway)) if chosen == Some(&key.name) => {
                (Some(true), format!("has the Gateway, at {}", gateway.gateway_ip))
            }
            (Ok(_), None) if chosen == Some(&key.name) => {
                let maker = if config.annotates() { ORIGINAL } else { "Postern in mode manage" };
                (Some(false), format!("is chosen, and {maker} has not made its Gateway"))
            }
            (Ok(_), Some(_)) => (Some(false), "has a second Gateway".into()),
            (Ok(_), None) => (Some(true), format!("stands by for {}", chosen.unwrap_or_default())),
            (Err(reason), Some(_)) => (Some(false), format!("has a Gateway, though {reason}")),
            (Err(reason @ (Unfit::NotSelected(..) | Unfit::NotAnnotated)), None) => {
                (None, format!("is no candidate: {reason}"))
            }
            (Err(reason), None) => (Some(false), format!("is not eligible: {reason}")),
        };
        Explanation::new::<Node>(key, works, summary)
    };
    Ok(cluster.nodes.iter().map(|(key, node)| explain(key, node)).collect())
}

pub async fn preflight(client: &Client, report: &mut PreflightReport) -> anyhow::Result<()> {
    report.values["modules"]["gatewayNode"] = match live::named(client, Deployment::KIND, ORIGINAL).await? {
        Some(original) => {
            let note = "keeps the Gateway itself; to have Postern choose the node, set modules.gatewayNode.nodeSelector, and the mode manage";
            report.notes.push(format!("{ORIGINAL} {note}"));
            json!({"mode": "observe", "namespace": input::key(&original).namespace})
        }
        None => json!({"mode": "manage"}),
    };
    let candidates: Vec<_> = survey(client, None).await?.into_iter().filter(|it| it.works.is_some()).collect();
    if candidates.is_empty() {
        report.notes.push(format!("no node has the annotation {}", Candidacy::ANNOTATION));
    }
    report.notes.extend(candidates.iter().map(|it| format!("node {} {}", it.name, it.summary)));
    Ok(())
}

/// Removes the annotations and the Gateways that Postern wrote.
pub async fn cleanup(client: &Client, remover: &mut Remover) -> anyhow::Result<()> {
    let is_ours = |object: &Value, field: fn(&Value) -> &Value| our_fields(object).any(|it| field(it).is_object());
    let uid = |object: &Value| object["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
    for node in live::list(client, Node::KIND, None, None).await? {
        if is_ours(&node, |fields| &fields["f:metadata"]["f:annotations"][format!("f:{}", Candidacy::ANNOTATION)]) {
            let write = ApiWrite::annotate::<Node>(&input::key(&node), &uid(&node), Candidacy::ANNOTATION, None);
            remover.write_as(client, &write, &format!("remove the annotation of node {}", write.key)).await?;
        }
    }
    for gateway in live::list(client, AntreaGateway::KIND, None, None).await? {
        if is_ours(&gateway, |fields| &fields["f:gatewayIP"]) {
            remover
                .write(client, &ApiWrite::delete_by_uid(AntreaGateway::KIND, &input::key(&gateway), &uid(&gateway)))
                .await?;
        }
    }
    Ok(())
}
