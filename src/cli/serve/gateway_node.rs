//! The flags of the `gateway_node` module.

use ipnet::IpNet;

use crate::{
    api::Key,
    gateway_node::{
        Module,
        plan::{Config, Precedence},
    },
    runtime::step::Mode,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Gateway node")]
pub struct GatewayNode {
    /// How much the module does that keeps Antrea's multi-cluster Gateway
    #[arg(id = "gateway-node-mode", long, env = "POSTERN_GATEWAY_NODE_MODE", value_name = "MODE")]
    #[arg(value_enum, default_value_t = Mode::Off)]
    mode: Mode,
    /// The namespace in which Antrea's agents look for Gateways
    #[arg(id = "gateway-node-namespace", long, env = "POSTERN_GATEWAY_NODE_NAMESPACE", value_name = "NAME")]
    #[arg(default_value = "kube-system")]
    namespace: String,
    /// Which of its addresses a node shows to other clusters
    #[arg(id = "gateway-node-precedence", long, env = "POSTERN_GATEWAY_NODE_PRECEDENCE", value_name = "TYPE")]
    #[arg(value_enum, default_value_t = Precedence::Internal)]
    precedence: Precedence,
    /// The cluster's Service range [default: that of the ServiceCIDR named kubernetes]
    #[arg(id = "gateway-node-service-cidr", long, env = "POSTERN_GATEWAY_NODE_SERVICE_CIDR", value_name = "CIDR")]
    service_cidr: Option<IpNet>,
    /// The service accounts that may write Gateways, besides Postern's own
    #[arg(id = "gateway-node-writers", long, env = "POSTERN_GATEWAY_NODE_WRITERS", value_name = "NAMESPACE/NAME")]
    #[arg(value_delimiter = ',', value_parser = account)]
    writers: Vec<Key>,
}

fn account(text: &str) -> Result<Key, &'static str> {
    text.split_once('/').map(|(namespace, name)| Key::new(namespace, name)).ok_or("write it as NAMESPACE/NAME")
}

impl GatewayNode {
    pub fn module(self, account: Key) -> Module {
        let Self { mode, namespace, precedence, service_cidr, writers } = self;
        Module { mode, config: Config { namespace, precedence, service_cidr }, account, writers }
    }
}
