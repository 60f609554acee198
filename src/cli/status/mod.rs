//! `postern status`

mod backends;
mod gateways;
mod held_pods;
mod installation;
mod report;

use anyhow::Context;
use clap::ValueEnum;
use kube::Client;

use self::{installation::Installation, report::StatusReport};
use super::{
    live::{self, Failure},
    modules::{Explanation, Module},
    options,
    output::{Output, counted},
    settings::Controller,
};
use crate::{
    api::{View, gateway::v2::Gateway},
    runtime::step::Mode,
};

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
    for module in Module::value_variants() {
        if let Some(mode) = controller.mode(&module.to_string()) {
            inspect_module(report, client, controller, (*module, mode)).await?;
        }
    }
    let certificates = installation.certificates(report).await;
    report.allowed(certificates)?;
    let backends = backends::inspect(&installation, report).await;
    report.allowed(backends)?;
    if let Some(published) = controller.published.as_ref().filter(|_| controller.mode("egress").is_some()) {
        installation.webhook(report).await?;
        installation::kube_ovn(client, &published.kube_ovn_namespace, report).await?;
    }
    Ok(())
}

async fn inspect_module(
    report: &mut StatusReport,
    client: &Client,
    controller: &Controller,
    (module, mode): (Module, Mode),
) -> anyhow::Result<()> {
    let mut fact = mode.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default();
    report.problems.extend(module.missing_kinds(client).await?);
    // In the lesser modes, how the objects fare is another controller's doing.
    if mode == Mode::Manage
        && module != Module::Egress
        && let Some(all) = report.allowed(module.survey(client, Some(controller), None).await)?
    {
        let (working, failing): (Vec<_>, Vec<_>) =
            all.iter().filter(|it| it.works.is_some()).partition(|it| it.works == Some(true));
        fact =
            format!("{fact}, {} of {} in order", working.len(), counted(working.len() + failing.len(), module.noun()));
        if module == Module::GatewayNode && working.is_empty() && failing.is_empty() {
            report.problem(
                "no node is a candidate to face other clusters",
                format!("see `postern explain --module {module} NODE`"),
            );
        }
        for Explanation { name, summary, .. } in failing {
            report.problem(
                format!("{} {name} {summary}", module.noun()),
                format!("see `postern explain --module {module} {name}`"),
            );
        }
    }
    report.fact(&format!("module {module}"), fact);
    Ok(())
}
