//! The `egress` module: chosen pods leave the cluster through gateway pods with known addresses.
//!
//! Each part uses only those above it, and only the last does I/O.
//!
//! | Part | Job |
//! |---|---|
//! | [`admit`] | The rules for gateways and pods |
//! | `resolve` | The accepted spec, with its references looked up |
//! | `index` | Selected pods, replicas and overlaps, kept current as the cluster changes |
//! | `assign` | Which replicas are next hops, and which of them each source uses |
//! | `render` | OVN rows, the workload, the agents' settings and the status |
//! | `reconcile` | The step: order, batching and retries |
//! | [`explain`] | The same plan for the command line, and a trace of its rows |
//! | [`flows`] | One record for each connection, from what the agents observe |
//! | `module` | Watches, webhooks and the connection to OVN |

pub mod admit;
mod assign;
pub mod explain;
pub mod flows;
mod index;
mod module;
pub mod names;
mod problem;
mod reconcile;
mod render;
mod resolve;
mod spec;

pub(crate) use index::PRIORITIES;
pub use module::{Admitter, Converter, FlowLogs, Module, Tenancy};
pub use reconcile::{EgressReconciler, EgressReply, EgressRequest};
pub use render::hold_webhooks;
pub(crate) use render::{EXEMPT_BIT, GatewayWrite};
pub(crate) use resolve::Topology;
pub use resolve::{ADMISSION_INPUTS, Config, PLANNING_INPUTS};
