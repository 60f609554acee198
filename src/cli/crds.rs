//! `postern crds`

use crate::api::crd;

/// Print the definitions of Postern's custom resources
#[derive(clap::Args)]
#[command(after_help = "Example:\n  postern crds | kubectl apply --server-side -f -")]
pub struct Args {
    /// The namespace of the Service that converts between versions
    #[arg(long, short, default_value = "postern-system")]
    namespace: String,
    /// The name of that Service
    #[arg(long, default_value = "postern")]
    name: String,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let gateways = serde_saphyr::to_string(&crd::definition(&args.namespace, &args.name))?;
    super::output::print(&format!("{gateways}---\n{}", serde_saphyr::to_string(&crd::pool_definition())?))
}
