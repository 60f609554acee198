//! The egress module's real step against a model API server, OVN and nodes, on a virtual clock.
//!
//! ```text
//! script ─> edits, faults ─> ApiServer ──watches──> Controller (the real step) ──writes─┐
//!                               ^   └─> Workloads ─> Ovn: database, northd, chassis <───┤
//!                               └───────────────────────────────────────────────────────┘
//! ```
//!
//! A seed decides everything, so a run can be repeated. `CONTRIBUTING.md` lists the invariants.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::missing_panics_doc,
    reason = "a panic fails the seed"
)]

mod api_server;
mod controller;
mod database;
mod holding;
mod invariants;
mod oracle;
mod outcome;
mod ovn;
pub mod replicas;
mod script;
mod workloads;
mod world;

pub use api_server::{ApiServer, NAMESPACE, key, workload};
pub use database::Recorded;
pub use holding::WEBHOOKS;
pub use invariants::are_lowest_drops;
pub use oracle::{CLIENTS, Client, DESTINATIONS};
pub use ovn::{Fate, Ovn};
pub use script::run_seed;
pub use world::World;
