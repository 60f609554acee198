//! Runs the rules on a stored gateway, or on a creation or an update.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    Config, RequiredRights, Subject, approval, balancing, bgp, destinations, egress_ips, namespace_selectors,
    neighbours, ownership,
    parse::parse,
    placement, pools,
    read::{self, Group, Manifest},
    report::{self, FindingsBuilder},
    routing, shared_addresses, sides, surprises, syntax, tenancy, traffic, untranslated, update,
};
use crate::{
    api::{
        Cluster, Findings, Severity,
        gateway::{
            CONVERSION, V1,
            status::Approval,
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
pub(crate) fn stored(
    gateway: &Gateway,
    approval: Approval,
    cluster: &Cluster,
    config: &Config,
) -> (Option<Spec>, Findings) {
    let subject =
        Subject { is_for_tenant: approval.is_restricted(), ..Subject::new(gateway, Group::Postern, cluster, config) };
    let mut report = FindingsBuilder::default();
    if let Some(note) = gateway.metadata.annotations.as_ref().and_then(|annotations| annotations.get(CONVERSION)) {
        read::unsupported(&serde_json::from_str(note).unwrap_or_default(), |_| report::annotation(), &mut report);
    }
    let spec = parse(&subject, &mut report);
    routing::check_routed(&subject, &spec, Severity::Warning, &mut report);
    pools::check(&subject, &spec, Severity::Warning, &mut report);
    untranslated::check(&subject, &spec, true, &mut report);
    ownership::check(&subject, &mut report);
    if approval.is_restricted() {
        shared_addresses::check_not_taken_over(gateway, &subject, &mut report);
    }
    ((!report.findings.has_errors()).then_some(spec), report.findings)
}

/// Parses a spec that was valid once. What the cluster has become since makes no difference.
pub(in crate::egress) fn accepted(gateway: &Gateway, config: &Config) -> Option<Spec> {
    let (nothing, mut report) = (Cluster::default(), FindingsBuilder::default());
    let spec = parse(&Subject::new(gateway, Group::Postern, &nothing, config), &mut report);
    (!report.findings.has_errors()).then_some(spec)
}

/// The traffic that an invalid gateway asks for, as far as it can be read and is its author's to ask for.
pub(in crate::egress) fn sources_only(gateway: &Gateway, approval: Approval, config: &Config) -> Spec {
    let is_readable = |source: &Source| {
        let selectors =
            source.pods.iter().chain(&source.except).flat_map(|it| [&it.namespace_selector, &it.pod_selector]);
        let mut is_valid = true;
        selectors.flatten().for_each(|it| syntax::check_label_selector(it, "", &mut |_, _| is_valid = false));
        is_valid
    };
    let mut spec = gateway.spec.clone();
    let namespace = gateway.metadata.namespace.as_deref().unwrap_or_default();
    spec.sources
        .retain(|source| is_readable(source) && (!approval.is_restricted() || tenancy::is_confined(source, namespace)));
    Spec { vpc: super::vpc(&spec, config).into(), when_unavailable: spec.when_unavailable, ..traffic::parse(&spec) }
}

/// Judges the creation of a gateway of any API version or, given the `old` one in the same version, an update.
pub fn review(object: &Value, old: Option<&Value>, cluster: &Cluster, config: &Config) -> Findings {
    Proposal::new(object, old).review(Reader::Administrator, cluster, config)
}

/// Who gets the findings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Administrator,
    /// One whose gateway keeps to what is its own. Others' gateways are not named.
    Tenant,
    /// One whose gateway does not. It gets no advice either, which would tell of the pods and gateways that it reaches.
    OversteppingTenant,
}

/// A creation or an update, read once for all the questions that are asked of it.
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
    pub fn review(&self, reader: Reader, cluster: &Cluster, config: &Config) -> Findings {
        if self.old.is_some_and(|old| old["metadata"]["deletionTimestamp"].is_string()) {
            return Findings::default();
        }
        let old = self.old.map(Manifest::read);
        let is_for_tenant = reader != Reader::Administrator;
        let advise = reader != Reader::OversteppingTenant;
        let findings = validate(&self.manifest, old.as_ref(), (is_for_tenant, advise), cluster, config);
        let Some(old) = old else { return findings };
        crate::api::review::ratchet(findings, &validate(&old, None, (is_for_tenant, false), cluster, config))
    }

    /// Judges the whole converted spec, not the edit.
    pub fn required_rights(&self, cluster: &Cluster, config: &Config) -> RequiredRights {
        let Manifest { gateway, group, layout, readable, .. } = &self.manifest;
        if !readable {
            let mut rights = RequiredRights::default();
            rights.powers.error("spec", "cannot be read, so what it reaches is unknown");
            return rights;
        }
        tenancy::required_rights(&Subject::new(gateway, *group, cluster, config), layout.clone())
    }

    /// The value of the annotation which says that the spec was written with `approval`.
    pub fn signed(&self, approval: Approval, cluster: &Cluster) -> Option<String> {
        Some(approval::sign(&self.manifest.gateway, approval, cluster.signing_key()?))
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

fn validate(
    manifest: &Manifest,
    old: Option<&Manifest>,
    (is_for_tenant, advise): (bool, bool),
    cluster: &Cluster,
    config: &Config,
) -> Findings {
    let mut findings = manifest.schema_errors.clone();
    if !manifest.readable {
        return findings;
    }
    let subject = Subject { is_for_tenant, ..Subject::new(&manifest.gateway, manifest.group, cluster, config) };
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
    ownership::check(&subject, &mut report);
    shared_addresses::check(&subject, old.as_ref(), &mut report);
    untranslated::check(&subject, &spec, false, &mut report);
    if advise {
        routing::check_private(&subject, &spec, &mut report);
        sides::check_shared_provider(&subject, &mut report);
        sides::check_spare_addresses(&subject, &spec, &mut report);
        egress_ips::check_families(&subject, &spec, &mut report);
        bgp::check_families(&subject, &spec, &mut report);
        destinations::check_name_servers(&subject, &spec, &mut report);
        surprises::check(&subject, &spec, &mut report);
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
