//! How much a module does.

use serde::{Deserialize, Serialize};

/// Each mode includes the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Nothing
    Off,
    /// Serve its webhooks
    Admit,
    /// Also log what it would change
    Observe,
    /// Also make those changes
    Manage,
}
