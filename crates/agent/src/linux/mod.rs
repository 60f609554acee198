//! The parts of the agent that need Linux.

mod bird;
mod command;
mod connections;
mod conntrack;
mod counters;
mod daemon;
mod duties;
mod egress;
mod flows;
mod gateway_probe;
mod health_monitor;
mod init;
mod metrics;
mod monitor_config;
mod names;
mod netfilter;
mod netlink;
mod nft;
mod path_probe;
mod pod;
mod readiness;
mod reporter;
mod settings_file;
mod sockets;
mod speaker;
mod stream;

pub use command::{Args, run};
