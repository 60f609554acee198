//! The flags of the `exports` module.

use std::path::PathBuf;

use anyhow::Context;
use axum::http::Uri;

use crate::{
    exports::{Module, hub, plan::Config},
    runtime::step::Mode,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Exports")]
pub struct Exports {
    /// How much the module does that publishes KubeSlice's service exports
    #[arg(id = "exports-mode", long, env = "POSTERN_EXPORTS_MODE", value_name = "MODE")]
    #[arg(value_enum, default_value_t = Mode::Off)]
    mode: Mode,
    /// The name under which the hub knows this cluster
    #[arg(id = "exports-cluster-name", long, env = "POSTERN_EXPORTS_CLUSTER_NAME", value_name = "NAME")]
    cluster_name: Option<String>,
    /// The hub's API server
    #[arg(id = "exports-hub-endpoint", long, env = "POSTERN_EXPORTS_HUB_ENDPOINT", value_name = "URL")]
    #[arg(value_parser = endpoint)]
    hub_endpoint: Option<Uri>,
    /// The project's namespace on the hub
    #[arg(id = "exports-hub-namespace", long, env = "POSTERN_EXPORTS_HUB_NAMESPACE", value_name = "NAME")]
    hub_namespace: Option<String>,
    /// A folder with the hub's ca.crt and a token for it
    #[arg(id = "exports-secret-dir", long, env = "POSTERN_EXPORTS_SECRET_DIR", value_name = "DIR")]
    secret_dir: Option<PathBuf>,
}

fn endpoint(text: &str) -> Result<Uri, &'static str> {
    text.parse().ok().filter(|_| text.starts_with("https://")).ok_or("write it as https://HOST:PORT")
}

impl Exports {
    pub fn module(self) -> anyhow::Result<Module> {
        let Self { mode, cluster_name, hub_endpoint, hub_namespace, secret_dir } = self;
        if mode < Mode::Observe {
            return Ok(Module { mode, publishing: None });
        }
        let needed = |flag| format!("--exports-{flag} is needed, unless --exports-mode is off or admit");
        let config = Config {
            cluster: cluster_name.with_context(|| needed("cluster-name"))?,
            project: hub_namespace.with_context(|| needed("hub-namespace"))?,
        };
        let access = hub::Access {
            endpoint: hub_endpoint.with_context(|| needed("hub-endpoint"))?,
            folder: secret_dir.with_context(|| needed("secret-dir"))?,
        };
        Ok(Module { mode, publishing: Some((config, access)) })
    }
}
