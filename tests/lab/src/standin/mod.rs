//! A stand-in for the part of kube-ovn and Multus that Postern relies on. It knows nothing of Postern.
//!
//! ```text
//!   watches -> topology (Vpcs, Subnets) -> ipam (pods' addresses) -> rows -> OVN, then statuses and annotations
//!   containerd -> cni: waits for those annotations, and plugs the pod in
//! ```

pub mod cni;
pub mod controller;
mod ipam;
mod network_policies;
mod rows;
mod services;
mod topology;
mod transaction;

use std::net::IpAddr;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::api::{Json, Kind};
use crate::handle::Lab;
use crate::state::{State, setting};
use crate::wait::eventually;

const KUBECONFIG: &str = "/lab/kubeconfig";
/// The provider of the pod network.
const OVN: &str = "ovn";

/// Group, kind, plural, scope and short name.
const KINDS: [[&str; 5]; 7] = [
    ["kubeovn.io", "BgpConf", "bgp-confs", "Cluster", "bgpconf"],
    ["kubeovn.io", "Vpc", "vpcs", "Cluster", "vpc"],
    ["kubeovn.io", "Subnet", "subnets", "Cluster", "subnet"],
    ["kubeovn.io", "IPPool", "ippools", "Cluster", "ippool"],
    ["kubeovn.io", "Vip", "vips", "Cluster", "vip"],
    ["kubeovn.io", "VpcEgressGateway", "vpc-egress-gateways", "Namespaced", "veg"],
    [
        "k8s.cni.cncf.io",
        "NetworkAttachmentDefinition",
        "network-attachment-definitions",
        "Namespaced",
        "net-attach-def",
    ],
];

pub fn write_cni(state: &State) -> Result<()> {
    let plugins = json!({"cniVersion": "1.0.0", "name": "kube-ovn", "plugins": [{"type": "stand-in"}]});
    state.write("cni/config/stand-in.conflist", plugins.to_string())?;
    state.write_program("cni/bin/stand-in", "#!/bin/sh\nexec /lab/libexec/lab cni\n")
}

/// Installs the CRDs, and the default Vpc with its Subnets.
pub fn install(lab: &Lab) -> Result<()> {
    install_kinds(lab)?;
    eventually("the default Vpc is accepted", || lab.apply(include_str!("../../assets/network.yaml"))).map(drop)
}

/// Installs other projects' own CRDs from `$POSTERN_UPSTREAM`, and for each that it lacks one that accepts any fields.
fn install_kinds(lab: &Lab) -> Result<()> {
    if let Some(upstream) = setting("POSTERN_UPSTREAM") {
        let folder = upstream.join("crds").display().to_string();
        lab.kubectl(&["create", "-f", &folder]).context("cannot install $POSTERN_UPSTREAM/crds")?;
    }
    for definition in serde_json::from_str::<Value>(&kube_ovn_definitions())?["items"].items() {
        if lab.api().find(Kind::DEFINITION, "", definition.name())?.is_none() {
            lab.api().create(Kind::DEFINITION, "", definition)?;
        }
    }
    Ok(())
}

/// CRDs of kube-ovn's and Multus's kinds that accept any fields.
pub fn kube_ovn_definitions() -> String {
    let items = KINDS.map(|[group, kind, plural, scope, short]| {
        let mut version = json!({
            "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        });
        if kind == "VpcEgressGateway" {
            version["subresources"]["scale"] =
                json!({"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"});
        }
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group, "scope": scope, "versions": [version],
                "names": {"kind": kind, "plural": plural, "shortNames": [short]},
            },
        })
    });
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

/// The key of one of a provider's pod annotations.
fn key(provider: &str, name: &str) -> String {
    format!("{provider}.kubernetes.io/{name}")
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn addresses(text: &str) -> Result<Vec<IpAddr>> {
    list(text).map(|item| item.parse().with_context(|| format!("{item} is not an address"))).collect()
}

fn joined<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Whether an object has a selector's `matchLabels`. The stand-in reads no `matchExpressions`.
fn selects(selector: &Value, object: &Value) -> bool {
    let mut wanted = selector["matchLabels"].as_object().into_iter().flatten();
    wanted.all(|(name, value)| object["metadata"]["labels"][name] == *value)
}

/// How an OVN match names an address's family.
fn field(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ip4" } else { "ip6" }
}

/// A MAC address that follows from a name.
fn mac(name: &str) -> String {
    let digest = crate::state::sha256(name.as_bytes());
    format!("02:{}", joined((0..5).map(|index| &digest[index * 2..][..2]), ":"))
}

/// The namespace and name of each attachment that a pod asks Multus for.
fn attachments(pod: &Value) -> Vec<(String, String)> {
    let text = pod.annotation("k8s.v1.cni.cncf.io/networks");
    let named = |namespace: &str, name: &str| {
        let namespace = if namespace.is_empty() { pod["metadata"]["namespace"].text() } else { namespace };
        (namespace.to_owned(), name.to_owned())
    };
    if let Ok(entries) = serde_json::from_str::<Vec<Value>>(text) {
        return entries.iter().map(|entry| named(entry["namespace"].text(), entry["name"].text())).collect();
    }
    list(text)
        .map(|entry| entry.split_once('/').unwrap_or(("", entry)))
        .map(|(space, name)| named(space, name))
        .collect()
}
