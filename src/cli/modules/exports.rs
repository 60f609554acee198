//! The commands for `exports`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use kube::Client;
use serde_json::json;

use super::common::{Explanation, Remover, read, read_ours, warnings};
use crate::{
    api::{
        ApiWrite, Cluster, Key, Table, View,
        views::{Deployment, ExportConfig, ExportStatus, Pod, ServiceEntry, ServiceExport, Slice, VirtualService},
    },
    cli::{
        live::{self, Listed},
        options,
        preflight::report::PreflightReport,
        settings::Controller,
    },
    exports::plan::{self, Config, FINALIZER, Hub, World},
    runtime::step::Mode,
};

const ORIGINAL: &str = "kubeslice-operator";

#[derive(clap::Args)]
#[command(next_help_heading = "Other modules")]
pub struct HubArgs {
    /// For exports: a kubeconfig of the hub
    #[arg(long, value_name = "FILE")]
    hub_kubeconfig: Option<PathBuf>,
    /// The project's namespace on the hub [default: the installed controller's, or else that kubeconfig's]
    #[arg(long, value_name = "NAME")]
    hub_namespace: Option<String>,
    /// This cluster's name on the hub [default: the installed controller's]
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
}

pub async fn survey(client: &Client, namespace: Option<&str>) -> Listed<Vec<Explanation>> {
    let mut cluster = Cluster::default();
    read::<ServiceExport>(client, namespace, &mut cluster).await?;
    read::<Slice>(client, Some(Slice::NAMESPACE), &mut cluster).await?;
    for namespace in cluster.exports.namespaces().map(String::from).collect::<Vec<_>>() {
        read::<Pod>(client, Some(&namespace), &mut cluster).await?;
    }
    let warnings = warnings(client, ServiceExport::KIND, namespace).await?;
    let explain = |key: &Key, export: &ServiceExport| {
        let selection = match plan::selection(export, &cluster) {
            Ok(selection) => selection,
            Err(obstacle) => {
                return Explanation::new::<ServiceExport>(key, Some(false), format!("offers nothing: {obstacle}"));
            }
        };
        let (state, exported) = (&export.status.export_status, selection.0.values().flatten().count());
        let (works, summary) = match warnings.get(&export.metadata.uid) {
            _ if exported == 0 => (false, "offers no pod".into()),
            _ if state == ExportStatus::READY => {
                (true, format!("is {state}, and offers {exported} of {} pods", selection.0.len()))
            }
            _ if state.is_empty() => (false, "has no status; Postern gives it one in mode manage".into()),
            Some(cause) => (false, format!("is {state}; its last warning: {cause}")),
            None => (false, format!("is {state}")),
        };
        Explanation { details: selection.describe(), ..Explanation::new::<ServiceExport>(key, Some(works), summary) }
    };
    Ok(cluster.exports.iter().map(|(key, export)| explain(key, export)).collect())
}

pub async fn preflight(client: &Client, report: &mut PreflightReport) -> anyhow::Result<()> {
    let original = live::named(client, Deployment::KIND, ORIGINAL).await?;
    let mut values = json!({"mode": if original.is_some() { "observe" } else { "manage" }});
    report.notes.extend(
        original.is_some().then(|| format!("{ORIGINAL} publishes exports itself, so stay in observe while it does")),
    );
    let containers = original.iter().filter_map(|it| it["spec"]["template"]["spec"]["containers"].as_array()).flatten();
    let variables: Vec<_> = containers.filter_map(|container| container["env"].as_array()).flatten().collect();
    for (value, name) in [
        ("clusterName", "CLUSTER_NAME"),
        ("hubEndpoint", "HUB_HOST_ENDPOINT"),
        ("hubNamespace", "HUB_PROJECT_NAMESPACE"),
    ] {
        match variables.iter().find(|it| it["name"] == name).and_then(|it| it["value"].as_str()) {
            Some(text) => values[value] = text.into(),
            None => report.notes.push(format!("set modules.exports.{value}, which KubeSlice's operator calls {name}")),
        }
    }
    report.notes.push("give the chart the hub's token and ca.crt, in modules.exports.secretName or secretData".into());
    report.values["modules"]["exports"] = values;
    Ok(())
}

