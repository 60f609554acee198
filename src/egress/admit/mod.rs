//! The one set of rules for gateways, which the webhook, the controller and `postern check` share. No I/O.
//!
//! ```text
//! JSON of v2, v1 or kubeovn.io/v1 ── read ──> v2 spec ── rules ──> Spec
//!                                                          └─────> report ──> findings on the author's paths
//! ```

mod balancing;
mod directory;
#[cfg(test)]
pub(crate) mod fixtures;
mod neighbours;
mod placement;
pub mod pods;
mod pools;
mod read;
mod report;
mod routing;
mod selectors;
mod shape;
mod sides;
pub mod syntax;
mod tenancy;
#[cfg(test)]
mod tests;
mod traffic;
mod untranslated;
mod update;
mod workload;

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

pub use self::{pools::unusable_pool, tenancy::Demands};
use self::{
    read::{Group, Manifest},
    report::Report,
};
use super::spec::{Bfd, Spec};
use crate::api::{
    Cluster, Findings, Key, Severity, Table, View,
    gateway::{
        CONVERSION, KUBE_OVN, V1, V2, limits, schema,
        v2::{self, Gateway, TrafficPolicy},
    },
    views::Subnet,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The name of kube-ovn's default VPC.
    pub cluster_router: String,
}

impl Default for Config {
    fn default() -> Self {
        Self { cluster_router: "ovn-cluster".into() }
    }
}

/// Judges a stored gateway, and returns its parsed spec if it has no error.
///
/// Of two gateways that clash, only the younger gets the error. A subnet that is not routed and a pool with no usable
/// address are only warned of: an invalid gateway stops following its pods, so new ones would leave by their nodes.
/// The checks that can only advise the author are left to [`review`].
pub fn stored(gateway: &Gateway, cluster: &Cluster, config: &Config) -> (Option<Spec>, Findings) {
    let subject = Subject::new(gateway, Group::Postern, cluster, config);
    let mut report = Report::default();
    if let Some(note) = gateway.metadata.annotations.as_ref().and_then(|annotations| annotations.get(CONVERSION)) {
        read::unsupported(&serde_json::from_str(note).unwrap_or_default(), |_| report::annotation(), &mut report);
    }
    let spec = subject.parse(&mut report);
    routing::check_routed(&subject, &spec, Severity::Warning, &mut report);
    pools::check(&subject, &spec, Severity::Warning, &mut report);
    neighbours::check_addresses(&subject, true, &mut report);
    untranslated::check(&subject, &spec, true, &mut report);
    ((!report.findings.has_errors()).then_some(spec), report.findings)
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
        let findings = judge(&self.manifest, old.as_ref(), advise, cluster, config);
        let Some(old) = old else { return findings };
        crate::api::review::ratchet(findings, &judge(&old, None, false, cluster, config))
    }

    /// Judges the whole converted spec, not the edit. None if an update leaves the spec as it is.
    pub fn demands(&self, cluster: &Cluster, config: &Config) -> Option<Demands> {
        self.changes_spec().then(|| tenancy::demands(&self.manifest, cluster, config))
    }

    /// Whether it is a creation, or an update of the spec.
    pub fn changes_spec(&self) -> bool {
        !self.old.is_some_and(|old| same_spec(self.object, old))
    }
}

/// What is wrong with the form of a manifest: unknown fields and values of the wrong type, which conversion would lose.
pub fn misfits(object: &Value) -> Findings {
    Manifest::read(object).misfits
}

