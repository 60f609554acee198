//! `postern agent` and its subcommands.

use std::path::PathBuf;

use anyhow::Context;
use tokio::runtime::{Builder, Runtime};

use super::duties::Threads;
use super::{daemon, init, readiness, stream};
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
    /// The secret with which the replicas of a gateway with egressIPs sign their messages
    #[arg(long, global = true, env = "POSTERN_AGENT_KEY_FILE", value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// The same for a gateway with destinations.names and no egressIPs
    #[arg(long, global = true, conflicts_with = "key_file", value_name = "FILE")]
    names_key_file: Option<PathBuf>,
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
    let Args { step, settings, run_dir, key_file, names_key_file } = args;
    let runtime = || Builder::new_current_thread().enable_all().build().context("cannot start a runtime");
    match step {
        Some(Step::Ready) => readiness::ask(&run_dir),
        Some(Step::Init) => runtime()?.block_on(init::run(key_file.is_some())),
        None => {
            let thread = |name| {
                let built = Builder::new_multi_thread().worker_threads(1).thread_name(name).enable_all().build();
                built.with_context(|| format!("cannot start the {name} thread"))
            };
            // Neither a scrape nor a change of rules may delay a BFD packet or a heartbeat, and nor may a large table.
            let bfd = thread("bfd")?;
            let replication = key_file.as_ref().map(|_| thread("replication")).transpose()?;
            let (dns, secret) =
                (thread("dns")?, key_file.or(names_key_file).as_deref().map(stream::secret).transpose()?);
            let threads = Threads {
                bfd: bfd.handle(),
                dns: dns.handle(),
                replication: replication.as_ref().map(Runtime::handle),
            };
            runtime()?.block_on(daemon::run(settings, &run_dir, threads, secret))
        }
    }
}
