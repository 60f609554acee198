//! What the parts of the election and the replication are told, and tell each other.

use std::sync::Arc;

use anyhow::Context;
use tokio::sync::watch;

use crate::dataplane::interfaces::Interfaces;
use crate::protocol::Key;
use crate::protocol::election::{Config, Outcome};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setup {
    pub config: Config,
    /// At least one.
    pub families: Vec<Interfaces>,
}

#[derive(Clone)]
pub struct Shared {
    pub secret: Arc<[u8]>,
    /// This run of the agent.
    pub run: u64,
    pub setup: watch::Receiver<Option<Setup>>,
    pub outcome: watch::Receiver<Outcome>,
}

impl Shared {
    /// Waits for the first settings, and returns them with the gateway's key.
    pub async fn started(&mut self) -> anyhow::Result<(Setup, Key)> {
        let setup = self.setup.wait_for(Option::is_some).await?.clone().context("the settings are gone")?;
        let key = Key::new(&self.secret, &setup.config.egress.gateway);
        Ok((setup, key))
    }
}
