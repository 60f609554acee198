//! The controller's settings, for commands that must reach its conclusions: from flags, or as it published them.

use ipnet::IpNet;
use kube::Client;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    live::{self, Listed},
    options,
};
use crate::{
    api::{Key, Kind, View, views::Deployment},
    egress::Config,
    input,
    runtime::{
        published::{self, Published},
        step::Mode,
    },
};

const CONFIG_MAP: Kind = Kind { group: "", version: "v1", name: "ConfigMap", plural: "configmaps" };

#[derive(clap::Args)]
#[command(next_help_heading = "Settings (by default those of the installed controller, if a cluster is read)")]
pub struct Settings {
    /// The name of kube-ovn's default VPC [default: ovn-cluster]
    #[arg(long, value_name = "VPC")]
    cluster_router: Option<String>,
    /// Destinations that no gateway captures, besides the cluster's Service ranges
    #[arg(long, value_delimiter = ',', value_parser = options::network, value_name = "CIDRS")]
    cluster_cidrs: Vec<IpNet>,
    /// The image of gateway pods
    #[arg(long, value_name = "IMAGE")]
    agent_image: Option<String>,
}

/// An installation of the chart.
pub struct Controller {
    pub key: Key,
    /// The Deployment that runs `postern serve`.
    pub deployment: Value,
    /// `None` until a replica has started, or if the user may not read it.
    pub published: Option<Published>,
}

impl Controller {
    pub const LABEL: &str = "app.kubernetes.io/name=postern";

    /// The oldest, which is the one that manages.
    pub async fn find(client: &Client) -> Listed<Option<Self>> {
        Ok(Self::all(client).await?.into_iter().next())
    }

    /// Oldest first.
    pub async fn all(client: &Client) -> Listed<Vec<Self>> {
        let mut deployments = live::list(client, Deployment::KIND, None, Some(Self::LABEL)).await?;
        deployments.retain(|it| it["spec"]["template"]["spec"]["containers"][0]["args"][0] == "serve");
        deployments.sort_by(|a, b| {
            a["metadata"]["creationTimestamp"].as_str().cmp(&b["metadata"]["creationTimestamp"].as_str())
        });
        let mut all = Vec::new();
        for deployment in deployments {
            let key = input::key(&deployment);
            let maps =
                live::list(client, CONFIG_MAP, Some(&key.namespace), Some(Self::LABEL)).await.unwrap_or_default();
            let text = maps
                .iter()
                .find(|map| input::key(map).name == published::name(&key.name))
                .and_then(|map| map["data"][published::KEY].as_str());
            all.push(Self { published: text.and_then(|text| serde_json::from_str(text).ok()), key, deployment });
        }
        Ok(all)
    }

    /// Why none of `all` runs the gateways, if that is certain.
    pub fn absence(all: &[Self]) -> Option<&'static str> {
        let mut managers =
            all.iter().filter(|it| it.published.is_none() || it.mode("egress") == Some(Mode::Manage)).peekable();
        if managers.peek().is_none() {
            return Some(if all.is_empty() {
                "Postern is not installed"
            } else {
                "the egress module is not in mode manage"
            });
        }
        (!managers.any(Self::has_ready_replica)).then_some("no replica of Postern is ready")
    }

    pub fn has_ready_replica(&self) -> bool {
        self.deployment["status"]["readyReplicas"].as_u64() > Some(0)
    }

    /// `None` for a module that is off.
    pub fn mode(&self, module: &str) -> Option<Mode> {
        Some(self.published.as_ref()?.modules.get(module)?.mode)
    }

    pub fn settings<T: DeserializeOwned>(&self, module: &str) -> Option<T> {
        T::deserialize(&self.published.as_ref()?.modules.get(module)?.settings).ok()
    }
}

impl Settings {
    /// The agent's image is empty if nothing names it.
    pub fn resolve(&self, controller: Option<&Controller>) -> Config {
        let mut config: Config = controller.and_then(|controller| controller.settings("egress")).unwrap_or_default();
        if controller.is_some_and(|controller| controller.published.is_none()) {
            eprintln!("note: the controller's settings cannot be read from its ConfigMap, so the defaults are assumed");
        }
        config.admit.cluster_router = self.cluster_router.clone().unwrap_or(config.admit.cluster_router);
        config.agent.image = self.agent_image.clone().unwrap_or(config.agent.image);
        if !self.cluster_cidrs.is_empty() {
            config.cluster_cidrs = self.cluster_cidrs.clone().into();
        }
        config
    }
}
