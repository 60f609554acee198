//! What is known across gateways, kept current so that a change costs what it touches. A new index gives the same.

mod affected;
mod cluster;
mod departures;
mod matchers;
mod overlaps;
mod pod_ports;
mod replicas;
mod selection;
mod shared_sources;
mod upgrades;

pub use affected::{Affected, Effect};
pub use cluster::ClusterIndex;
pub use overlaps::{BANDS, LOWEST, band_at, top_priority};
pub use pod_ports::SelectedPod;
pub use selection::Selected;
pub use upgrades::Image;
