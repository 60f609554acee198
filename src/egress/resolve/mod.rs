//! A gateway's accepted spec, with its references looked up.

mod accepted;
mod config;
mod gateway;
mod inputs;
mod networks;
mod topology;
mod traffic;

pub use config::{AgentConfig, Config};
pub use gateway::{Lifecycle, Reference, ResolvedGateway, Version};
pub use inputs::{ADMISSION_INPUTS, PLANNING_INPUTS};
pub use networks::ResolvedNetworks;
pub use topology::{Topology, VpcNetwork};
pub use traffic::{ResolvedTraffic, Sessions};
