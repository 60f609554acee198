//! The module's I/O: its watches, its webhooks and its connection to OVN.

#![allow(clippy::disallowed_methods, reason = "confirmed rights expire")]

mod admitter;
mod agent_log;
mod agent_metrics;
mod agent_port;
mod backend;
mod flows;
mod grants;
mod metrics;
mod pods;
mod pools;
mod removal;
mod request;
mod rights;
mod start;
#[cfg(test)]
mod webhook_tests;

pub use admitter::{Admitter, Converter};
pub use flows::FlowLogs;
pub use rights::Tenancy;
pub use start::Module;
