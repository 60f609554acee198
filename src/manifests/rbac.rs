//! The permissions that each setting of the chart grants to the controller.

mod grant;
mod multicluster;

use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1::PolicyRule;

use self::grant::{Grant, WATCH, on, rule};
use crate::{
    api::{
        Filter, KindLoader, View,
        egress_pool::EgressPool,
        gateway::v2::Gateway,
        views::{self, KubeOvnController},
    },
    egress::{ADMISSION_INPUTS, PLANNING_INPUTS, hold_webhooks, names},
    runtime::step::Mode,
};

/// The chart puts the release's name in its place.
const RELEASE: &str = "$release";
/// Keyed as the chart's `rbac.yaml` asks for them. A setting that is not listed grants nothing.
pub(super) fn grants() -> BTreeMap<&'static str, Grant> {
    let mut grants = BTreeMap::from([
        ("certificates.injectCABundle", bundles()),
        ("certificates.selfManaged", authority()),
        ("process", process()),
        ("lease", lease()),
        ("kubeOvn.settings", of_kube_ovn("apps", "deployments", KubeOvnController::NAME)),
        ("kubeOvn.endpoints", of_kube_ovn("", "services", KubeOvnController::NORTHBOUND_SERVICE)),
        ("kubeOvn.certificates", of_kube_ovn("", "secrets", KubeOvnController::TLS_SECRET)),
        ("preflight", preflight()),
        ("cloudRoutes.observe", cloud_routes(false)),
        ("cloudRoutes.manage", cloud_routes(true)),
        ("egress.admit", admit()),
        ("egress.observe", observe()),
        ("egress.manage", manage()),
        ("networks.admit", networks(Mode::Admit)),
        ("networks.observe", networks(Mode::Observe)),
        ("networks.manage", networks(Mode::Manage)),
    ]);
    grants.extend(multicluster::grants());
    grants
}

fn bundles() -> Grant {
    let verbs = &["get", "list", "watch", "patch"];
    let everywhere = vec![
        named(RELEASE, rule("admissionregistration.k8s.io", "mutatingwebhookconfigurations", verbs)),
        named(&hold_webhooks::name(RELEASE), on::<views::MutatingWebhooks>(verbs)),
        named(RELEASE, rule("admissionregistration.k8s.io", "validatingwebhookconfigurations", verbs)),
        named(&Gateway::KIND.resource(), rule("apiextensions.k8s.io", "customresourcedefinitions", verbs)),
    ];
    Grant { everywhere, ..Grant::default() }
}

fn authority() -> Grant {
    let secrets = rule("", "secrets", &["get", "list", "watch", "create", "patch"]);
    Grant { own_namespace: vec![named(&format!("{RELEASE}-ca"), secrets)], ..Grant::default() }
}

/// Always granted.
fn process() -> Grant {
    let own_namespace = vec![
        // The other replicas' addresses.
        rule("discovery.k8s.io", "endpointslices", &["list"]),
        named(&crate::runtime::key_secret::name(RELEASE), rule("", "secrets", &["list", "watch", "create", "patch"])),
        // The settings that it publishes for the command line.
        named(&crate::runtime::published::name(RELEASE), rule("", "configmaps", &["patch"])),
    ];
    Grant { own_namespace, ..Grant::default() }
}

/// Granted when any module observes or manages.
fn lease() -> Grant {
    let own_namespace = vec![
        // RBAC cannot limit a POST by name.
        rule("coordination.k8s.io", "leases", &["create"]),
        named(RELEASE, rule("coordination.k8s.io", "leases", &["get", "update"])),
    ];
    // Other releases are known by a label on theirs.
    Grant { own_namespace, everywhere: vec![rule("rbac.authorization.k8s.io", "clusterroles", &["list"])] }
}

/// By name, so that the chart puts no object into kube-ovn's namespace.
fn of_kube_ovn(group: &str, resource: &str, name: &str) -> Grant {
    Grant { everywhere: vec![named(name, rule(group, resource, &["get"]))], ..Grant::default() }
}

/// For the hook's own service account, which is deleted when it has run.
fn preflight() -> Grant {
    let everywhere = vec![
        named(KubeOvnController::NAME, on::<views::Deployment>(&["list"])),
        named("multus-daemon-config", rule("", "configmaps", &["list"])),
        named("kube-ovn-webhook", rule("admissionregistration.k8s.io", "validatingwebhookconfigurations", &["list"])),
        rule("apps", "daemonsets", &["list"]),
        on::<views::Node>(&["list"]),
        on::<views::Subnet>(&["list"]),
        on::<views::Vpc>(&["list"]),
    ];
    Grant { everywhere, ..Grant::default() }
}

