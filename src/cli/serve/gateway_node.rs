//! The flags of the `gateway_node` module.

use ipnet::Ipv4Net;

use crate::{
    api::Key,
    cli::options::label,
    gateway_node::{
        Module,
        choice::{Config, Precedence},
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
    /// The cluster's IPv4 Service range [default: that of the ServiceCIDR named kubernetes]
    #[arg(id = "gateway-node-service-cidr", long, env = "POSTERN_GATEWAY_NODE_SERVICE_CIDR", value_name = "CIDR")]
    service_cidr: Option<Ipv4Net>,
    /// Put Antrea's annotation on one Ready node with these labels, and leave the Gateway to Antrea's controller
    #[arg(
        id = "gateway-node-node-selector",
        long,
        env = "POSTERN_GATEWAY_NODE_NODE_SELECTOR",
        value_name = "KEY=VALUE"
    )]
    #[arg(value_delimiter = ',', value_parser = label)]
    node_selector: Vec<(String, String)>,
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
        let Self { mode, namespace, precedence, service_cidr, node_selector, writers } = self;
        let node_selector = node_selector.into_iter().collect();
        Module { mode, config: Config { namespace, precedence, service_cidr, node_selector }, account, writers }
    }
}
