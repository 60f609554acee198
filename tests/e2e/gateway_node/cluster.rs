//! A throwaway API server with three nodes.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lab::{Json, Kind, Run, Sandbox, eventually};
use serde_json::{Value, json};

pub const CRD: &str = "gateways.multicluster.crd.antrea.io";
pub const GATEWAY: Kind = Kind("multicluster.crd.antrea.io/v1alpha1", "gateways");
pub const NAMESPACE: &str = "kube-system";
pub const AGENT: &str = "system:serviceaccount:kube-system:antrea-agent";
pub const CANDIDATE: &str = "multicluster.antrea.io/gateway";
pub const OVERRIDE: &str = "multicluster.antrea.io/gateway-ip";
pub const MANAGE: &str = "modules.gatewayNode.mode=manage";
pub const A_WHILE: Duration = Duration::from_secs(1);

pub fn manifest(name: &str, address: &str) -> Value {
    json!({
        "apiVersion": GATEWAY.0, "kind": "Gateway", "metadata": {"name": name},
        "gatewayIP": address, "internalIP": "10.0.0.9",
    })
}

pub struct Cluster(pub Sandbox);

impl Cluster {
    /// Has the Ready, annotated nodes `b` at 10.0.0.2 and `c` at 10.0.0.3, and `a`, which is not annotated.
    pub fn with_nodes(sandbox: Sandbox) -> Result<Self> {
        let this = Self(sandbox);
        for (name, number) in [("a", 1), ("b", 2), ("c", 3)] {
            // The API server records who writes an object only if it has a field from the start.
            this.0.api.create(
                Kind::NODE,
                "",
                &json!({"metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}}}),
            )?;
            this.address(name, number)?;
            this.ready(name, "True")?;
            this.annotate(name, CANDIDATE, (name != "a").then_some("true"))?;
        }
        Ok(this)
    }

    pub fn address(&self, node: &str, number: u8) -> Result<()> {
        let addresses = json!([
            {"type": "InternalIP", "address": format!("10.0.0.{number}")},
            {"type": "InternalIP", "address": format!("fd00::{number}")},
            {"type": "ExternalIP", "address": format!("203.0.113.{number}")},
        ]);
        self.0.api.patch_status(Kind::NODE, "", node, &json!({"addresses": addresses})).map(drop)
    }

    pub fn ready(&self, node: &str, status: &str) -> Result<()> {
        let status = json!({"conditions": [{"type": "Ready", "status": status}]});
        self.0.api.patch_status(Kind::NODE, "", node, &status).map(drop)
    }

    pub fn annotate(&self, node: &str, key: &str, value: Option<&str>) -> Result<()> {
        self.0.api.patch(Kind::NODE, "", node, &json!({"metadata": {"annotations": {key: value}}})).map(drop)
    }

    /// Each Gateway is given as its name, `gatewayIP` and `internalIP`.
    pub fn gateways(&self) -> Result<Vec<String>> {
        let line = |it: &Value| format!("{} {} {}", it.name(), it["gatewayIP"].text(), it["internalIP"].text());
        Ok(self.0.api.list(GATEWAY, NAMESPACE, "")?.iter().map(line).collect())
    }

    pub fn has(&self, wanted: &[&str]) -> Result<()> {
        let present = self.gateways()?;
        ensure!(present == wanted, "they are {present:?}");
        Ok(())
    }

    pub fn until(&self, wanted: &[&str]) -> Result<()> {
        eventually(&format!("the Gateways are {wanted:?}"), || self.has(wanted))
    }

    pub fn gateway(&self, name: &str) -> Result<Value> {
        self.0.api.get(GATEWAY, NAMESPACE, name)
    }

    /// Runs kubectl as a user whom RBAC allows everything, so that only the webhook can refuse.
    pub fn as_user(&self, user: &str, arguments: &[&str], input: &str) -> Result<String> {
        let mut kubectl = self.0.server.command("kubectl");
        kubectl.args(["--as", user, "--as-group=system:masters", "--namespace", NAMESPACE]).args(arguments).feed(input)
    }

    pub fn edit(&self, name: &str, patch: &Value) -> Result<()> {
        self.as_user(AGENT, &["patch", CRD, name, "--type=merge", "--patch", &patch.to_string()], "").map(drop)
    }

    pub fn until_refused(&self, user: &str, name: &str, address: &str, reason: &str) -> Result<()> {
        let gateway = manifest(name, address);
        eventually(&format!("{user} is told {reason:?}"), || {
            let answer = self.as_user(user, &["create", "--dry-run=server", "-f-"], &gateway.to_string());
            let refusal = answer.err().context("it was admitted")?.to_string();
            ensure!(refusal.contains(reason), "{refusal}");
            Ok(())
        })
    }
}
