//! The flags of `postern serve` that belong to no module.

use std::{path::PathBuf, time::Duration};

use clap::{ArgAction, ValueEnum};
use kube::Client;
use tracing_subscriber::EnvFilter;
use webhook_certs::{Certificates, SelfManaged, Targets};

use super::kube_ovn::KubeOvn;
use crate::{
    api::{Key, View, gateway::v2::Gateway, views::KubeOvnController},
    cli::options,
    egress::hold_webhooks,
    runtime::{Module, discovery::Discovery},
    webhook::Token,
};

/// Run the webhooks and the controller
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub process: Process,
    #[command(flatten)]
    pub tls: Tls,
    #[command(flatten)]
    pub modules: Modules,
    #[command(flatten)]
    pub kube: options::Kube,
}

/// The chart turns its value `modules.someModule.someKey` into the flag `--some-module-some-key`.
#[derive(clap::Args)]
pub struct Modules {
    #[command(flatten)]
    egress: super::egress::Egress,
    #[command(flatten)]
    cloud_routes: super::cloud_routes::CloudRoutes,
    #[command(flatten)]
    networks: super::networks::Networks,
    #[command(flatten)]
    ovn: options::Ovn,
    #[command(flatten)]
    gateway_node: super::gateway_node::GatewayNode,
    #[command(flatten)]
    exports: super::exports::Exports,
}

impl Modules {
    pub fn discovery(&self) -> Discovery {
        self.ovn.discovery()
    }

    pub fn need_kube_ovn(&self) -> bool {
        self.egress.is_on() || self.networks.needs_kube_ovn()
    }

    /// Whether these modules, started beside `first`, would be the same beside another.
    pub fn fit(&self, first: &KubeOvnController) -> impl Fn(&KubeOvnController) -> bool + use<> {
        let (flags, is_on) = (self.egress.network.clone(), self.egress.is_on());
        let started = flags.completed(first);
        move |now| !is_on || flags.completed(now) == started
    }

    pub fn checked(self, process: &Process, kube_ovn: &KubeOvn) -> anyhow::Result<Vec<Box<dyn Module>>> {
        let release = process.release();
        Ok(vec![
            Box::new(self.egress.module(kube_ovn, release.clone())?),
            Box::new(self.cloud_routes.module(release.clone())?),
            Box::new(self.networks.module(kube_ovn)?),
            Box::new(self.gateway_node.module(release)),
            Box::new(self.exports.module()?),
        ])
    }
}

#[derive(clap::Args)]
pub struct Process {
    /// The namespace of the Service, the Lease and the CA's Secret
    #[arg(long, env = "POSTERN_NAMESPACE", default_value = "postern-system")]
    pub namespace: String,
    /// The name of the Service, the service account, the Lease and the webhook configurations
    #[arg(long, env = "POSTERN_NAME", default_value = "postern")]
    pub name: String,
    /// This replica's name in the Lease and in events [default: a random one]
    #[arg(long, env = "POSTERN_POD_NAME")]
    pub pod_name: Option<String>,
    /// The address that both ports listen on [default: all]
    #[arg(long, env = "POSTERN_BIND_ADDRESS", value_name = "ADDRESS")]
    pub bind_address: Option<std::net::IpAddr>,
    /// The HTTPS port of the webhooks
    #[arg(long, env = "POSTERN_WEBHOOK_PORT", default_value_t = 9443, value_name = "PORT")]
    pub webhook_port: u16,
    /// The HTTP port of /healthz, /readyz, /status and /metrics
    #[arg(long, env = "POSTERN_METRICS_PORT", default_value_t = 9444, value_name = "PORT")]
    pub metrics_port: u16,
    #[arg(long, env = "POSTERN_LOG_FORMAT", value_enum, default_value_t = LogFormat::Json, help = "How logs are written")]
    log_format: LogFormat,
    /// A level, such as debug, or a filter, such as info,postern=debug
    #[arg(long, env = "POSTERN_LOG_LEVEL", default_value = "info", value_name = "FILTER")]
    log_level: String,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Json,
    Text,
}

impl Process {
    pub fn release(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub fn start_logging(&self) -> anyhow::Result<()> {
        let filter = EnvFilter::try_new(&self.log_level).map_err(|error| anyhow::anyhow!("--log-level: {error}"))?;
        let logs = tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(std::io::stderr);
        match self.log_format {
            LogFormat::Json => logs.json().flatten_event(true).init(),
            LogFormat::Text => logs.init(),
        }
        Ok(())
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Certificates")]
pub struct Tls {
    /// Serve tls.crt and tls.key from this folder, and keep no CA
    #[arg(long = "tls-dir", env = "POSTERN_TLS_DIR", value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Whether to keep the CA in the webhook configurations and the CRD, and the token in the webhooks' paths
    #[arg(long, env = "POSTERN_INJECT_CA_BUNDLE", default_value_t = true, action = ArgAction::Set)]
    inject_ca_bundle: bool,
    /// The life of a CA that Postern makes
    #[arg(long, env = "POSTERN_CA_LIFETIME_SECONDS", default_value_t = 3650 * 86_400, value_name = "SECONDS")]
    ca_lifetime_seconds: u64,
    /// The life of a serving certificate that Postern makes
    #[arg(long, env = "POSTERN_LEAF_LIFETIME_SECONDS", default_value_t = 30 * 86_400, value_name = "SECONDS")]
    leaf_lifetime_seconds: u64,
}

impl Tls {
    /// Whether the webhooks' paths get the token, which only Postern can write there.
    pub fn writes_webhooks(&self) -> bool {
        self.inject_ca_bundle
    }

    pub fn certificates(self, client: Client, Process { namespace, name, .. }: &Process, token: Token) -> Certificates {
        let ours = || Targets {
            validating: vec![name.clone()],
            mutating: vec![name.clone(), hold_webhooks::name(name)],
            crds: vec![Gateway::KIND.resource()],
            service: Some((namespace.clone(), name.clone())),
            token: Some(token),
        };
        let targets = if self.inject_ca_bundle { ours() } else { Targets::default() };
        if let Some(dir) = self.dir {
            return Certificates::from_files(dir, client, targets);
        }
        let settings = SelfManaged {
            namespace: namespace.clone(),
            secret: format!("{name}-ca"),
            dns_names: vec![format!("{name}.{namespace}.svc")],
            targets,
            ca_lifetime: Duration::from_secs(self.ca_lifetime_seconds),
            leaf_lifetime: Duration::from_secs(self.leaf_lifetime_seconds),
        };
        Certificates::self_managed(client, settings)
    }
}
