//! The main job in one screen. Each step checks what it shows.

use anyhow::{Result, ensure};

use crate::addresses::OUTSIDE_V4;
use crate::gateway::Gateway;
use crate::handle::Lab;
use crate::scope::Scope;

const NAMESPACE: &str = "demo";
const ADDRESS: &str = "198.51.100.99";

fn spec(address: &str) -> String {
    format!(
        "external: {{subnet: external, ips: [{address}]}}
sources:
  - pods:
      namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: {NAMESPACE}}}}}
      podSelector: {{matchLabels: {{app: api}}}}"
    )
}

fn indented(text: &str) {
    text.trim_end().lines().for_each(|line| println!("   {line}"));
}

pub fn show(lab: &Lab) -> Result<()> {
    Scope::clear(lab, NAMESPACE)?;
    // Kept, so that there is something to look at afterwards.
    let scope = std::mem::ManuallyDrop::new(lab.scope_named(NAMESPACE)?);

    println!("\n1. Without a gateway, a pod leaves the cluster with its node's address.");
    let pod = scope.pod("api").label("app", "api").start()?;
    pod.until_seen_as_node(OUTSIDE_V4)?;
    println!("   {OUTSIDE_V4} sees {} as {} ({})", pod.target(), pod.seen_as(OUTSIDE_V4)?, pod.node.name);

    println!("\n2. kubectl apply refuses a gateway with a mistyped address.");
    let refusal = scope.refusal(&Gateway::manifest("payments", &spec("198.51.10.99")))?;
    ensure!(refusal.contains("spec.external.ips"), "the gateway was refused for another reason: {refusal}");
    indented(&refusal);

    println!("\n3. The corrected gateway becomes Ready.");
    indented(&spec(ADDRESS));
    scope.gateway("payments", &spec(ADDRESS))?.ready()?;
    println!();
    indented(&scope.kubectl(&["get", "vpcegressgateways.postern.dev"])?);

    println!("\n4. The same pod now leaves with the gateway's address.");
    pod.until_seen_as(OUTSIDE_V4, ADDRESS.parse()?)?;
    println!("   {OUTSIDE_V4} sees {} as {}", pod.target(), pod.seen_as(OUTSIDE_V4)?);

    let env = lab.folder().join("env");
    println!(
        "\nThe lab is still running. Try `. {}; lab seen demo/api`, and end it with `make lab-down`.",
        env.display()
    );
    Ok(())
}
