//! The step, which decides the order, batching and retries of all writes.
//!
//! ```text
//! changes ──> index ──> affected gateways ──> OvnQueue: one transaction at a time, of groups that stay whole
//!                                                 ├──> HeldPods: a new pod's gate, once OVN routes the pod
//!                                                 └──> ApiQueue: a gateway's other writes, once its rows' fate is known
//! ```
//!
//! So a slow API server never delays a next hop, and what changes during one commit makes the next batch.

mod address_requests;
mod agent_dry_runs;
mod agent_reports;
mod api_queue;
mod coupling;
mod groups;
mod held_pods;
mod held_up;
mod hold_configuration;
mod inputs;
mod namespace_labels;
mod ovn_queue;
mod pod_timers;
mod pool_statuses;
mod progress;
mod removals;
mod request;
mod reservations;
mod session_timers;
mod step;
mod write_state;

pub use request::{EgressReply, EgressRequest};
pub use step::EgressReconciler;
