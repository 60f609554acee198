//! The command line, with one file for each command.

#![allow(clippy::disallowed_methods, reason = "commands do I/O")]

mod check;
mod cleanup;
mod completions;
mod convert;
mod crds;
mod destinations;
mod explain;
mod flows;
mod kube_ovn;
mod live;
mod modules;
#[cfg(unix)]
mod node_metrics;
mod options;
mod output;
mod plan;
mod preflight;
mod serve;
mod settings;
mod status;

use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};

/// An egress gateway for Kubernetes: chosen pods leave the cluster by known addresses.
#[derive(Parser)]
#[command(name = "postern", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Check(check::Args),
    Convert(convert::Args),
    Plan(plan::Args),
    Explain(explain::Args),
    Flows(flows::Args),
    Status(status::Args),
    Preflight(preflight::Args),
    Completions(completions::Args),
    Crds(crds::Args),
    Cleanup(cleanup::Args),
    Serve(Box<serve::Args>),
    #[cfg(target_os = "linux")]
    Agent(agent::Args),
    #[cfg(unix)]
    NodeMetrics(node_metrics::Args),
}

/// Runs the command that the process was given.
pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Check(args) => return verdict(block_on(check::run(args))),
        Command::Convert(args) => return verdict(convert::run(&args)),
        Command::Plan(args) => return verdict(block_on(plan::run(args))),
        Command::Explain(args) => return verdict(block_on(explain::run(args))),
        Command::Flows(args) => block_on(flows::run(args)),
        #[cfg(unix)]
        Command::NodeMetrics(args) => block_on(node_metrics::run(args)),
        Command::Status(args) => return verdict(block_on(status::run(args))),
        Command::Preflight(args) => return verdict(block_on(preflight::run(args))),
        Command::Completions(args) => completions::run(&args, Cli::command()),
        Command::Crds(args) => crds::run(&args),
        Command::Cleanup(args) => block_on(cleanup::run(args)),
        Command::Serve(args) => block_on(serve::run(*args)),
        #[cfg(target_os = "linux")]
        Command::Agent(args) => {
            tracing_subscriber::fmt().with_ansi(false).with_writer(std::io::stderr).init();
            agent::run(args)
        }
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// The exit code of a command that judges: 0 if all is well, 1 if it is not, and 2 if the command could not tell.
fn verdict(passed: anyhow::Result<bool>) -> ExitCode {
    match passed {
        Ok(passed) => ExitCode::from(u8::from(!passed)),
        Err(error) => {
            if !error.is::<output::AlreadyPrinted>() {
                eprintln!("error: {error:#}");
            }
            ExitCode::from(2)
        }
    }
}

fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    // A node can have hundreds of cores, and each thread costs memory.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let runtime = runtime.context("cannot start threads")?;
    let result = runtime.block_on(command);
    runtime.shutdown_background();
    result
}
