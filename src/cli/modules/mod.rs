//! `preflight`, `status`, `explain` and `cleanup` for the modules other than `egress`, with a file for each module.

mod cloud_routes;
mod common;
mod exports;
mod gateway_node;
mod networks;

use std::fmt;

use anyhow::{Context, bail, ensure};
use clap::ValueEnum;
use kube::Client;

pub use self::common::Explanation;
use self::common::Remover;
use super::{
    live::{self, Listed},
    options,
    output::{self, Problem},
    preflight::report::PreflightReport,
    settings::Controller,
};
use crate::{
    api::{
        Key, Kind, View,
        egress_pool::EgressPool,
        gateway::v2::Gateway,
        views::{AntreaGateway, Network, ServiceExport, Slice},
    },
    runtime::step::Mode,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Module {
    Egress,
    #[value(alias = "cloudRoutes", alias = "cloud_routes")]
    CloudRoutes,
    Networks,
    #[value(alias = "gatewayNode", alias = "gateway_node")]
    GatewayNode,
    Exports,
}

/// As in `--NAME-mode`.
impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().iter().try_for_each(|value| f.write_str(value.get_name()))
    }
}

/// The flags that name a module, and what lies outside the cluster for it.
#[derive(clap::Args)]
#[command(next_help_heading = "Other modules")]
pub struct ModuleArgs {
    /// The module to act for
    #[arg(long, value_enum, default_value_t = Module::Egress)]
    pub module: Module,
    #[command(flatten)]
    cloud: cloud_routes::CloudArgs,
}

pub use self::exports::HubArgs;

impl Module {
    /// The kinds that it waits for, and how to get their CRDs.
    fn kinds(self) -> (&'static [Kind], &'static str) {
        match self {
            Self::Egress => (&[Gateway::KIND, EgressPool::KIND], "install or upgrade the chart with Helm"),
            Self::CloudRoutes => (&[], ""),
            Self::Networks => (&[Network::KIND], "run `helm upgrade` with modules.networks.installCRD=true"),
            Self::GatewayNode => (&[AntreaGateway::KIND], "install Antrea's multi-cluster CRDs"),
            Self::Exports => (&[ServiceExport::KIND, Slice::KIND], "install KubeSlice's worker CRDs"),
        }
    }

    pub async fn missing_kinds(self, client: &Client) -> anyhow::Result<Vec<Problem>> {
        let ((kinds, fix), mut problems) = (self.kinds(), Vec::new());
        for kind in kinds {
            if !live::serves(client, *kind).await? {
                problems.push(Problem::new(format!("the module {self} waits for the CRD {}", kind.resource()), fix));
            }
        }
        Ok(problems)
    }

    /// How each object of the module fares, in one namespace or in all. `egress` has a report of its own.
    pub async fn survey(
        self,
        client: &Client,
        controller: Option<&Controller>,
        namespace: Option<&str>,
    ) -> Listed<Vec<Explanation>> {
        match self {
            Self::Egress => Ok(Vec::new()),
            Self::CloudRoutes => cloud_routes::survey(client, controller).await,
            Self::Networks => networks::survey(client, controller, namespace).await,
            Self::GatewayNode => gateway_node::survey(client, controller).await,
            Self::Exports => exports::survey(client, namespace).await,
        }
    }

    /// What its objects are called.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Egress => "gateway",
            Self::CloudRoutes | Self::GatewayNode => "node",
            Self::Networks => "Network",
            Self::Exports => "ServiceExport",
        }
    }

    pub fn is_namespaced(self) -> bool {
        !matches!(self, Self::CloudRoutes | Self::GatewayNode)
    }

    /// The oldest release that has it on.
    async fn controller(self, client: &Client) -> Option<Controller> {
        Controller::all(client).await.ok()?.into_iter().find(|it| it.mode(&self.to_string()).is_some())
    }

    async fn ensure_unmanaged(self, client: &Client) -> anyhow::Result<()> {
        let all = Controller::all(client).await.context("cannot tell whether a controller manages the module")?;
        for controller @ Controller { key, published, .. } in all.iter().filter(|it| it.has_ready_replica()) {
            ensure!(published.is_some(), "{key} may manage the module {self}: its ConfigMap cannot be read");
            ensure!(
                controller.mode(&self.to_string()) != Some(Mode::Manage),
                "{key} manages the module {self}, and would put everything back; first set its mode to observe, or \
                 uninstall it"
            );
        }
        Ok(())
    }
}

impl ModuleArgs {
    pub async fn preflight(&self, client: &Client, report: &mut PreflightReport) -> anyhow::Result<()> {
        if self.module != Module::Networks {
            report.problems.extend(self.module.missing_kinds(client).await?);
        }
        match self.module {
            Module::Egress => Ok(()),
            Module::CloudRoutes => cloud_routes::preflight(client, &self.cloud, report).await,
            Module::Networks => networks::preflight(client, report).await,
            Module::GatewayNode => gateway_node::preflight(client, report).await,
            Module::Exports => exports::preflight(client, report).await,
        }
    }

    pub async fn explain(&self, client: &Client, key: &Key) -> anyhow::Result<Explanation> {
        let (module, controller) = (self.module, self.module.controller(client).await);
        let namespace = Some(&*key.namespace).filter(|it| !it.is_empty());
        let all = module.survey(client, controller.as_ref(), namespace).await?;
        let Some(mut explanation) = all.into_iter().find(|it| it.name == key.to_string()) else {
            bail!("there is no {} {key}", module.noun());
        };
        if module == Module::CloudRoutes {
            cloud_routes::add_cloud(client, &self.cloud, &mut explanation).await?;
        }
        Ok(explanation)
    }

    /// Removes what the module wrote for one object, or for all.
    pub async fn cleanup(
        &self,
        client: &Client,
        only: Option<&Key>,
        dry_run: bool,
        (ovn, hub): (options::Ovn, &HubArgs),
    ) -> anyhow::Result<()> {
        let (module, controller) = (self.module, self.module.controller(client).await);
        ensure!(only.is_none() || module.is_namespaced(), "the module {module} is cleaned up as a whole; pass --all");
        if !dry_run {
            module.ensure_unmanaged(client).await?;
        }
        let mut remover = Remover::new(dry_run);
        match module {
            Module::Egress => {}
            Module::CloudRoutes => cloud_routes::cleanup(client, &self.cloud, &mut remover).await?,
            Module::Networks => networks::cleanup(client, ovn, only, &mut remover).await?,
            Module::GatewayNode => gateway_node::cleanup(client, &mut remover).await?,
            Module::Exports => exports::cleanup(client, controller.as_ref(), hub, only, &mut remover).await?,
        }
        if remover.count == 0 { output::print("nothing to remove\n") } else { Ok(()) }
    }
}
