//! `postern status`

mod backends;
mod cloud_routes;
mod gateways;
mod held_pods;
mod installation;
mod report;

use anyhow::Context;
use clap::ValueEnum;
use kube::Client;

use self::{
    installation::{Installation, REINSTALL},
    report::StatusReport,
};
use super::{
    live::{self, Failure},
    options,
    output::Output,
    settings::Controller,
};
use crate::api::{
    Kind, View,
    egress_pool::EgressPool,
    gateway::v2::Gateway,
    views::{AntreaGateway, Network, ServiceExport, Slice},
};

/// Each module: its name as in `--NAME-mode`, the kinds that it waits for, and how to get their CRDs.
const MODULES: &[(&str, &[Kind], &str)] = &[
    ("egress", &[Gateway::KIND, EgressPool::KIND], REINSTALL),
    ("networks", &[Network::KIND], "run `helm upgrade` with modules.networks.installCRD=true"),
    ("gateway-node", &[AntreaGateway::KIND], "install Antrea's multi-cluster CRDs"),
    ("exports", &[ServiceExport::KIND, Slice::KIND], "install KubeSlice's worker CRDs"),
];

/// Show gateways and their replicas, and whatever is wrong with the installation
///
/// Exits with 0 if nothing is wrong, 1 if something is, and 2 if the cluster cannot be read.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern status
  postern status -n shop -o json")]
pub struct Args {
    /// Show only the gateways of this namespace
    #[arg(long, short)]
    namespace: Option<String>,
    /// Show those of every namespace, as is the default
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    kube: options::Kube,
}

pub async fn run(args: Args) -> anyhow::Result<bool> {
    let client = args.kube.client().await?;
    let mut report = StatusReport::default();
    let controllers = report.allowed(Controller::all(&client).await)?;
    match controllers.as_deref() {
        Some([oldest, others @ ..]) => {
            inspect(&mut report, &client, oldest).await?;
            for controller in others {
                let backends = backends::inspect(&Installation { client: &client, controller }, &mut report).await;
                report.allowed(backends)?;
            }
        }
        Some([]) => report.problem("Postern is not installed", "run `postern preflight`, and install the chart"),
        None => {}
    }
    let mut namespace = args.namespace.as_deref().filter(|_| !args.all_namespaces);
    let objects = match live::list(&client, Gateway::KIND, namespace, None).await {
        Err(Failure::Forbidden(_)) if namespace.is_none() && !args.all_namespaces => {
            report
                .notes
                .push(format!("you may not list every gateway, so these are of {}", client.default_namespace()));
            namespace = Some(client.default_namespace());
            let own = live::list(&client, Gateway::KIND, namespace, None).await;
            own.with_context(|| format!("name your namespace with -n, if it is not {}", client.default_namespace()))?
        }
        objects => objects?,
    };
    if let Some(cause) = controllers.as_deref().and_then(Controller::absence).filter(|_| !objects.is_empty()) {
        let what =
            format!("no controller runs the gateways, as {cause}: their status is stale, and no new pod is routed");
        report.problem(what, "bring back a controller in mode manage, or delete the gateways");
    }
    for (row, problems) in objects.iter().map(gateways::read) {
        report.gateways.push(row);
        report.problems.extend(problems);
    }
    let held = report.allowed(held_pods::problem(&client, namespace).await)?;
    report.problems.extend(held.flatten());
    args.output.print(&report, || report.to_string())?;
    Ok(report.problems.is_empty())
}

async fn inspect(report: &mut StatusReport, client: &Client, controller: &Controller) -> anyhow::Result<()> {
    let installation = Installation { client, controller };
    installation.replicas(report);
    if controller.published.is_none() {
        report.notes.push("the controller has not published its settings, so its modules were not checked".into());
    }
    let mode = |module: &str| controller.mode(module).and_then(|mode| mode.to_possible_value());
    for (module, kinds, fix) in MODULES {
        let Some(mode) = mode(module) else { continue };
        report.fact(&format!("module {module}"), mode.get_name().into());
        for kind in *kinds {
            if !live::serves(client, *kind).await? {
                report.problem(format!("the module {module} waits for the CRD {}", kind.resource()), *fix);
            }
        }
    }
    if let Some(mode) = mode("cloud-routes") {
        let nodes = cloud_routes::inspect(client, mode.get_name(), report).await;
        report.allowed(nodes)?;
    }
    let certificates = installation.certificates(report).await;
    report.allowed(certificates)?;
    let backends = backends::inspect(&installation, report).await;
    report.allowed(backends)?;
    if mode("egress").is_some() {
        installation.webhook(report).await?;
        installation::kube_ovn(client, report).await?;
    }
    Ok(())
}
