//! What should exist for each gateway: OVN rows, the workload, the agents' settings and the status.

mod access;
mod conditions;
mod exemptions;
mod hold;
mod hold_entries;
pub mod hold_webhooks;
mod lookups;
mod plan;
mod pod_template;
mod policies;
mod pool_status;
mod reservations;
mod rows;
mod settings;
mod shares;
mod source_subnets;
mod status;
mod workload;
mod writes;

pub use conditions::{has_blocked_sources, has_outage, serving_replicas};
pub use exemptions::EXEMPT_BIT;
pub use hold::Hold;
pub use hold_entries::HoldEntry;
pub use plan::{OvnResult, Plan, Routing};
pub use policies::{HOLDER, LOCAL, OWN};
pub use pool_status::pool_statuses;
pub use reservations::{obstructing_pod, vip_writes};
pub use settings::pod_writes;
pub use status::{StatusBuilder, paused_status};
pub use workload::{Generations, WorkloadBuilder, deletions};
pub use writes::GatewayWrite;
