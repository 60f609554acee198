//! The installation's settings for all gateways.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{api::net::NetSet, egress::admit};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub admit: admit::Config,
    /// Destinations that are never captured, besides the cluster's ServiceCIDR objects.
    pub cluster_cidrs: NetSet,
    /// Addresses of nodes, the API server and the default VPC that gateways of custom VPCs may carry traffic to.
    pub open_to_custom_vpcs: NetSet,
    pub agent: AgentConfig,
}

/// What all gateway pods have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentConfig {
    pub image: String,
    pub pull_secrets: Vec<String>,
    pub priority_class: Option<String>,
    pub labels: BTreeMap<String, String>,
}
