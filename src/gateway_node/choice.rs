//! Which nodes could face other clusters, and which one should.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::admit::tunnel_end;
use crate::api::{
    Cluster,
    views::{Candidacy, Node},
};

const OVERRIDE: &str = "the annotation multicluster.antrea.io/gateway-ip";

/// Which of its addresses a node shows to other clusters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precedence {
    #[default]
    Internal,
    External,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub namespace: String,
    pub precedence: Precedence,
    pub service_cidr: Option<Ipv4Net>,
    /// Unless it is empty, Postern annotates one of the nodes with these labels, and Antrea makes the Gateway.
    pub node_selector: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Addresses {
    pub gateway: IpAddr,
    pub internal: IpAddr,
}

/// Why a node cannot be chosen.
#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("it lacks the label {0}={1} of modules.gatewayNode.nodeSelector")]
    NotSelected(String, String),
    #[error("it lacks the annotation {}, or that says false", Candidacy::ANNOTATION)]
    NotAnnotated,
    #[error("{0}")]
    Address(String),
    #[error("it is not Ready")]
    NotReady,
}

impl Config {
    pub fn annotates(&self) -> bool {
        !self.node_selector.is_empty()
    }

    pub fn judge(&self, node: &Node) -> Result<Addresses, Unfit> {
        if let Some((key, value)) = self.node_selector.iter().find(|(key, value)| node.labels.get(key) != Some(value)) {
            return Err(Unfit::NotSelected(key.clone(), value.clone()));
        }
        if !self.annotates() && !node.candidacy.is_wanted() {
            return Err(Unfit::NotAnnotated);
        }
        let addresses = self.addresses(node).map_err(Unfit::Address)?;
        if node.ready { Ok(addresses) } else { Err(Unfit::NotReady) }
    }

    /// By name.
    pub fn eligible<'a>(&self, cluster: &'a Cluster) -> BTreeMap<&'a str, Addresses> {
        cluster.nodes.iter().filter_map(|(key, node)| Some((&*key.name, self.judge(node).ok()?))).collect()
    }

    /// A node that has the Gateway keeps it. Next comes the last `holder`, and then one that has the annotation.
    pub fn chosen<'a>(&self, cluster: &'a Cluster, holder: Option<&str>) -> Option<(&'a str, Addresses)> {
        let eligible = self.eligible(cluster);
        let present = cluster.antrea_gateways.in_namespace(&self.namespace).map(|(key, _)| &*key.name);
        let annotated = cluster.nodes.iter().filter(|(_, node)| node.candidacy.is_wanted()).map(|(key, _)| &*key.name);
        // While Antrea moves its Gateway, that still names the node that has just lost the annotation.
        let moving_to = holder.filter(|_| self.annotates());
        let mut names = moving_to.into_iter().chain(present).chain(holder).chain(annotated);
        let kept = names.find_map(|name| eligible.get_key_value(name));
        kept.or(eligible.first_key_value()).map(|(name, addresses)| (*name, *addresses))
    }

    fn addresses(&self, node: &Node) -> Result<Addresses, String> {
        // Antrea's controller takes the last of a type, even one that its tunnels cannot use.
        let pick = |all: &[IpAddr], kind| {
            let address = all.iter().rfind(|address| address.is_ipv4() || self.annotates()).or(all.last());
            let address = address.ok_or_else(|| format!("the node has no {kind}"))?;
            tunnel_end(&address.to_string()).map_err(|reason| format!("its last {kind}: {reason}"))
        };
        let internal = pick(&node.internal_ips, "InternalIP")?;
        let gateway = match (&node.candidacy.gateway_ip, self.precedence) {
            (Some(text), _) => tunnel_end(text).map_err(|reason| format!("{OVERRIDE}: {reason}"))?,
            (None, Precedence::Internal) => internal,
            (None, Precedence::External) => pick(&node.external_ips, "ExternalIP")
                .map_err(|reason| format!("{reason}; set {OVERRIDE}, or use the precedence internal"))?,
        };
        Ok(Addresses { gateway, internal })
    }
}
