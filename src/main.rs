//! The `postern` command.

#[cfg(target_os = "linux")]
fn main() -> anyhow::Result<()> {
    use clap::Parser;

    #[derive(Parser)]
    enum Command {
        Agent(postern::agent::Args),
    }

    tracing_subscriber::fmt().with_ansi(false).with_writer(std::io::stderr).init();
    let Command::Agent(args) = Command::parse();
    postern::agent::run(args)
}

#[cfg(not(target_os = "linux"))]
fn main() {}
