//! `postern status`

mod backends;
mod cloud_routes;
mod gateways;
mod installation;

use std::{collections::BTreeMap, fmt};

use kube::Client;
use serde::Serialize;

use self::installation::{Installation, REINSTALL};
use super::{
    live::{self, Failure, Listed},
    options,
    output::{self, Output, Problem},
    settings::Controller,
};
use crate::api::{
    Kind, View,
    gateway::v2::Gateway,
    views::{AntreaGateway, Network, ServiceExport, Slice},
};

/// Each module: its name as in `--NAME-mode`, the kinds that it waits for, and how to get their CRDs.
const MODULES: &[(&str, &[Kind], &str)] = &[
    ("egress", &[Gateway::KIND], REINSTALL),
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

#[derive(Default, Serialize)]
struct Report {
    installation: BTreeMap<String, String>,
    gateways: Vec<gateways::Row>,
    problems: Vec<Problem>,
    /// What could not be looked at.
    notes: Vec<String>,
}

pub async fn run(args: Args) -> anyhow::Result<bool> {
    let client = args.kube.client().await?;
    let mut report = Report::default();
    match report.allowed(Controller::find(&client).await)? {
        Some(Some(controller)) => report.inspect(&client, &controller).await?,
        Some(None) => report.problem("Postern is not installed", "run `postern preflight`, and install the chart"),
        None => {}
    }
    let namespace = args.namespace.as_deref().filter(|_| !args.all_namespaces);
    let objects = match live::list(&client, Gateway::KIND, namespace, None).await {
        Err(Failure::Forbidden(_)) if namespace.is_none() && !args.all_namespaces => {
            report
                .notes
                .push(format!("you may not list every gateway, so these are of {}", client.default_namespace()));
            live::list(&client, Gateway::KIND, Some(client.default_namespace()), None).await?
        }
        objects => objects?,
    };
    for (row, problem) in objects.iter().map(gateways::read) {
        report.gateways.push(row);
        report.problems.extend(problem);
    }
    args.output.print(&report, || report.to_string())?;
    Ok(report.problems.is_empty())
}

impl Report {
    fn fact(&mut self, subject: &str, fact: String) {
        self.installation.insert(subject.into(), fact);
    }

    fn problem(&mut self, what: impl Into<String>, fix: impl Into<String>) {
        self.problems.push(Problem::new(what, fix));
    }

    /// Turns a missing right into a note, so that a tenant still sees the rest.
    fn allowed<T>(&mut self, result: Listed<T>) -> Listed<Option<T>> {
        if let Err(Failure::Forbidden(kind)) = &result {
            self.notes.push(format!("you may not list {kind}, so part of the installation was not checked"));
            return Ok(None);
        }
        result.map(Some)
    }

    async fn inspect(&mut self, client: &Client, controller: &Controller) -> anyhow::Result<()> {
        let installation = Installation { client, controller };
        installation.replicas(self);
        let mode = |module: &str| controller.flag(&format!("{module}-mode")).filter(|mode| *mode != "off");
        for (module, kinds, fix) in MODULES {
            let Some(mode) = mode(module) else { continue };
            self.fact(&format!("module {module}"), mode.into());
            for kind in *kinds {
                if !live::serves(client, *kind).await? {
                    self.problem(format!("the module {module} waits for the CRD {}", kind.resource()), *fix);
                }
            }
        }
        if let Some(mode) = mode("cloud-routes") {
            let nodes = cloud_routes::inspect(client, mode, self).await;
            self.allowed(nodes)?;
        }
        let certificates = installation.certificates(self).await;
        self.allowed(certificates)?;
        let backends = backends::inspect(&installation, self).await;
        self.allowed(backends)?;
        if mode("egress").is_some() {
            installation.webhook(self).await?;
            installation::kube_ovn(client, self).await?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut facts: Vec<_> = self.installation.iter().map(|(name, fact)| vec![name.clone(), fact.clone()]).collect();
        facts.sort_by_key(|fact| fact[0] != "controller");
        if !facts.is_empty() {
            writeln!(f, "{}", output::table(&facts))?;
        }
        if self.gateways.is_empty() {
            writeln!(f, "No gateways.\n")?;
        } else {
            writeln!(f, "{}", gateways::table(&self.gateways))?;
        }
        self.problems.iter().try_for_each(|problem| problem.fmt(f))?;
        if self.problems.is_empty() {
            writeln!(f, "No problems found.")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))
    }
}
