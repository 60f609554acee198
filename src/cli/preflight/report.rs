//! What `postern preflight` has found.

use serde_json::Value;

use crate::{api::views::KubeOvnController, cli::output::Problem};

#[derive(Default)]
pub struct PreflightReport {
    /// For the chart.
    pub values: Value,
    pub kube_ovn: Option<KubeOvnController>,
    pub notes: Vec<String>,
    pub problems: Vec<Problem>,
}
