//! Which services other clusters may call: publishes KubeSlice's `ServiceExport`s.
//!
//! ```text
//!                                    ┌─> the export's status
//! exports, slices, pods ──> plan ────┼─> its ServiceExportConfig, on the hub
//! the hub, Istio objects ────┘       └─> its ServiceEntries and VirtualService, in ingress mode
//! ```

pub mod admit;
#[cfg(test)]
mod fixtures;
pub mod hub;
mod module;
pub mod plan;
mod reconcile;

pub use self::module::Module;