/// Withdraws exports as if they had been deleted, and removes their finalizers. What is KubeSlice's alone stays.
pub async fn cleanup(
    client: &Client,
    controller: Option<&Controller>,
    args: &HubArgs,
    only: Option<&Key>,
    remover: &mut Remover,
) -> anyhow::Result<()> {
    let file = args.hub_kubeconfig.clone().context("pass --hub-kubeconfig, with which to reach the hub")?;
    let hub = options::Kube::of_file(file).client().await?;
    let (name, project) =
        controller.and_then(|it| it.settings("exports")).map(|it: Config| (it.cluster, it.project)).unzip();
    let config = Config {
        cluster: args.cluster_name.clone().or(name).context("pass --cluster-name, this cluster's name on the hub")?,
        project: args.hub_namespace.clone().or(project).unwrap_or_else(|| hub.default_namespace().into()),
    };
    let mut cluster = Cluster::default();
    read::<ExportConfig>(&hub, Some(&config.project), &mut cluster).await?;
    let entries = read_ours::<ServiceEntry>(client, Some(Slice::NAMESPACE), &mut cluster).await?;
    let routes = read_ours::<VirtualService>(client, Some(Slice::NAMESPACE), &mut cluster).await?;
    let ours = read_ours::<ServiceExport>(client, None, &mut cluster).await?;
    let exports: Table<ServiceExport> = std::mem::take(&mut cluster.exports);
    let world =
        World { cluster: &cluster, hub: Hub::Up(&cluster.export_configs), mode: Mode::Manage, refusal: None, now: 0 };
    let mut keys = plan::published(&cluster, world.hub, &config);
    keys.extend(exports.keys().cloned());
    let mut kept = Vec::new();
    for key in keys.iter().filter(|key| only.is_none_or(|only| only == *key)) {
        let mut steps = plan::plan(key, &world, &config).steps;
        steps.retain(|write| match write.kind {
            ServiceEntry::KIND => entries.contains(&write.key),
            VirtualService::KIND => routes.contains(&write.key),
            _ => true,
        });
        if steps.is_empty() && !ours.contains(key) {
            continue;
        }
        let is_published = |it: &ServiceExport| it.status.export_status == ExportStatus::READY;
        let on_hub = config.hub_key(key);
        if exports.get(key).is_some_and(|it| is_published(it)) && cluster.export_configs.get(&on_hub).is_none() {
            kept.push(format!("{key} stays, as it is READY and the hub has no {on_hub}"));
            continue;
        }
        for write in &steps {
            remover.write(if write.kind == ExportConfig::KIND { &hub } else { client }, write).await?;
        }
        let Some(ServiceExport { metadata, .. }) = exports.get(key).map(|it| &**it) else { continue };
        let Some(finalizer) = ApiWrite::finalizer::<ServiceExport>(
            key,
            &metadata.resource_version,
            &metadata.finalizers,
            FINALIZER,
            false,
        ) else {
            continue;
        };
        remover.write_as(client, &finalizer, &format!("{key}: remove the finalizer")).await?;
        if !steps.is_empty() && !metadata.is_terminating() {
            // It is no longer READY, and without `lastSync` KubeSlice's operator publishes it anew.
            let status = json!({"exportStatus": "PENDING", "lastSync": null});
            remover.write(client, &ApiWrite::status_by_uid::<ServiceExport>(key, &metadata.uid, &status)).await?;
        }
    }
    let fix = "check --cluster-name and --hub-namespace, or remove the finalizer with kubectl if the hub has lost it";
    ensure!(kept.is_empty(), "{}; {fix}", kept.join("; "));
    Ok(())
}
