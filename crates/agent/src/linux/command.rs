//! `postern agent` and its subcommands.

use std::path::PathBuf;

use anyhow::Context;

use super::{daemon, init, readiness};
use crate::settings;

/// Forward and translate traffic in a gateway pod.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    step: Option<Step>,
    /// The settings that the controller writes for this pod
    #[arg(long, global = true, env = "POSTERN_AGENT_SETTINGS", default_value = settings::FILE, value_name = "FILE")]
    settings: PathBuf,
    /// A writable directory that the agent shares with its readiness probe
    #[arg(long, global = true, env = "POSTERN_AGENT_RUN_DIR", default_value = settings::RUN_DIR, value_name = "DIR")]
    run_dir: PathBuf,
}

#[derive(Debug, clap::Subcommand)]
enum Step {
    /// Turn on forwarding in this network namespace; needs a privileged container
    Init,
    /// Exit with 0 if the running agent can forward, or print why it cannot
    Ready,
}

/// Runs `postern agent`.
pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { step, settings, run_dir } = args;
    let runtime =
        || tokio::runtime::Builder::new_current_thread().enable_all().build().context("cannot start a runtime");
    match step {
        Some(Step::Ready) => readiness::ask(&run_dir),
        Some(Step::Init) => runtime()?.block_on(init::run()),
        None => {
            // Neither a scrape nor a change of rules may delay a BFD packet.
            let bfd_thread = tokio::runtime::Builder::new_multi_thread()
                .worker_threads(1)
                .thread_name("bfd")
                .enable_all()
                .build()
                .context("cannot start the BFD thread")?;
            runtime()?.block_on(daemon::run(settings, &run_dir, bfd_thread.handle()))
        }
    }
}
