//! `postern completions`

use clap::CommandFactory;
use clap_complete::Shell;

/// Print a script that completes postern's commands and flags
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(postern completions bash)
  postern completions fish > ~/.config/fish/completions/postern.fish")]
pub struct Args {
    /// The shell that will run it
    shell: Shell,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "postern", &mut script);
    super::print(&String::from_utf8(script)?)
}
