//! The controller's settings, for commands that must reach its conclusions: from flags, or from its own Deployment.

use ipnet::IpNet;
use kube::Client;
use serde_json::Value;

use super::{
    live::{self, Listed},
    options,
};
use crate::{
    api::{View, views::Deployment},
    egress::{
        admit,
        plan::{self, Agent},
    },
};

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

/// The Deployment that runs `postern serve`.
pub struct Controller(pub Value);

impl Controller {
    pub const LABEL: &str = "app.kubernetes.io/name=postern";

    pub async fn find(client: &Client) -> Listed<Option<Self>> {
        let all = live::list(client, Deployment::KIND, None, Some(Self::LABEL)).await?;
        Ok(all.into_iter().map(Self).find(|controller| controller.arguments().next() == Some("serve")))
    }

    fn arguments(&self) -> impl Iterator<Item = &str> {
        let arguments = self.0["spec"]["template"]["spec"]["containers"][0]["args"].as_array();
        arguments.into_iter().flatten().filter_map(Value::as_str)
    }

    /// The value of a flag, which the chart writes as `--name=value`.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.arguments().find_map(|argument| argument.strip_prefix("--")?.strip_prefix(name)?.strip_prefix('='))
    }
}

impl Settings {
    /// The agent's image is empty if nothing names it.
    pub fn resolve(&self, controller: Option<&Controller>) -> plan::Config {
        let flag = |name| controller.and_then(|controller| controller.flag(name));
        let list = |name| flag(name).into_iter().flat_map(|list| list.split(','));
        let router = self.cluster_router.as_deref().or(flag("cluster-router"));
        let installed = list("cluster-cidrs").filter_map(|cidr| options::network(cidr).ok());
        let labels = list("agent-labels").filter_map(|label| label.split_once('='));
        plan::Config {
            admit: router.map(|router| admit::Config { cluster_router: router.into() }).unwrap_or_default(),
            cluster_cidrs: if self.cluster_cidrs.is_empty() {
                installed.collect()
            } else {
                self.cluster_cidrs.iter().copied().collect()
            },
            open_to_custom_vpcs: list("open-to-custom-vpcs").filter_map(|cidr| options::network(cidr).ok()).collect(),
            agent: Agent {
                image: self.agent_image.as_deref().or(flag("agent-image")).unwrap_or_default().into(),
                pull_secrets: list("agent-pull-secrets").map(Into::into).collect(),
                priority_class: flag("agent-priority-class").map(Into::into),
                labels: labels.map(|(key, value)| (key.into(), value.into())).collect(),
            },
        }
    }
}
