//! What a gateway asks of its author's rights. The webhook finds out which rights the author has.

use super::{Config, internal_subnet, read::Manifest, report::FindingsBuilder, traffic};
use crate::api::{Cluster, Findings};

/// What stands between a gateway and a requester who is not an administrator of gateways.
#[derive(Debug, Default)]
pub struct RequiredRights {
    /// An error for each field that only an administrator may set. Its message says what the field does.
    pub powers: Findings,
    /// The field and the name of each Subnet on which the requester needs the verb `use`.
    pub subnets: Vec<(String, String)>,
}

pub(super) fn required_rights(manifest: &Manifest, cluster: &Cluster, config: &Config) -> RequiredRights {
    let Manifest { gateway, layout, readable, .. } = manifest;
    let (spec, namespace) = (&gateway.spec, gateway.metadata.namespace.as_deref().unwrap_or_default());
    let mut report = FindingsBuilder::new(layout.clone());
    if !readable {
        report.error("spec", "cannot be read, so what it reaches is unknown");
        return RequiredRights { powers: report.findings, subnets: Vec::new() };
    }
    for (index, source) in spec.sources.iter().enumerate() {
        if source.pods.as_ref().is_some_and(|pods| !traffic::pod_selector(pods).is_confined_to(namespace)) {
            let message = format!(
                "can select other namespaces' pods unless it has matchLabels {{kubernetes.io/metadata.name: {namespace}}}"
            );
            report.error(format_args!("spec.sources[{index}].pods.namespaceSelector"), message);
        }
        for (name, list) in [("subnets", &source.subnets), ("cidrs", &source.cidrs)] {
            if !list.is_empty() {
                report.error(format_args!("spec.sources[{index}].{name}"), "can take other namespaces' traffic");
            }
        }
    }
    if spec.precedence != 0 {
        report.error("spec.precedence", "can take traffic from other gateways");
    }
    if !spec.workload.image.is_empty() {
        report.error("spec.workload.image", "runs a program of the author's choice with network privileges");
    }
    let internal = internal_subnet(spec, cluster, config);
    if internal.is_empty() {
        report.error("spec.internal.subnet", "left empty, it stands for whichever subnet becomes the VPC's default");
    }
    let subnets = [("spec.internal.subnet", internal), ("spec.external.subnet", &spec.external.subnet)]
        .into_iter()
        .filter(|(_, name)| !name.is_empty())
        .map(|(field, name)| (report.name(field), name.to_owned()))
        .collect();
    RequiredRights { powers: report.findings, subnets }
}
