//! What the command line asks: the plan of a whole cluster, and where a pod's traffic goes, and why.

mod cluster_plan;
mod inferred_ovn;
mod preview;
mod reasons;
#[cfg(test)]
mod tests;
mod trace;

pub use cluster_plan::{ClusterPlan, Sender};
pub use inferred_ovn::{InferredOvn, annotation};
pub use trace::{Carrier, Share, Trace};
