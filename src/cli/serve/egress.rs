//! The flags of the `egress` module.

use std::path::PathBuf;

use anyhow::ensure;
use clap::ArgAction;
use hyper::Uri;
use ipnet::IpNet;

use super::kube_ovn::KubeOvn;
use crate::{
    api::{
        Key,
        views::{AgentConfig, KubeOvnController},
    },
    cli::options::{label, network},
    egress::{
        self, FlowLogs, Tenancy,
        admit::{self, TenantLimits},
        hold_webhooks,
    },
    runtime::step::Mode,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Egress")]
pub struct Egress {
    /// How much the egress module does
    #[arg(long = "egress-mode", env = "POSTERN_EGRESS_MODE", value_enum, default_value_t = Mode::Manage)]
    mode: Mode,
    /// Whether a new pod that a gateway selects waits until its traffic is routed
    #[arg(long = "egress-hold-pods", env = "POSTERN_EGRESS_HOLD_PODS", default_value_t = true, action = ArgAction::Set)]
    hold_pods: bool,
    #[command(flatten)]
    pub network: Network,
    /// Addresses of nodes, the API server and the default VPC that custom VPCs may reach through a gateway
    #[arg(long, env = "POSTERN_OPEN_TO_CUSTOM_VPCS", value_delimiter = ',', value_parser = network, value_name = "CIDRS")]
    open_to_custom_vpcs: Vec<IpNet>,
    /// The image of gateway pods
    #[arg(long, env = "POSTERN_AGENT_IMAGE", value_name = "IMAGE")]
    agent_image: Option<String>,
    /// Pull secrets of gateway pods, in Postern's namespace
    #[arg(long, env = "POSTERN_AGENT_PULL_SECRETS", value_delimiter = ',', value_name = "NAMES")]
    agent_pull_secrets: Vec<String>,
    /// The priority class of gateway pods
    #[arg(long, env = "POSTERN_AGENT_PRIORITY_CLASS", value_name = "NAME")]
    agent_priority_class: Option<String>,
    /// More labels for gateway pods
    #[arg(long, env = "POSTERN_AGENT_LABELS", value_delimiter = ',', value_parser = label, value_name = "KEY=VALUE")]
    agent_labels: Vec<(String, String)>,
    /// If given, only gateways of these namespaces may reach beyond their own, whoever asks
    #[arg(long, env = "POSTERN_PRIVILEGED_NAMESPACES", value_delimiter = ',', value_name = "NAMES")]
    privileged_namespaces: Vec<String>,
    /// Whether the tenancy rules refuse kube-ovn's gateways too, and do not only warn
    #[arg(long, env = "POSTERN_ENFORCE_KUBE_OVN_TENANCY", default_value_t = false, action = ArgAction::Set)]
    enforce_kube_ovn_tenancy: bool,
    /// The users that kube-ovn acts as, whose updates of its own gateways are never refused
    #[arg(long, env = "POSTERN_KUBE_OVN_USERS", value_delimiter = ',', value_name = "USERS")]
    #[arg(default_value = "system:serviceaccount:kube-system:ovn")]
    kube_ovn_users: Vec<String>,
    /// The most replicas of a tenant's gateway [default: 3]
    #[arg(long, env = "POSTERN_TENANT_MAX_REPLICAS", value_name = "COUNT")]
    tenant_max_replicas: Option<u8>,
    /// The most that a tenant's gateway pod may request, or have as its limit [default: cpu=500m,memory=512Mi]
    #[arg(long, env = "POSTERN_TENANT_MAX_RESOURCES", value_delimiter = ',', value_parser = resource, value_name = "NAME=QUANTITY")]
    tenant_max_resources: Option<Vec<(String, String)>>,
    /// The keys of the taints that a tenant's gateway pod may tolerate
    #[arg(long, env = "POSTERN_TENANT_TAINTS", value_delimiter = ',', value_name = "KEYS")]
    tenant_taints: Vec<String>,
    /// The labels of the nodes that a tenant's gateway pod must keep to
    #[arg(long, env = "POSTERN_TENANT_NODE_LABELS", value_delimiter = ',', value_parser = label, value_name = "KEY=VALUE")]
    tenant_node_labels: Vec<(String, String)>,
    /// The shortest BFD interval of a tenant's gateway [default: 100]
    #[arg(long, env = "POSTERN_TENANT_MIN_BFD_INTERVAL", value_name = "MILLISECONDS")]
    tenant_min_bfd_interval: Option<u32>,
    /// Whether the leader writes each flow record to standard output
    #[arg(long, env = "POSTERN_FLOW_LOGS_STDOUT", default_value_t = true, action = ArgAction::Set)]
    flow_logs_stdout: bool,
    /// How many flow records are kept for `postern flows`
    #[arg(long, env = "POSTERN_FLOW_LOGS_RETAINED", default_value_t = 200_000, value_name = "COUNT")]
    flow_logs_retained: usize,
    /// The base URL of an OTLP/HTTP receiver of flow records
    #[arg(long, env = "POSTERN_FLOW_LOGS_OTLP_ENDPOINT", value_parser = otlp_logs, value_name = "URL")]
    flow_logs_otlp_endpoint: Option<Uri>,
    /// A folder that may have its ca.crt, and the value of the header authorization
    #[arg(long, env = "POSTERN_FLOW_LOGS_OTLP_SECRET_DIR", requires = "flow_logs_otlp_endpoint", value_name = "DIR")]
    flow_logs_otlp_secret_dir: Option<PathBuf>,
}

/// What kube-ovn's own flags say, unless these do.
#[derive(Clone, PartialEq, clap::Args)]
pub struct Network {
    /// Whether kube-ovn serves only attachments, though its Deployment does not say --non-primary-cni-mode
    #[arg(long, env = "POSTERN_NON_PRIMARY_CNI", default_value_t = false, action = ArgAction::Set)]
    non_primary_cni: bool,
    /// The name of kube-ovn's default VPC [default: kube-ovn's --cluster-router, or ovn-cluster]
    #[arg(long, env = "POSTERN_CLUSTER_ROUTER", value_name = "VPC")]
    cluster_router: Option<String>,
    /// Destinations that no gateway captures, besides the Service ranges and kube-ovn's --node-local-dns-ip
    #[arg(long, env = "POSTERN_CLUSTER_CIDRS", value_delimiter = ',', value_parser = network, value_name = "CIDRS")]
    cluster_cidrs: Vec<IpNet>,
}

impl Network {
    pub fn completed(&self, kube_ovn: &KubeOvnController) -> Self {
        let router = self.cluster_router.as_deref().or(kube_ovn.cluster_router());
        Self {
            non_primary_cni: self.non_primary_cni || kube_ovn.is_non_primary_cni(),
            cluster_router: Some(router.map_or_else(|| admit::Config::default().cluster_router, Into::into)),
            cluster_cidrs: [&self.cluster_cidrs[..], &kube_ovn.node_local_dns()].concat(),
        }
    }
}

fn otlp_logs(base: &str) -> Result<Uri, &'static str> {
    const PATH: &str = "/v1/logs";
    let uri = format!("{}{PATH}", base.trim().trim_end_matches('/').trim_end_matches(PATH)).parse::<Uri>().ok();
    let is_plain = |uri: &Uri| uri.query().is_none() && uri.authority().is_some_and(|it| !it.as_str().contains('@'));
    uri.filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && is_plain(uri))
        .ok_or("write it as http://HOST:4318 or https://HOST:4318, and put any password into the Secret")
}

