//! What `postern preflight` has found.

use serde_json::Value;

use crate::cli::output::Problem;

#[derive(Default)]
pub struct PreflightReport {
    /// For the chart.
    pub values: Value,
    pub notes: Vec<String>,
    pub problems: Vec<Problem>,
}
