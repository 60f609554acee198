//! Routes each node's pod networks on an OpenStack Neutron router. See `docs/cloud-routes.md`.
//!
//! ```text
//! cloud.conf ─> config ─> openstack ─> router and ports ─┐
//!                                                  nodes ─┴─> plan ─> controller ─> routes, pairs, conditions
//! ```
//!
//! There is no `admit`: users write no object for this module.

mod config;
mod controller;
mod module;
mod openstack;
mod plan;

pub use self::{config::Source, module::Module};

pub const MODULE: &str = "cloud_routes";
/// The reasons of a node's `NetworkUnavailable` condition, which are those of Kubernetes' own route controller.
pub const ROUTED: &str = "RouteCreated";
pub const NOT_ROUTED: &str = "NoRouteCreated";