fn resource(text: &str) -> Result<(String, String), &'static str> {
    let pair = label(text).ok().filter(|(_, quantity)| admit::syntax::quantity(quantity).is_some());
    pair.ok_or("write it as NAME=QUANTITY, such as memory=512Mi")
}

impl Egress {
    pub fn is_on(&self) -> bool {
        self.mode > Mode::Off
    }

    pub fn module(self, kube_ovn: &KubeOvn, release: Key) -> anyhow::Result<egress::Module> {
        let network = self.network.completed(&kube_ovn.controller().borrow());
        let reconciles = self.mode >= Mode::Observe;
        let image = self.agent_image.unwrap_or_default();
        ensure!(!reconciles || !image.is_empty(), "--agent-image is needed, unless --egress-mode is off or admit");
        let agent = AgentConfig {
            image,
            pull_secrets: self.agent_pull_secrets,
            priority_class: self.agent_priority_class,
            labels: self.agent_labels.into_iter().collect(),
        };
        let usual = TenantLimits::default();
        let tenants = TenantLimits {
            replicas: self.tenant_max_replicas.unwrap_or(usual.replicas),
            resources: self.tenant_max_resources.map_or(usual.resources, |all| all.into_iter().collect()),
            taints: self.tenant_taints,
            node_labels: self.tenant_node_labels.into_iter().collect(),
            bfd_interval: self.tenant_min_bfd_interval.unwrap_or(usual.bfd_interval),
        };
        Ok(egress::Module {
            mode: self.mode,
            config: egress::Config {
                admit: admit::Config {
                    cluster_router: network.cluster_router.unwrap_or_default(),
                    namespace: release.namespace.clone(),
                    key_secret: crate::runtime::key_secret::name(&release.name),
                    tenants,
                    checks_approvals: true,
                },
                cluster_cidrs: network.cluster_cidrs.into_iter().collect(),
                open_to_custom_vpcs: self.open_to_custom_vpcs.into_iter().collect(),
                agent,
                hold_webhooks: (self.hold_pods && self.mode == Mode::Manage)
                    .then(|| hold_webhooks::name(&release.name)),
                non_primary_cni: network.non_primary_cni,
            },
            release,
            flow_logs: FlowLogs {
                stdout: self.flow_logs_stdout,
                retained: self.flow_logs_retained,
                otlp: self.flow_logs_otlp_endpoint.map(|uri| (uri, self.flow_logs_otlp_secret_dir)),
            },
            tenancy: Tenancy {
                privileged_namespaces: self.privileged_namespaces,
                enforce_on_kube_ovn: self.enforce_kube_ovn_tenancy,
                kube_ovn_users: self.kube_ovn_users,
            },
            ovn: reconciles.then(|| kube_ovn.northbound()),
        })
    }
}
