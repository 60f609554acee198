//! Routes each node's pod networks on an OpenStack Neutron router. See `docs/cloud-routes.md`.
//!
//! ```text
//! cloud.conf ─> config ─> openstack ─> router and ports ─┐
//!                                                  nodes ─┴─> plan ─> reconcile ─> routes, pairs, conditions
//! ```
//!
//! There is no `admit`: users write no object for this module.

mod condition;
mod config;
mod module;
mod openstack;
pub mod plan;
mod reconcile;
mod record;
mod router;
mod writer;

pub use self::{
    condition::{NOT_ROUTED, ROUTED},
    config::Source,
    module::Module,
    openstack::Requests,
    record::{Record, Recorded, Routes},
    router::Router,
};
