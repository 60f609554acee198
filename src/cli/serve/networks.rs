//! The flags of the `networks` module.

use crate::{cli::options, networks, runtime::step::Mode};

#[derive(clap::Args)]
#[command(next_help_heading = "Networks")]
pub struct Networks {
    /// How much the networks module does
    #[arg(id = "networks-mode", long = "networks-mode", env = "POSTERN_NETWORKS_MODE", value_name = "MODE")]
    #[arg(value_enum, default_value_t = Mode::Off)]
    mode: Mode,
    /// The logical router that joins all Networks. It is created if it is missing
    #[arg(id = "networks-router", long = "networks-router", env = "POSTERN_NETWORKS_ROUTER", value_name = "NAME")]
    #[arg(default_value = networks::ROUTER, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    router: String,
}

impl Networks {
    pub fn module(self, ovn: options::Ovn) -> anyhow::Result<networks::Module> {
        let ovn = (self.mode >= Mode::Observe).then(|| ovn.config()).transpose()?;
        Ok(networks::Module { mode: self.mode, router: self.router, ovn })
    }
}
