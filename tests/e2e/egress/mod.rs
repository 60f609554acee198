//! The main job: chosen pods leave through a gateway, and the status says why when they do not.

#![allow(clippy::unwrap_used, reason = "helpers fail the test that calls them")]

mod access;
mod addresses;
mod cluster_traffic;
mod status;
mod traffic;
mod webhook;

use std::net::IpAddr;

use anyhow::{Result, ensure};
use lab::{Gateway, Pod, eventually};

/// The `sources` of a gateway for the pods of the test's namespace that are labelled `exit: gateway`.
const LABELLED: &str = "sources: [{pods: {
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}, podSelector: {matchLabels: {exit: gateway}}}}]";

/// A spec on the external subnet, with [`LABELLED`] sources and these other fields in YAML's flow style.
pub fn spec(fields: &str) -> String {
    format!("{{external: {{subnet: external}}, {LABELLED}, {fields}}}")
}

/// Waits until the gateway is Ready, and the outside host sees the pod with one of its addresses.
pub fn until_carried(pod: &Pod, gateway: &Gateway, server: IpAddr) -> Result<()> {
    gateway.ready()?;
    let addresses = gateway.external_like(server)?;
    eventually(&format!("{} leaves by the gateway", pod.name), || {
        let seen = pod.seen_as(server)?;
        ensure!(addresses.contains(&seen), "it is seen as {seen}, and not as one of {addresses:?}");
        Ok(())
    })
}
