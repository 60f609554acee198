//! A gateway's accepted spec, with its references looked up.

mod accepted;
mod bgp;
mod config;
mod gateway;
mod inputs;
mod lookups;
mod networks;
mod references;
mod topology;
mod traffic;
mod version;

pub use accepted::Accepted;
pub use config::Config;
pub use gateway::ResolvedGateway;
pub use inputs::{ADMISSION_INPUTS, PLANNING_INPUTS};
pub use lookups::Lookups;
pub use networks::ResolvedNetworks;
pub use references::Reference;
pub use topology::{Topology, VpcNetwork};
pub use traffic::{ResolvedTraffic, Sessions};
pub use version::{Deletion, Lifecycle, Version};
