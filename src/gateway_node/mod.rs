//! Which node faces other clusters: keeps Antrea's multi-cluster `Gateway` on an annotated node.
//!
//! ```text
//! Nodes, Gateways, the Service range ──> plan ──> create, update or delete Gateways
//! ```

pub mod admit;
mod module;
pub mod plan;
mod reconcile;

pub use self::module::Module;
