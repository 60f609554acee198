//! The step, which decides the order, batching and retries of all writes.
//!
//! ```text
//! changes ──> index ──> affected gateways ──> OvnQueue: one transaction at a time, of groups that stay whole
//!                                                 └──> ApiQueue: a gateway's other writes, once its rows' fate is known
//! ```
//!
//! So a slow API server never delays a next hop, and what changes during one commit makes the next batch.

mod address_requests;
mod api_queue;
mod coupling;
mod groups;
mod held_up;
mod inputs;
mod ovn_queue;
mod pod_timers;
mod progress;
mod step;
mod write_state;

pub use step::{EgressReconciler, EgressReply, EgressRequest};