/// Fills in what the author left out. Unknown fields stay, and a second call changes nothing.
pub fn defaults(object: &mut Value, old: Option<&Value>, cluster: &Cluster, config: &Config) {
    // Otherwise removing a finalizer could turn into a change of the spec.
    if old.is_some_and(|old| old["spec"] == object["spec"]) {
        return;
    }
    let version = object["apiVersion"].as_str().unwrap_or_default().to_owned();
    let Some(spec) = object.get_mut("spec").filter(|spec| spec.is_object()) else { return };
    let set = |parent: &mut Value, field: &str, value: &str| {
        if parent.is_object() && !value.is_empty() && (parent[field].is_null() || parent[field] == "") {
            parent[field] = json!(value);
        }
    };
    match version.as_str() {
        V1 => shape::fill(spec, &schema::V1_SPEC),
        V2 => shape::fill(spec, &schema::V2_SPEC),
        // kube-ovn's `vpc` can change, so a subnet written here could turn wrong, and an edit restarts its pods.
        KUBE_OVN if old.is_none() && cluster.vpcs.named(&config.cluster_router).is_some() => {
            return set(spec, "vpc", &config.cluster_router);
        }
        _ => return,
    }
    set(spec, "vpc", &config.cluster_router);
    let subnet = default_subnet(spec["vpc"].as_str().unwrap_or_default(), cluster);
    if version == V1 { set(spec, "internalSubnet", subnet) } else { set(&mut spec["internal"], "subnet", subnet) }
}

/// Whether two manifests of one version hold the same spec, counting what rides in the conversion annotation.
fn same_spec(a: &Value, b: &Value) -> bool {
    let note = |object: &Value| object["metadata"]["annotations"][CONVERSION].clone();
    a["spec"] == b["spec"] && (a["apiVersion"] != V1 || note(a) == note(b))
}

fn judge(manifest: &Manifest, old: Option<&Manifest>, advise: bool, cluster: &Cluster, config: &Config) -> Findings {
    let mut findings = manifest.misfits.clone();
    if !manifest.readable {
        return findings;
    }
    let subject = Subject::new(&manifest.gateway, manifest.group, cluster, config);
    let mut report = Report::new(manifest.layout.clone());
    if let Some(old) = old.filter(|old| old.readable && subject.is_ours()) {
        update::check_immutable(&subject, &Subject::new(&old.gateway, old.group, cluster, config), &mut report);
    }
    let spec = subject.parse(&mut report);
    routing::check_routed(&subject, &spec, Severity::Error, &mut report);
    pools::check(&subject, &spec, Severity::Error, &mut report);
    neighbours::check_addresses(&subject, false, &mut report);
    untranslated::check(&subject, &spec, false, &mut report);
    if advise {
        routing::check_private(&subject, &spec, &mut report);
        sides::check_shared_provider(&subject, &mut report);
        balancing::check(&subject, &spec, &mut report);
        neighbours::check_overlaps(&subject, &spec, &mut report);
        placement::check_nodes(&subject, &spec, &mut report);
    }
    // A value that was taken out for its type is not also missing.
    let misfits: BTreeSet<&str> = manifest.misfits.iter().map(|misfit| misfit.field.as_str()).collect();
    let follows = |field: &str| {
        let ends = field.match_indices(['.', '[']).map(|(end, _)| end).chain([field.len()]);
        ends.into_iter().any(|end| misfits.contains(&field[..end]))
    };
    findings.extend(report.findings.into_iter().filter(|finding| !follows(&finding.field)));
    findings
}

fn vpc<'a>(spec: &'a v2::Spec, config: &'a Config) -> &'a str {
    spec.vpc.as_deref().filter(|name| !name.is_empty()).unwrap_or(&config.cluster_router)
}

/// Empty while it is not known.
fn default_subnet<'a>(vpc: &str, cluster: &'a Cluster) -> &'a str {
    cluster.vpcs.named(vpc).and_then(|vpc| vpc.default_subnet.as_deref()).unwrap_or_default()
}

fn internal_subnet<'a>(spec: &'a v2::Spec, cluster: &'a Cluster, config: &Config) -> &'a str {
    if spec.internal.subnet.is_empty() { default_subnet(vpc(spec, config), cluster) } else { &spec.internal.subnet }
}

/// Looks up the object that `field` refers to, and warns if it is known to be missing.
fn find<'a, T: View>(table: &'a Table<T>, key: &Key, field: &str, report: &mut Report) -> Option<&'a T> {
    let found = table.get(key).map(AsRef::as_ref);
    if found.is_none() && table.whole && !table.undecodable.contains_key(key) {
        report.warn(field, format_args!("{} {key} does not exist yet; the gateway waits for it", T::KIND.name));
    }
    found
}

fn find_named<'a, T: View>(table: &'a Table<T>, name: &str, field: &str, report: &mut Report) -> Option<&'a T> {
    syntax::name(name).map_err(|reason| report.error(field, reason)).ok()?;
    find(table, &Key::global(name), field, report)
}

