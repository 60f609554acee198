//! The commands for `cloud_routes`.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context, anyhow, ensure};
use ipnet::IpNet;
use kube::Client;
use serde_json::json;

use super::common::{Explanation, Remover, arguments, read, warnings};
use crate::{
    api::{
        Cluster, Key, Kind, View,
        views::{Node, Pod},
    },
    cli::{
        live::{self, Listed},
        output::{Problem, counted},
        preflight::report::PreflightReport,
        settings::Controller,
    },
    cloud_routes::{NOT_ROUTED, ROUTED, Record, Recorded, Requests, Router, Routes, Source, plan},
    runtime::{self, step::Mode},
};

const MODULE: &str = "cloud-routes";
const DAEMON_SET: Kind = Kind { group: "apps", version: "v1", name: "DaemonSet", plural: "daemonsets" };
const ORIGINAL: &str = "openstack-cloud-controller-manager";

#[derive(clap::Args)]
pub struct CloudArgs {
    /// For cloud-routes: a cloud.conf or clouds.yaml with which to reach the cloud
    #[arg(long, value_name = "FILE")]
    cloud_config: Option<PathBuf>,
    /// The entry of clouds.yaml, if it has several
    #[arg(long, value_name = "NAME", requires = "cloud_config")]
    cloud: Option<String>,
    /// The Neutron router [default: router-id of cloud.conf]
    #[arg(long, value_name = "ID", requires = "cloud_config")]
    router_id: Option<String>,
}

impl CloudArgs {
    fn router(&self) -> anyhow::Result<Option<Router>> {
        let Some(file) = self.cloud_config.clone() else { return Ok(None) };
        ensure!(file.is_file(), "--cloud-config: there is no file {}", file.display());
        let settings = Source { file, cloud: self.cloud.clone(), router: self.router_id.clone() }.load()?;
        Router::new(settings, Requests::default()).map(Some)
    }
}

/// What any release has on record, by router. `None` if the user may not read it.
async fn recorded(client: &Client) -> Option<Vec<(String, Recorded)>> {
    let records = live::with_timeout(Record::all(client)).await.ok()?.ok()?;
    Some(records.into_iter().flat_map(|(_, routers)| routers).collect())
}

pub async fn survey(client: &Client, controller: Option<&Controller>) -> Listed<Vec<Explanation>> {
    let mut cluster = Cluster::default();
    read::<Node>(client, None, &mut cluster).await?;
    let warnings = warnings(client, Node::KIND, None).await?;
    let ranges: Option<Vec<IpNet>> = controller.and_then(|it| it.settings(MODULE));
    let manages = controller.is_some_and(|it| it.mode(MODULE) == Some(Mode::Manage));
    let recorded: Option<BTreeSet<IpNet>> =
        recorded(client).await.map(|all| all.into_iter().flat_map(|(_, it)| it.routes).map(|(cidr, _)| cidr).collect());
    let explain = |(key, node): (&Key, &Node)| {
        let (ours, others): (Vec<IpNet>, _) =
            node.pod_cidrs.iter().partition(|cidr| ranges.as_ref().is_none_or(|all| plan::is_ours(**cidr, all)));
        let (works, summary) = match &node.network_unavailable {
            _ if node.pod_cidrs.is_empty() => (None, "has no pod CIDR".into()),
            _ if ours.is_empty() => {
                (Some(false), "is not routed: modules.cloudRoutes.podCidrs does not cover its pod CIDRs".into())
            }
            _ if !manages => (None, "is not routed by Postern, which does not manage the module".into()),
            Some(it) if it.reason == NOT_ROUTED => (Some(false), format!("is not routed: {}", it.message)),
            Some(it) if it.status == "True" => {
                (Some(false), format!("has no network, says another program: {}", it.reason))
            }
            // The condition may be another program's, or left from before a cleanup.
            Some(it) if recorded.as_ref().map_or(it.reason == ROUTED, |all| ours.iter().all(|it| all.contains(it))) => {
                (Some(true), "is routed".into())
            }
            _ => (Some(false), "is not routed yet; if that lasts, the leader's log says why".into()),
        };
        let mut explanation = Explanation::new::<Node>(key, works, summary);
        explanation.details.extend(ours.iter().map(|cidr| format!("pod CIDR {cidr}")));
        explanation
            .details
            .extend(others.iter().map(|cidr| format!("pod CIDR {cidr} is outside podCidrs, and gets no route")));
        let warning = warnings.get(&node.uid);
        explanation.details.extend(warning.map(|warning| format!("last warning, of any module: {warning}")));
        explanation
    };
    Ok(cluster.nodes.iter().map(|(key, node)| explain((key, node))).collect())
}

