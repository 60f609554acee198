//! The flags of the `networks` module.

use std::path::PathBuf;

use anyhow::ensure;
use ovsdb::{Endpoints, Pem, Tls};

use super::kube_ovn::KubeOvn;
use crate::{
    networks::{self, Settings},
    ovn,
    runtime::step::Mode,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Networks")]
pub struct Networks {
    /// How much the networks module does
    #[arg(id = "networks-mode", long = "networks-mode", env = "POSTERN_NETWORKS_MODE", value_name = "MODE")]
    #[arg(value_enum, default_value_t = Mode::Off)]
    mode: Mode,
    /// The logical router that joins all Networks. It is created if it is missing
    #[arg(id = "networks-router", long = "networks-router", env = "POSTERN_NETWORKS_ROUTER", value_name = "NAME")]
    #[arg(default_value = networks::ROUTER, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    router: String,
    /// A northbound database of the module's own [default: that of --ovn-northbound]
    #[arg(id = "networks-northbound", long, env = "POSTERN_NETWORKS_NORTHBOUND", value_name = "ENDPOINTS")]
    #[arg(value_parser = |text: &str| text.parse::<Endpoints>())]
    northbound: Option<Endpoints>,
    /// A folder with ca.crt, tls.crt and tls.key for that database's ssl: endpoints
    #[arg(id = "networks-secret-dir", long, env = "POSTERN_NETWORKS_SECRET_DIR", value_name = "DIR")]
    #[arg(requires = "networks-northbound")]
    secret_dir: Option<PathBuf>,
    /// Whether to take kube-ovn to run with --enable-external-vpc=true, without a look at its Deployment
    #[arg(
        id = "networks-assume-external-vpc",
        long,
        env = "POSTERN_NETWORKS_ASSUME_EXTERNAL_VPC",
        value_name = "BOOL"
    )]
    #[arg(default_value_t = false, action = clap::ArgAction::Set)]
    assume_external_vpc: bool,
}

impl Networks {
    pub fn needs_kube_ovn(&self) -> bool {
        self.mode >= Mode::Observe
    }

    pub fn module(self, kube_ovn: &KubeOvn) -> anyhow::Result<networks::Module> {
        let Self { mode, router, northbound, secret_dir, assume_external_vpc } = self;
        let settings = Settings { router, has_own_database: northbound.is_some(), assume_external_vpc };
        let ovn = match northbound {
            _ if mode < Mode::Observe => None,
            None => Some(kube_ovn.northbound()),
            Some(endpoints) => {
                let files =
                    secret_dir.map(|folder| ["ca.crt", "tls.crt", "tls.key"].map(|name| Pem::File(folder.join(name))));
                let tls = files.map(|[ca, cert, key]| Tls { ca, cert, key, verify_name: false });
                ensure!(tls.is_some() || !endpoints.need_tls(), "ssl: endpoints need --networks-secret-dir");
                Some(ovn::Config { endpoints, tls }.fixed())
            }
        };
        Ok(networks::Module { mode, settings, ovn, kube_ovn: kube_ovn.controller() })
    }
}
