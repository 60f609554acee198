//! The parts of the agent that need Linux.

mod command;
mod connections;
mod conntrack;
mod counters;
mod daemon;
mod health_monitor;
mod init;
mod metrics;
mod monitor_config;
mod netfilter;
mod netlink;
mod nft;
mod probe;
mod readiness;
mod settings_file;
mod speaker;

pub use command::{Args, run};
