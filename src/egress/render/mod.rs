//! What should exist for each gateway: OVN rows, the workload, the agents' settings and the status.

mod access;
mod exemptions;
mod plan;
mod pod_template;
mod policies;
mod rows;
mod settings;
mod shares;
mod source_subnets;
mod status;
mod workload;
mod writes;

pub use plan::{OvnResult, Plan, Routing};
pub use policies::{LOCAL, OWN};
pub use settings::pod_writes;
pub use status::StatusBuilder;
pub use workload::{Generations, WorkloadBuilder};
pub use writes::GatewayWrite;