/// The cloud's Secret is mounted, so it needs no rule.
fn cloud_routes(manage: bool) -> Grant {
    let mut everywhere = vec![on::<views::Node>(WATCH)];
    if manage {
        everywhere
            .extend([rule("", "nodes/status", &["patch"]), rule("events.k8s.io", "events", &["create", "patch"])]);
    }
    let verbs: &[_] = if manage { &["get", "create", "patch"] } else { &["get"] };
    let record = named(&crate::cloud_routes::Record::name(RELEASE), rule("", "configmaps", verbs));
    Grant { everywhere, own_namespace: vec![record] }
}

fn admit() -> Grant {
    let mut everywhere: Vec<_> = ADMISSION_INPUTS.iter().map(watching).collect();
    everywhere.extend([
        // A request to scale holds only the count, so admission gets the gateway.
        on::<Gateway>(&["get"]),
        on::<views::KubeOvnGateway>(&["get"]),
        rule("authorization.k8s.io", "subjectaccessreviews", &["create"]),
    ]);
    Grant { everywhere, ..Grant::default() }
}

fn observe() -> Grant {
    let mut grant = admit();
    grant.everywhere.extend(PLANNING_INPUTS.iter().map(watching));
    grant
}

fn watching(KindLoader { kind, filter, .. }: &KindLoader) -> PolicyRule {
    let rule = rule(kind.group, kind.plural, WATCH);
    if let Filter::Named((_, name)) = filter { named(name, rule) } else { rule }
}

fn manage() -> Grant {
    let gateways =
        |subresource, verbs| rule(Gateway::KIND.group, &format!("{}/{subresource}", Gateway::KIND.plural), verbs);
    let mut grant = observe();
    grant.everywhere.extend([
        on::<Gateway>(&["patch"]),
        gateways("status", &["get", "patch"]),
        rule(EgressPool::KIND.group, "egresspools/status", &["patch"]),
        // Two labels, by which a namespace from a backup is known.
        on::<views::Namespace>(&["patch"]),
        // Only to empty and remove a Deployment that is in its gateway's namespace, as format 1 has it.
        rule("apps", "deployments/scale", &["patch"]),
        on::<views::Deployment>(&["delete"]),
        on::<views::Budget>(&["delete"]),
        // They reserve egress addresses.
        on::<views::Vip>(&["create", "patch", "delete"]),
        // A held pod's gate and the agent's settings. A pod on a dead node holds its addresses until it is gone.
        on::<views::Pod>(&["patch", "delete"]),
        named(&hold_webhooks::name(RELEASE), on::<views::MutatingWebhooks>(&["list", "watch", "patch"])),
        // For the pod's readiness gate.
        rule("", "pods/status", &["patch"]),
        rule("events.k8s.io", "events", &["create", "patch"]),
    ]);
    grant.own_namespace.extend([
        on::<views::Deployment>(&["get", "create", "patch"]),
        on::<views::Budget>(&["get", "create", "patch"]),
        // Only ever as a dry run, of a change to the chart's agent values.
        on::<views::Pod>(&["create"]),
        // An agent's log says whether it holds the egress addresses, and how its probe goes.
        rule("", "pods/log", &["get"]),
        // Flow records and metrics, which have no other way out of a custom VPC. Newer API servers ask for both verbs.
        rule("", "pods/portforward", &["get", "create"]),
        // Only an event says why a pod's sandbox cannot be made.
        rule("", "events", &["list"]),
        named(&names::removal(RELEASE), rule("", "configmaps", &["create", "patch"])),
    ]);
    grant
}

fn networks(mode: Mode) -> Grant {
    // A Subnet of kube-ovn has a switch of its own name, which no Network may take.
    let mut everywhere = vec![on::<views::Network>(WATCH), on::<views::Subnet>(WATCH)];
    if mode == Mode::Manage {
        everywhere.extend([
            on::<views::Network>(&["patch"]),
            rule(views::Network::KIND.group, "networks/status", &["patch"]),
            rule("events.k8s.io", "events", &["create", "patch"]),
        ]);
    }
    Grant { everywhere, ..Grant::default() }
}

fn named(name: &str, rule: PolicyRule) -> PolicyRule {
    PolicyRule { resource_names: Some(vec![name.to_owned()]), ..rule }
}