/// The gateway under review, and what it is judged against.
struct Subject<'a> {
    key: Key,
    metadata: &'a ObjectMeta,
    spec: &'a v2::Spec,
    group: Group,
    cluster: &'a Cluster,
    config: &'a Config,
}

impl<'a> Subject<'a> {
    fn new(
        Gateway { metadata, spec, .. }: &'a Gateway,
        group: Group,
        cluster: &'a Cluster,
        config: &'a Config,
    ) -> Self {
        let key = Key::new(metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default());
        Self { key, metadata, spec, group, cluster, config }
    }

    fn is_ours(&self) -> bool {
        self.group == Group::Postern
    }

    fn vpc(&self) -> &'a str {
        vpc(self.spec, self.config)
    }

    fn internal_subnet(&self) -> &'a str {
        internal_subnet(self.spec, self.cluster, self.config)
    }

    fn subnet(&self, name: &str, field: &str, report: &mut Report) -> Option<&'a Subnet> {
        find_named(&self.cluster.subnets, name, field, report)
    }

    fn check_in_vpc(&self, name: &str, subnet: &Subnet, field: &str, report: &mut Report) {
        let (theirs, ours) = (subnet.vpc_or(&self.config.cluster_router), report::Quoted(self.vpc()));
        if theirs != ours.0 {
            report.error(
                field,
                format_args!("subnet {name} is in VPC {theirs}; choose one in the gateway's VPC, {ours}"),
            );
        }
    }

    /// Applies every rule that looks at no other gateway. The result is sound only if no error was reported.
    fn parse(&self, report: &mut Report) -> Spec {
        let spec = self.spec;
        let vpc = find_named(&self.cluster.vpcs, self.vpc(), "spec.vpc", report);
        let replicas = within(spec.replicas.unwrap_or(1), 0, limits::REPLICAS, "spec.replicas", report);
        let (internal, external) = sides::parse(self, replicas, report);
        let traffic = traffic::parse(spec);
        traffic::check(self, &traffic, report);
        if spec.traffic_policy == TrafficPolicy::Local && self.vpc() != self.config.cluster_router {
            let default = &self.config.cluster_router;
            report.error(
                "spec.trafficPolicy",
                format_args!("Local works only in the default VPC, {default}; use Cluster"),
            );
        }
        let bfd = Bfd {
            min_rx: within(spec.bfd.min_rx.unwrap_or(1000), 1, limits::BFD_INTERVAL_MS, "spec.bfd.minRX", report),
            min_tx: within(spec.bfd.min_tx.unwrap_or(1000), 1, limits::BFD_INTERVAL_MS, "spec.bfd.minTX", report),
            multiplier: within(spec.bfd.multiplier.unwrap_or(3), 1, u8::MAX, "spec.bfd.multiplier", report),
        };
        if let Some(vpc) = vpc.filter(|vpc| spec.bfd.enabled && vpc.bfd_port.is_none()) {
            let fix = if vpc.wants_bfd_port {
                "until it has, traffic flows without BFD"
            } else {
                "set spec.bfdPort on the Vpc"
            };
            report.warn("spec.bfd.enabled", format_args!("VPC {} has no BFD port yet; {fix}", self.vpc()));
        }
        let workload = workload::parse(self, report);
        placement::check_namespace(self, report);
        Spec {
            vpc: self.vpc().into(),
            replicas,
            internal,
            external,
            balancing: spec.balancing,
            traffic_policy: spec.traffic_policy,
            when_unavailable: spec.when_unavailable,
            bfd: spec.bfd.enabled.then_some(bfd),
            workload,
            ..traffic
        }
    }
}

/// Returns `value`, or reports it and returns `least`.
fn within<T>(value: i32, least: T, most: T, field: &str, report: &mut Report) -> T
where
    T: TryFrom<i32> + PartialOrd + Copy + std::fmt::Display,
{
    T::try_from(value).ok().filter(|value| (least..=most).contains(value)).unwrap_or_else(|| {
        report.error(field, format_args!("must be from {least} to {most}, not {value}"));
        least
    })
}
