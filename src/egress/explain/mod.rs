//! What the command line asks: the plan of a whole cluster, and where a pod's traffic goes, and why.

mod cluster_plan;
mod from_statuses;
mod inferred_ovn;
mod preview;
mod reasons;
mod region;
#[cfg(test)]
mod tests;
mod trace;

pub use cluster_plan::{ClusterPlan, Sender};
pub use from_statuses::trace_from_statuses;
pub use inferred_ovn::{InferredOvn, annotation};
pub use region::{Question, Region};
pub use trace::{Carrier, Share, Trace};
