//! The installation's settings for all gateways.

use serde::{Deserialize, Serialize};

use crate::{
    api::{net::NetSet, views::AgentConfig},
    egress::admit,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Config {
    pub admit: admit::Config,
    /// Destinations that are never captured, besides the cluster's ServiceCIDR objects.
    pub cluster_cidrs: NetSet,
    /// Addresses of nodes, the API server and the default VPC that gateways of custom VPCs may carry traffic to.
    pub open_to_custom_vpcs: NetSet,
    pub agent: AgentConfig,
    /// The name of the `MutatingWebhookConfiguration` that holds new pods, unless holding is off.
    pub hold_webhooks: Option<String>,
    /// Whether kube-ovn serves only attachments, so that a pod without one gets no port.
    pub non_primary_cni: bool,
}
