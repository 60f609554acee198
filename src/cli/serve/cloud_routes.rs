//! The flags of the `cloud_routes` module.

use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use ipnet::IpNet;

use crate::{
    api::Key,
    cloud_routes::{Module, Source},
    runtime::step::Mode,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Cloud routes")]
pub struct CloudRoutes {
    /// How much the module does. It has no webhooks, so admit does nothing
    #[arg(id = "cloud-routes-mode", long, env = "POSTERN_CLOUD_ROUTES_MODE", value_enum, value_name = "MODE")]
    #[arg(default_value_t = Mode::Off)]
    mode: Mode,
    /// The folder of the cloud's settings, which are read again before each comparison
    #[arg(id = "cloud-routes-secret-dir", long, env = "POSTERN_CLOUD_ROUTES_SECRET_DIR", value_name = "DIR")]
    #[arg(default_value = "/etc/postern/cloud-routes")]
    secret_dir: PathBuf,
    /// Their file in that folder: a cloud.conf, or a clouds.yaml if the name ends in .yaml or .yml
    #[arg(id = "cloud-routes-secret-key", long, env = "POSTERN_CLOUD_ROUTES_SECRET_KEY", value_name = "NAME")]
    #[arg(default_value = "cloud.conf")]
    secret_key: PathBuf,
    /// The entry of clouds.yaml, if it has several
    #[arg(id = "cloud-routes-cloud", long, env = "POSTERN_CLOUD_ROUTES_CLOUD", value_name = "NAME")]
    cloud: Option<String>,
    /// The Neutron router [default: router-id of cloud.conf]
    #[arg(id = "cloud-routes-router-id", long, env = "POSTERN_CLOUD_ROUTES_ROUTER_ID", value_name = "ID")]
    router_id: Option<String>,
    /// The ranges that nodes' pod CIDRs come from. A pod CIDR outside them gets no route
    #[arg(id = "cloud-routes-pod-cidrs", long, env = "POSTERN_CLOUD_ROUTES_POD_CIDRS", value_name = "CIDRS")]
    #[arg(value_delimiter = ',', value_parser = pod_range)]
    pod_cidrs: Vec<IpNet>,
    /// Whether a node's port gets an allowed address pair for each of its pod CIDRs
    #[arg(id = "cloud-routes-address-pairs", long, env = "POSTERN_CLOUD_ROUTES_ADDRESS_PAIRS", value_name = "BOOL")]
    #[arg(default_value_t = true, action = clap::ArgAction::Set)]
    address_pairs: bool,
    /// How often the cloud is compared with the nodes while none of them changes
    #[arg(id = "cloud-routes-resync-seconds", long, env = "POSTERN_CLOUD_ROUTES_RESYNC_SECONDS")]
    #[arg(default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..=86_400), value_name = "SECONDS")]
    resync_seconds: u64,
}

/// Strict, because in a range that is wider than meant, a wrong pod CIDR takes other machines' traffic.
fn pod_range(text: &str) -> Result<IpNet, String> {
    match text.trim().parse::<IpNet>() {
        Err(_) => Err("not a CIDR".into()),
        Ok(net) if net.prefix_len() == 0 => Err("it would claim every route; name the cluster's pod range".into()),
        Ok(net) if net != net.trunc() => Err(format!("it has host bits; its network is {}", net.trunc())),
        Ok(net) => Ok(net),
    }
}

impl CloudRoutes {
    pub fn module(self, release: Key) -> anyhow::Result<Module> {
        let Self { mode, secret_dir, secret_key, cloud, router_id, pod_cidrs, address_pairs, resync_seconds } = self;
        ensure!(
            mode < Mode::Observe || !pod_cidrs.is_empty(),
            "--cloud-routes-pod-cidrs is needed, unless --cloud-routes-mode is off"
        );
        let source = Source { file: secret_dir.join(secret_key), cloud, router: router_id };
        Ok(Module { mode, source, pod_cidrs, address_pairs, release, resync: Duration::from_secs(resync_seconds) })
    }
}

#[cfg(test)]
mod tests {
    use super::pod_range;

    #[test]
    fn a_range_that_may_be_wider_than_meant_is_refused() {
        assert!(pod_range("::/0").unwrap_err().contains("every route"));
        assert!(pod_range("10.244.0.0/8").unwrap_err().contains("its network is 10.0.0.0/8"));
        assert_eq!(pod_range(" 10.244.0.0/16").unwrap().to_string(), "10.244.0.0/16");
    }
}
