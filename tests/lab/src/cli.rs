//! The `lab` command.

use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Parser};

use crate::addresses::{CONTROL, ELSEWHERE_V4, ELSEWHERE_V6, OUTSIDE_V4, OUTSIDE_V6};
use crate::handle::Lab;
use crate::process::each;
use crate::state::State;
use crate::{cache, demo, echo, lifecycle, postern_image, standin};

/// A real Kubernetes and OVN cluster in Linux namespaces
#[derive(Parser)]
#[command(name = "lab")]
enum Command {
    /// Start whatever is not running, and install Postern
    Up {
        /// Leave Postern out
        #[arg(long, conflicts_with = "set")]
        bare: bool,
        /// Run at least so many labs, among which the end-to-end tests spread
        #[arg(long, default_value_t = 1, value_name = "COUNT")]
        labs: usize,
        #[command(flatten)]
        values: Values,
    },
    /// Remove every trace of the lab but its cache
    Down,
    /// Install or upgrade Postern from the chart and the built binary
    Install(Values),
    /// Start the lab, and show what Postern does
    Demo,
    /// Kill a daemon (apiserver, ovn-nb, node1/kubelet…), or cut a node's power (node1)
    Stop { component: String },
    /// Start what was stopped
    Start { component: String },
    /// Stop, then start
    Restart { component: String },
    /// Run a program of the host in the network of outside, control, a node, or the pod namespace/name
    Exec {
        target: String,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Run a machine's own program (ovs-vsctl, ctr…) inside that machine
    Enter {
        machine: String,
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Print the address with which a node or the pod namespace/name reaches the outside host
    Seen {
        target: String,
        #[arg(default_value_t = OUTSIDE_V4)]
        server: IpAddr,
    },
    /// Run CoreDNS as the cluster's name server
    Dns,
    /// Run FRR on the outside host as a BGP peer in AS 65000, or start it anew
    Router {
        /// One word that its peers must have
        #[arg(long)]
        password: Option<String>,
        /// Stop it instead
        #[arg(long, conflicts_with = "password")]
        stop: bool,
    },
    /// Write Postern's image, with the binary in `POSTERN_BIN`, and print its ID
    Image {
        /// Its repository and tag
        name: String,
        archive: PathBuf,
    },
    /// Print a folder of the cache's programs, installing them if need be
    Tools,
    /// Print the folder of ruff and mypy, installing them if need be
    PythonLinters,
    /// Install now every program that a test would install on first use
    Fetch,
    #[command(hide = true, disable_help_flag = true)]
    Postern {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    #[command(hide = true)]
    Echo,
    #[command(hide = true)]
    StandIn,
    #[command(hide = true)]
    Cni,
}

#[derive(Args)]
struct Values {
    /// A value of the chart
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("lab: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Up { bare, labs, values } => {
            let first = State::locate()?;
            // Starting the first afresh removes the others, so they wait for it.
            let lab = lifecycle::up(&first)?;
            each(1..=labs.max(first.count()), |number| {
                let lab = if number == 1 { lab.clone() } else { lifecycle::up(&first.numbered(number))? };
                if bare { Ok(()) } else { install(&lab, &values) }
            })?;
            eprintln!("The lab is up. To use it: . {}", lab.folder().join("env").display());
            Ok(())
        }
        Command::Down => lifecycle::down(),
        Command::Install(values) => each(1..=Lab::count()?, |number| install(&Lab::attach_to(number)?, &values)),
        Command::Demo => {
            let lab = lifecycle::up(&State::locate()?)?;
            install(&lab, &Values { set: Vec::new() })?;
            demo::show(&lab)
        }
        Command::Stop { component } => Lab::attach()?.stop(&component),
        Command::Start { component } => Lab::attach()?.start(&component),
        Command::Restart { component } => Lab::attach()?.restart(&component),
        Command::Exec { target, command } => exec(&target, &command[0], &command[1..]),
        Command::Postern { arguments } => exec(CONTROL.name, Lab::postern().as_os_str(), &arguments),
        Command::Enter { machine, command } => {
            Err(Lab::attach()?.state.machine(&machine).command(&command[0])?.args(&command[1..]).exec().into())
        }
        Command::Seen { target, server } => Lab::attach()?.net(&target)?.seen_as(server).map(|seen| println!("{seen}")),
        Command::Image { name, archive } => {
            let image = postern_image::build(&name, &Lab::postern(), &cache::debian_tree()?)?;
            crate::state::replace(&archive, &image.archive, 0o644).map(|()| println!("{}", image.id))
        }
        Command::Tools => cache::ensure().map(|cache| println!("{}", cache.join("tools").display())),
        Command::PythonLinters => cache::python_linters().map(|folder| println!("{}", folder.display())),
        Command::Fetch => cache::everything(),
        Command::Dns => Lab::attach()?.start_cluster_dns(),
        Command::Router { stop: true, .. } => Lab::attach()?.stop_router(),
        Command::Router { password, .. } => Lab::attach()?.start_router(password.as_deref()),
        Command::Echo => {
            std::thread::spawn(|| crate::zone::serve(OUTSIDE_V4).inspect_err(|error| eprintln!("lab: {error:#}")));
            echo::serve(&[OUTSIDE_V4, OUTSIDE_V6, ELSEWHERE_V4, ELSEWHERE_V6])
        }
        Command::StandIn => standin::controller::run(),
        Command::Cni => standin::cni::run(),
    }
}

fn install(lab: &Lab, values: &Values) -> Result<()> {
    eprintln!("Installing Postern with Helm");
    lab.install(&values.set.iter().map(String::as_str).collect::<Vec<_>>()).map(drop)
}

fn exec(target: &str, program: &OsStr, arguments: &[OsString]) -> Result<()> {
    let lab = Lab::attach()?;
    lab.net(target)?.join()?;
    Err(lab.command(program).args(arguments).exec()).with_context(|| format!("cannot run {}", program.display()))
}
