//! The administrator's bounds on a tenant's gateway pods, which run outside the tenant's quota and beside others' pods.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    report::{FindingsBuilder, Quoted},
    syntax,
};
use crate::api::gateway::v2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TenantLimits {
    pub replicas: u8,
    /// The most of each resource, for requests and limits alike. No other resource may be named.
    pub resources: BTreeMap<String, String>,
    /// The keys of the taints that may be tolerated.
    pub taints: Vec<String>,
    /// Labels that every term of the node selector must require.
    pub node_labels: BTreeMap<String, String>,
    /// The shortest BFD interval, in milliseconds. One chassis runs the sessions of a whole VPC.
    pub bfd_interval: u32,
}

impl Default for TenantLimits {
    fn default() -> Self {
        let resources = [("cpu", "500m"), ("memory", "512Mi")].map(|(name, most)| (name.into(), most.into()));
        Self {
            replicas: 3,
            resources: resources.into(),
            taints: Vec::new(),
            node_labels: BTreeMap::new(),
            bfd_interval: 100,
        }
    }
}

impl TenantLimits {
    /// Why a tenant's gateway may not have so many.
    pub fn excess_of_replicas(&self, replicas: Option<i32>) -> Option<String> {
        (replicas.unwrap_or(1) > self.replicas.into())
            .then(|| format!("is more than the {} that a tenant's gateway may have", self.replicas))
    }

    pub(super) fn check(&self, spec: &v2::Spec, report: &mut FindingsBuilder) {
        if let Some(message) = self.excess_of_replicas(spec.replicas) {
            report.error("spec.replicas", message);
        }
        for (field, interval) in [("spec.bfd.minRX", spec.bfd.min_rx), ("spec.bfd.minTX", spec.bfd.min_tx)] {
            let interval = interval.unwrap_or(1000);
            let is_asked_for = spec.bfd.enabled.unwrap_or(interval != 1000);
            if is_asked_for && i64::from(interval) < self.bfd_interval.into() {
                report.error(field, format_args!("is below the {} ms that a tenant may ask for", self.bfd_interval));
            }
        }
        self.check_resources(&spec.workload, report);
        self.check_placement(&spec.workload, report);
    }

    fn check_resources(&self, workload: &v2::Workload, report: &mut FindingsBuilder) {
        for (list, quantities) in [("requests", &workload.resources.requests), ("limits", &workload.resources.limits)] {
            for (name, quantity) in quantities.iter().flatten() {
                let field = format!("spec.workload.resources.{list}");
                match self.resources.get(name) {
                    None => {
                        report.error(field, format_args!("{} is no resource that a tenant may ask for", Quoted(name)));
                    }
                    Some(most) if syntax::quantity(&quantity.0) > syntax::quantity(most) => {
                        report.error(format_args!("{field}[{name}]"), format_args!("is more than a tenant's {most}"));
                    }
                    Some(_) => {}
                }
            }
        }
    }

    fn check_placement(&self, workload: &v2::Workload, report: &mut FindingsBuilder) {
        for (index, toleration) in workload.tolerations.iter().enumerate() {
            if !toleration.key.as_ref().is_some_and(|key| self.taints.contains(key)) {
                let allowed =
                    if self.taints.is_empty() { "no taint".into() } else { format!("only {}", self.taints.join(", ")) };
                report.error(
                    format_args!("spec.workload.tolerations[{index}]"),
                    format_args!("a tenant may tolerate {allowed}"),
                );
            }
        }
        let has_labels = |term: &v2::NodeSelector| {
            self.node_labels.iter().all(|(key, value)| term.match_labels.get(key) == Some(value))
        };
        let terms = &workload.node_selector;
        if !self.node_labels.is_empty() && (terms.is_empty() || !terms.iter().all(has_labels)) {
            let labels: Vec<_> = self.node_labels.iter().map(|(key, value)| format!("{key}: {value:?}")).collect();
            let message =
                format!("reaches beyond the tenants' nodes unless each term has matchLabels {{{}}}", labels.join(", "));
            report.error("spec.workload.nodeSelector", message);
        }
    }
}
