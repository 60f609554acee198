//! The rule that a selected pod has none of the annotations by which kube-ovn routes it past every gateway.

use serde_json::Value;

use super::selection::{Candidate, title};
use crate::{
    api::{Cluster, Findings, views::OWN_ROUTES},
    egress::admit::Config,
};

/// An update is refused only if it sets an annotation, or has a gateway select a pod with one.
pub fn review(namespace: &str, pod: &Value, old: Option<&Value>, cluster: &Cluster, config: &Config) -> Findings {
    let gateway = |pod: &Value| {
        let candidate =
            Candidate::new(namespace, pod, cluster, config).filter(|it| it.vpc() == config.cluster_router)?;
        candidate.gateway(true, |_| true)
    };
    let mut findings = Findings::default();
    for name in OWN_ROUTES {
        let value = |pod: &Value| pod["metadata"]["annotations"][name].as_str().unwrap_or_default().to_owned();
        let is_as_before = |old: &Value| {
            value(old) == value(pod)
                && (old["metadata"]["labels"] == pod["metadata"]["labels"] || gateway(old).is_some())
        };
        if !value(pod).is_empty()
            && !old.is_some_and(is_as_before)
            && let Some(gateway) = gateway(pod)
        {
            let message = format!(
                "{} selects this pod, and with this annotation kube-ovn would route its traffic past the gateway; \
                 remove it, or leave the pod out with sources[].except",
                title(&gateway, namespace)
            );
            findings.error(format!("metadata.annotations[{name}]"), message);
        }
    }
    findings
}
