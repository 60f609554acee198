//! The command line against the lab: what it says must be what the webhook does and what packets do.

mod check;
mod explain;
mod kube_ovn_gateway;
mod migration;
mod plan;
pub mod status;

use std::{io::Write, process::Stdio};

use anyhow::{Context, Result};
use lab::Lab;
use serde_json::Value;

/// The `sources` of a gateway for the pods of the test's namespace that are labelled `exit: gateway`.
const LABELLED: &str = "sources: [{pods: {\
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}, podSelector: {matchLabels: {exit: gateway}}}}]";

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.out).with_context(|| format!("{self:?}"))
    }
}

/// Runs `postern` with space-separated arguments and the lab's kubeconfig.
pub fn postern(lab: &Lab, arguments: &str, input: &str) -> Result<Ran> {
    run(lab, lab.command(Lab::postern()), arguments, input)
}

/// The same, with OVN's programs on its PATH.
pub fn postern_with_ovn_tools(lab: &Lab, arguments: &str) -> Result<Ran> {
    let mut command = lab.command(Lab::postern());
    command.env("PATH", format!("{}:{}", lab.folder().join("cache/tools").display(), std::env::var("PATH")?));
    run(lab, command, arguments, "")
}

fn run(lab: &Lab, mut command: std::process::Command, arguments: &str, input: &str) -> Result<Ran> {
    command.args(arguments.split_whitespace()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = lab.control().enter(|| Ok(command.spawn()?))?;
    child.stdin.take().context("no pipe")?.write_all(input.as_bytes())?;
    let output = child.wait_with_output()?;
    Ok(Ran {
        code: output.status.code(),
        out: String::from_utf8(output.stdout)?,
        err: String::from_utf8(output.stderr)?,
    })
}
