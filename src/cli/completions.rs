//! `postern completions`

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

pub fn run(args: &Args, mut command: clap::Command) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "postern", &mut script);
    super::output::print(&String::from_utf8(script)?)
}
