//! What is known across gateways, kept current so that a change costs what it touches. A new index gives the same.

mod affected;
mod blocked;
mod claims;
mod cluster;
mod deletions;
mod departures;
mod filters;
mod forbidden_addresses;
mod held;
mod held_addresses;
mod leftovers;
mod matchers;
mod overlaps;
mod own_routes;
mod pod_ports;
mod replicas;
mod selection;
mod shared_sources;
mod upgrades;
mod vips;

pub use affected::{Affected, Effect};
pub use cluster::ClusterIndex;
pub use filters::{Block, Blocker, Outbound};
pub use forbidden_addresses::Offence;
pub use overlaps::{BANDS, LOWEST, PRIORITIES, band_at, top_priority};
pub use pod_ports::{SelectedPod, port_on, ports_of};
pub use selection::Selected;
pub use upgrades::{AgentChoice, Workloads};
