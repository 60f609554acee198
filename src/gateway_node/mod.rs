//! Which node faces other clusters: keeps Antrea's multi-cluster `Gateway` on an annotated node.
//!
//! ```text
//!                                           ┌─> create, update or delete Gateways
//! Nodes, Gateways, the Service range ──> plan
//!                                           └─> or, with a selector, annotate one node for Antrea's controller
//! ```

pub mod admit;
pub mod choice;
mod module;
mod plan;
mod reconcile;
#[cfg(test)]
mod tests;

pub use self::module::Module;
