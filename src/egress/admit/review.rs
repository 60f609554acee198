//! Runs the rules on a stored gateway, or on a creation or an update.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    Config, RequiredRights, Subject, balancing, namespace_selectors, neighbours,
    parse::parse,
    placement, pools,
    read::{self, Group, Manifest},
    report::{self, FindingsBuilder},
    routing, shared_addresses, sides, syntax, tenancy, traffic, untranslated, update,
};
use crate::{
    api::{
        Cluster, Findings, Severity,
        gateway::{
            CONVERSION, V1,
            v2::{Gateway, Source},
        },
    },
    egress::spec::Spec,
};

/// Judges a stored gateway, and returns its parsed spec if it has no error.
///
/// Of two gateways whose untranslated sources clash, only the younger gets the error. A subnet that is not routed and a pool with no usable
/// address are only warned of: an invalid gateway stops following its pods, so new ones would leave by their nodes.
/// The checks that can only advise the author are left to [`review`].
pub(crate) fn stored(gateway: &Gateway, cluster: &Cluster, config: &Config) -> (Option<Spec>, Findings) {
    let subject = Subject::new(gateway, Group::Postern, cluster, config);
    let mut report = FindingsBuilder::default();
    if let Some(note) = gateway.metadata.annotations.as_ref().and_then(|annotations| annotations.get(CONVERSION)) {
        read::unsupported(&serde_json::from_str(note).unwrap_or_default(), |_| report::annotation(), &mut report);
    }
    let spec = parse(&subject, &mut report);
    routing::check_routed(&subject, &spec, Severity::Warning, &mut report);
    pools::check(&subject, &spec, Severity::Warning, &mut report);
    untranslated::check(&subject, &spec, true, &mut report);
    ((!report.findings.has_errors()).then_some(spec), report.findings)
}

/// Parses a spec that was valid once. What the cluster has become since makes no difference.
pub(in crate::egress) fn accepted(gateway: &Gateway, config: &Config) -> Option<Spec> {
    let (nothing, mut report) = (Cluster::default(), FindingsBuilder::default());
    let spec = parse(&Subject::new(gateway, Group::Postern, &nothing, config), &mut report);
    (!report.findings.has_errors()).then_some(spec)
}

/// The traffic that an invalid gateway asks for, as far as it can be read, and no replicas.
pub(in crate::egress) fn sources_only(gateway: &Gateway, config: &Config) -> Spec {
    let is_readable = |source: &Source| {
        let selectors =
            source.pods.iter().chain(&source.except).flat_map(|it| [&it.namespace_selector, &it.pod_selector]);
        let mut is_valid = true;
        selectors.flatten().for_each(|it| syntax::check_label_selector(it, "", &mut |_, _| is_valid = false));
        is_valid
    };
    let mut spec = gateway.spec.clone();
    spec.sources.retain(is_readable);
    Spec { vpc: super::vpc(&spec, config).into(), when_unavailable: spec.when_unavailable, ..traffic::parse(&spec) }
}

/// Judges the creation of a gateway of any API version or, given the `old` one in the same version, an update.
pub fn review(object: &Value, old: Option<&Value>, cluster: &Cluster, config: &Config) -> Findings {
    Proposal::new(object, old).review(cluster, config)
}

/// A creation or an update, read once for the two questions that are asked of it.
pub struct Proposal<'a> {
    object: &'a Value,
    old: Option<&'a Value>,
    manifest: Manifest,
}

impl<'a> Proposal<'a> {
    pub fn new(object: &'a Value, old: Option<&'a Value>) -> Self {
        Self { object, old, manifest: Manifest::read(object) }
    }

    /// See [`review`].
    pub fn review(&self, cluster: &Cluster, config: &Config) -> Findings {
        self.findings(true, cluster, config)
    }

    /// Whether [`review`](Self::review) would find an error. It spares the searches that can only warn.
    pub fn is_refused(&self, cluster: &Cluster, config: &Config) -> bool {
        self.findings(false, cluster, config).has_errors()
    }

    fn findings(&self, advise: bool, cluster: &Cluster, config: &Config) -> Findings {
        if self.old.is_some_and(|old| old["metadata"]["deletionTimestamp"].is_string()) {
            return Findings::default();
        }
        let old = self.old.map(Manifest::read);
        let findings = validate(&self.manifest, old.as_ref(), advise, cluster, config);
        let Some(old) = old else { return findings };
        crate::api::review::ratchet(findings, &validate(&old, None, false, cluster, config))
    }

    /// Judges the whole converted spec, not the edit. None if an update leaves the spec as it is.
    pub fn required_rights(&self, cluster: &Cluster, config: &Config) -> Option<RequiredRights> {
        self.changes_spec().then(|| tenancy::required_rights(&self.manifest, cluster, config))
    }

    /// Whether it is a creation, or an update of the spec.
    pub fn changes_spec(&self) -> bool {
        !self.old.is_some_and(|old| same_spec(self.object, old))
    }
}

/// What is wrong with the form of a manifest: unknown fields and values of the wrong type, which conversion would lose.
pub fn schema_errors(object: &Value) -> Findings {
    Manifest::read(object).schema_errors
}

/// Whether two manifests of one version hold the same spec, counting what rides in the conversion annotation.
fn same_spec(a: &Value, b: &Value) -> bool {
    let note = |object: &Value| object["metadata"]["annotations"][CONVERSION].clone();
    namespace_selectors::mean_the_same(&a["spec"], &b["spec"]) && (a["apiVersion"] != V1 || note(a) == note(b))
}

fn validate(manifest: &Manifest, old: Option<&Manifest>, advise: bool, cluster: &Cluster, config: &Config) -> Findings {
    let mut findings = manifest.schema_errors.clone();
    if !manifest.readable {
        return findings;
    }
    let subject = Subject::new(&manifest.gateway, manifest.group, cluster, config);
    let mut report = FindingsBuilder::new(manifest.layout.clone());
    let old = old.filter(|old| old.readable && subject.is_ours());
    let old = old.map(|old| Subject::new(&old.gateway, old.group, cluster, config));
    if let Some(old) = &old {
        update::check_immutable(&subject, old, &mut report);
        if !report.is_v1() {
            namespace_selectors::check_narrowing(&subject, old, &mut report);
        }
    }
    let spec = parse(&subject, &mut report);
    routing::check_routed(&subject, &spec, Severity::Error, &mut report);
    pools::check(&subject, &spec, Severity::Error, &mut report);
    shared_addresses::check(&subject, old.as_ref(), &mut report);
    untranslated::check(&subject, &spec, false, &mut report);
    if advise {
        routing::check_private(&subject, &spec, &mut report);
        sides::check_shared_provider(&subject, &mut report);
        sides::check_spare_addresses(&subject, &spec, &mut report);
        balancing::check(&subject, &spec, &mut report);
        neighbours::check_overlaps(&subject, &spec, &mut report);
        placement::check_nodes(&subject, &spec, &mut report);
    }
    // A value that was taken out for its type is not also missing.
    let schema_errors: BTreeSet<&str> =
        manifest.schema_errors.iter().map(|schema_error| schema_error.field.as_str()).collect();
    let follows = |field: &str| {
        let ends = field.match_indices(['.', '[']).map(|(end, _)| end).chain([field.len()]);
        ends.into_iter().any(|end| schema_errors.contains(&field[..end]))
    };
    findings.extend(report.findings.into_iter().filter(|finding| !follows(&finding.field)));
    findings
}