/// Adds what the cloud has for the node, if the user gave its settings.
pub async fn add_cloud(client: &Client, args: &CloudArgs, explanation: &mut Explanation) -> anyhow::Result<()> {
    let Some(router) = args.router()? else { return Ok(()) };
    let mut cluster = Cluster::default();
    read::<Node>(client, None, &mut cluster).await?;
    let cidrs = cluster.nodes.named(&explanation.name).map(|node| node.pod_cidrs.clone()).unwrap_or_default();
    let without_pairs = recorded(client).await.iter().flatten().any(|(id, it)| id == router.id() && it.without_pairs);
    let cloud = router.read(!without_pairs).await?;
    let present = cloud.routes.iter().filter(|route| route.destination.parse().is_ok_and(|net| cidrs.contains(&net)));
    explanation
        .details
        .extend(present.map(|it| format!("the router has a route to {} via {}", it.destination, it.nexthop)));
    let mut plan = plan::plan(&plan::Node::all(&cluster), &cloud, &Routes::new(), &cidrs);
    if explanation.works == Some(true) && !plan.gaps.is_empty() {
        (explanation.works, explanation.summary) = (Some(false), "is not routed, says the cloud".into());
    }
    explanation.details.extend(plan.changes().into_iter().map(|change| format!("to do: {change}")));
    explanation.details.extend(plan.problems.remove(&explanation.name).unwrap_or_default());
    Ok(())
}

pub async fn preflight(client: &Client, args: &CloudArgs, report: &mut PreflightReport) -> anyhow::Result<()> {
    let mut cluster = Cluster::default();
    read::<Node>(client, None, &mut cluster).await?;
    let cidrs: Vec<IpNet> = cluster.nodes.iter().flat_map(|(_, node)| node.pod_cidrs.clone()).collect();
    if cidrs.is_empty() {
        let fix = "run kube-controller-manager with --allocate-node-cidrs and --cluster-cidr";
        report.problems.push(Problem::new("no node has a pod CIDR", fix));
    }
    let managers =
        live::list(client, Pod::KIND, Some("kube-system"), Some("component=kube-controller-manager")).await?;
    let ranges = managers.iter().flat_map(arguments).find_map(|word| word.strip_prefix("--cluster-cidr="));
    let mut values = json!({"mode": "manage"});
    match ranges {
        Some(ranges) => values["podCidrs"] = ranges.split(',').collect(),
        None => {
            report.notes.push("set modules.cloudRoutes.podCidrs to kube-controller-manager's --cluster-cidr".into());
        }
    }
    let original = live::named(client, DAEMON_SET, ORIGINAL).await?;
    if original
        .is_some_and(|it| arguments(&it["spec"]["template"]).all(|word| word != "--configure-cloud-routes=false"))
    {
        values["mode"] = "observe".into();
        report.notes.push(format!(
            "{ORIGINAL} may keep routes; give it --configure-cloud-routes=false before you choose manage"
        ));
    }
    report.values["modules"]["cloudRoutes"] = values;
    report.notes.push(
        r"give the chart the cloud's settings: --set-file 'modules.cloudRoutes.secretData.cloud\.conf=FILE'".into(),
    );
    let Some(router) = args.router()? else {
        report.notes.push("pass --cloud-config to have the cloud checked too".into());
        return Ok(());
    };
    match router.read(true).await {
        Err(error) => report.problems.push(Problem::new(error.to_string(), "see docs/cloud-routes.md")),
        Ok(cloud) => {
            report.notes.push(format!(
                "found the router {}, with {}",
                router.id(),
                counted(cloud.routes.len(), "route")
            ));
            for (node, problems) in plan::plan(&plan::Node::all(&cluster), &cloud, &Routes::new(), &cidrs).problems {
                let problem = |it| Problem::new(format!("node {node}: {it}"), "correct that before you choose manage");
                report.problems.extend(problems.into_iter().map(problem));
            }
        }
    }
    Ok(())
}

/// Removes the routes on record, and their pairs.
pub async fn cleanup(client: &Client, args: &CloudArgs, remover: &mut Remover) -> anyhow::Result<()> {
    let router = args.router()?.context("pass --cloud-config, with which to reach the cloud")?;
    let describe = |error| anyhow!(runtime::describe_error(error));
    for (record, mut routers) in live::with_timeout(Record::all(client)).await?.map_err(describe)? {
        let recorded = routers.remove(router.id());
        for id in routers.keys() {
            eprintln!("note: {} lists routes of another router, {id}", record.key);
        }
        let Some(recorded) = recorded else { continue };
        let cloud = router.read(!recorded.without_pairs).await?;
        let mut plan = plan::plan(&[], &cloud, &recorded.routes, &[]);
        // A pair that may not be removed must not keep the router from being deleted.
        plan.stale_routes.iter_mut().for_each(|stale| stale.after = None);
        if !remover.dry_run {
            let leftovers = router.apply(&plan, cloud.features, &[].into()).await.leftovers;
            ensure!(leftovers.is_empty(), "all is removed, except {}", leftovers.join("; "));
            let forget =
                async { if routers.is_empty() { record.delete().await } else { record.forget(router.id()).await } };
            live::with_timeout(forget).await?.map_err(describe)?;
        }
        plan.changes().iter().try_for_each(|change| remover.say(change))?;
        remover.say(&format!("{} ConfigMap {}", if routers.is_empty() { "delete" } else { "update" }, record.key))?;
    }
    Ok(())
}
