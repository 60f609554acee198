//! `postern crds`

use crate::api::crd;

/// Print the definition of Postern's custom resource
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
    super::output::print(&serde_saphyr::to_string(&crd::definition(&args.namespace, &args.name))?)
}
