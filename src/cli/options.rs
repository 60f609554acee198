//! Flags that several commands share.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail};
use clap::ArgAction;
use ipnet::IpNet;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::output;
use crate::{
    api::views::KubeOvnController,
    input::{self, Document, Input},
    ovn,
    runtime::discovery::{Discovery, NotFound},
};
use ovsdb::{Endpoints, Pem, Tls};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Kube {
    /// The kubeconfig to use, in place of the usual one or a pod's service account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Kube {
    pub fn of_file(kubeconfig: PathBuf) -> Self {
        Self { kubeconfig: Some(kubeconfig), context: None }
    }

    pub async fn client(&self) -> anyhow::Result<Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match &self.kubeconfig {
            Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            None if self.context.is_some() => Config::from_kubeconfig(&options).await?,
            None => Config::infer().await.context("cannot find a cluster; set KUBECONFIG or pass --kubeconfig")?,
        };
        config.connect_timeout = Some(Duration::from_secs(5));
        Client::try_from(config).context("cannot make a client for the cluster")
    }
}

/// The manifests that a command reads.
#[derive(clap::Args)]
pub struct Files {
    /// YAML or JSON files, folders of them, or - for standard input
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
}

impl Files {
    pub fn read(&self) -> anyhow::Result<Vec<Document>> {
        let (documents, is_whole) = self.read_what_can_be();
        if is_whole { Ok(documents) } else { Err(output::AlreadyPrinted.into()) }
    }

    /// Shows why any file cannot be read, and tells whether all could.
    pub fn read_what_can_be(&self) -> (Vec<Document>, bool) {
        let Input { documents, refusals, skipped } = input::read(&self.paths);
        if !skipped.is_empty() {
            eprintln!("note: skipped what holds no Kubernetes object: {}", output::some_of(&skipped));
        }
        let colour = output::has_colour(&std::io::stderr());
        eprint!("{}", refusals.iter().map(|refusal| refusal.render(colour)).collect::<String>());
        (documents, refusals.is_empty())
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "OVN")]
pub struct Ovn {
    /// The northbound database: a comma list of tcp:[ADDRESS]:PORT, ssl:[ADDRESS]:PORT or unix:PATH
    #[arg(long = "ovn-northbound", env = "POSTERN_OVN_NORTHBOUND", value_name = "ENDPOINTS")]
    #[arg(value_parser = |text: &str| text.parse::<Endpoints>())]
    northbound: Option<Endpoints>,
    /// Where kube-ovn runs. What these flags leave out is read from its Deployment and its Secret there
    #[arg(long, env = "POSTERN_KUBE_OVN_NAMESPACE", default_value = KubeOvnController::USUAL_NAMESPACE, value_name = "NAME")]
    pub kube_ovn_namespace: String,
    /// The CA of the database's certificate, for ssl: endpoints
    #[arg(long = "ovn-ca-file", env = "POSTERN_OVN_CA_FILE", value_name = "FILE", requires_all = ["cert", "key"])]
    ca: Option<PathBuf>,
    /// The client certificate. All three files are read again at each connection
    #[arg(long = "ovn-cert-file", env = "POSTERN_OVN_CERT_FILE", value_name = "FILE", requires = "ca")]
    cert: Option<PathBuf>,
    /// The client certificate's key
    #[arg(long = "ovn-key-file", env = "POSTERN_OVN_KEY_FILE", value_name = "FILE", requires = "ca")]
    key: Option<PathBuf>,
    /// Whether the database's certificate must name its endpoint, which kube-ovn's does not. Its chain is always verified
    #[arg(long = "ovn-verify-name", env = "POSTERN_OVN_VERIFY_NAME", default_value_t = false, action = ArgAction::Set)]
    verify_name: bool,
}

impl Ovn {
    /// Connects and reads the database, if the user named one.
    pub async fn read(&self, kube: &Kube) -> anyhow::Result<Option<ovn::Ovn>> {
        if self.northbound.is_none() {
            return Ok(None);
        }
        let ovn = ovn::Ovn::connect(self.config(kube.client()).await?);
        reach(&ovn).await?;
        Ok(Some(ovn))
    }

    /// The same certificates, for OVN's own programs.
    pub fn tool_options(&self) -> Vec<String> {
        let files = [("ca-cert", &self.ca), ("certificate", &self.cert), ("private-key", &self.key)];
        files.into_iter().filter_map(|(name, file)| Some(format!("--{name}={}", file.as_ref()?.display()))).collect()
    }

    pub fn discovery(&self) -> Discovery {
        let Self { northbound, kube_ovn_namespace, ca, cert, key, verify_name } = self.clone();
        let [ca, cert, key] = [ca, cert, key].map(|file| file.map(Pem::File));
        let tls = ca.zip(cert).zip(key).map(|((ca, cert), key)| Tls { ca, cert, key, verify_name });
        Discovery { namespace: kube_ovn_namespace, endpoints: northbound, tls, verify_name }
    }

    /// Asks the cluster only for what the flags leave out, so that a command works while the API server is down.
    pub async fn config(&self, client: impl Future<Output = anyhow::Result<Client>>) -> anyhow::Result<ovn::Config> {
        let discovery = self.discovery();
        if let Some(given) = discovery.given() {
            return Ok(given);
        }
        let flags = if self.northbound.is_some() {
            "--ovn-ca-file, --ovn-cert-file and --ovn-key-file"
        } else {
            "--ovn-northbound"
        };
        let found = async {
            let client = client.await?;
            discovery.northbound(&client, &discovery.controller(&client).await).await.map_err(|missing| match missing {
                NotFound::Absent { what, .. } | NotFound::Unanswered(what) => anyhow::Error::msg(what),
            })
        };
        found.await.with_context(|| format!("OVN's settings cannot be read from kube-ovn, so pass {flags}"))
    }
}

/// Waits a while for the database to be read.
pub async fn reach<C: ovn::Cache>(ovn: &ovn::Ovn<C>) -> anyhow::Result<()> {
    let deadline = tokio::time::Instant::now() + Duration::from_secs(10);
    while let ovn::Link::Down { reason } = ovn.link() {
        if tokio::time::timeout_at(deadline, ovn.changed()).await.is_err() {
            bail!("cannot reach OVN's northbound database: {reason}");
        }
    }
    Ok(())
}

pub fn network(text: &str) -> Result<IpNet, &'static str> {
    let text = text.trim();
    text.parse().or_else(|_| text.parse::<std::net::IpAddr>().map(IpNet::from)).map_err(|_| "not a CIDR or an address")
}

pub fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}
