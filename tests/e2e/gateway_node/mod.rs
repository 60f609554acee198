//! The `gateway_node` module against a throwaway API server. The tests play the kubelets and Antrea's agent.

mod leadership;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lab::{Json, Kind, Run, Sandbox, eventually, throughout};
use serde_json::{Value, json};

use crate::turn;

const CRD: &str = "gateways.multicluster.crd.antrea.io";
const GATEWAY: Kind = Kind("multicluster.crd.antrea.io/v1alpha1", "gateways");
const NAMESPACE: &str = "kube-system";
const AGENT: &str = "system:serviceaccount:kube-system:antrea-agent";
const CANDIDATE: &str = "multicluster.antrea.io/gateway";
const OVERRIDE: &str = "multicluster.antrea.io/gateway-ip";
const MANAGE: &str = "modules.gatewayNode.mode=manage";
const A_WHILE: Duration = Duration::from_secs(1);

fn manifest(name: &str, address: &str) -> Value {
    json!({
        "apiVersion": GATEWAY.0, "kind": "Gateway", "metadata": {"name": name},
        "gatewayIP": address, "internalIP": "10.0.0.9",
    })
}

struct Cluster(Sandbox);

impl Cluster {
    /// Has the Ready, annotated nodes `b` at 10.0.0.2 and `c` at 10.0.0.3, and `a`, which is not annotated.
    fn with_nodes(sandbox: Sandbox) -> Result<Self> {
        let this = Self(sandbox);
        for (name, number) in [("a", 1), ("b", 2), ("c", 3)] {
            this.0.api.create(Kind::NODE, "", &json!({"metadata": {"name": name}}))?;
            this.address(name, number)?;
            this.ready(name, "True")?;
            this.annotate(name, CANDIDATE, (name != "a").then_some("true"))?;
        }
        Ok(this)
    }

    fn address(&self, node: &str, number: u8) -> Result<()> {
        let addresses = json!([
            {"type": "InternalIP", "address": format!("10.0.0.{number}")},
            {"type": "InternalIP", "address": format!("fd00::{number}")},
            {"type": "ExternalIP", "address": format!("203.0.113.{number}")},
        ]);
        self.0.api.patch_status(Kind::NODE, "", node, &json!({"addresses": addresses})).map(drop)
    }

    fn ready(&self, node: &str, status: &str) -> Result<()> {
        let status = json!({"conditions": [{"type": "Ready", "status": status}]});
        self.0.api.patch_status(Kind::NODE, "", node, &status).map(drop)
    }

    fn annotate(&self, node: &str, key: &str, value: Option<&str>) -> Result<()> {
        self.0.api.patch(Kind::NODE, "", node, &json!({"metadata": {"annotations": {key: value}}})).map(drop)
    }

    /// Each Gateway is given as its name, `gatewayIP` and `internalIP`.
    fn has(&self, wanted: &[&str]) -> Result<()> {
        let line = |it: &Value| format!("{} {} {}", it.name(), it["gatewayIP"].text(), it["internalIP"].text());
        let present: Vec<_> = self.0.api.list(GATEWAY, NAMESPACE, "")?.iter().map(line).collect();
        ensure!(present == wanted, "they are {present:?}");
        Ok(())
    }

    fn until(&self, wanted: &[&str]) -> Result<()> {
        eventually(&format!("the Gateways are {wanted:?}"), || self.has(wanted))
    }

    fn gateway(&self, name: &str) -> Result<Value> {
        self.0.api.get(GATEWAY, NAMESPACE, name)
    }

    /// Runs kubectl as a user whom RBAC allows everything, so that only the webhook can refuse.
    fn as_user(&self, user: &str, arguments: &[&str], input: &str) -> Result<String> {
        let mut kubectl = self.0.server.command("kubectl");
        kubectl.args(["--as", user, "--as-group=system:masters", "--namespace", NAMESPACE]).args(arguments).feed(input)
    }

    fn edit(&self, name: &str, patch: &Value) -> Result<()> {
        self.as_user(AGENT, &["patch", CRD, name, "--type=merge", "--patch", &patch.to_string()], "").map(drop)
    }

    fn until_refused(&self, user: &str, name: &str, address: &str, reason: &str) -> Result<()> {
        let gateway = manifest(name, address);
        eventually(&format!("{user} is told {reason:?}"), || {
            let answer = self.as_user(user, &["create", "--dry-run=server", "-f-"], &gateway.to_string());
            let refusal = answer.err().context("it was admitted")?.to_string();
            ensure!(refusal.contains(reason), "{refusal}");
            Ok(())
        })
    }
}

#[test]
fn one_ready_node_holds_the_gateway_through_failure_edits_and_restarts() -> Result<()> {
    let _turn = turn::sandbox();
    let cluster = Cluster::with_nodes(Sandbox::start()?)?;
    let postern = cluster.0.serve(&[MANAGE])?;
    postern.until_logged(&format!("install any CRD that is missing module=\"gateway_node\" missing=[\"{CRD}\"]"))?;
    cluster.0.define(&[CRD])?;
    cluster.until(&["b 10.0.0.2 10.0.0.2"])?;
    assert_eq!(cluster.gateway("b")?["serviceCIDR"], "10.96.0.0/24");
    assert_eq!(postern.metric("postern_gateway_node_eligible")?, 2);

    // Failover, and no failback, not even to a lower name.
    cluster.ready("b", "Unknown")?;
    cluster.until(&["c 10.0.0.3 10.0.0.3"])?;
    cluster.ready("b", "True")?;
    cluster.annotate("a", CANDIDATE, Some("true"))?;
    cluster.edit("c", &json!({"wireGuard": {"publicKey": "key"}}))?;
    cluster.address("c", 33)?;
    let held = ["c 10.0.0.33 10.0.0.33"];
    cluster.until(&held)?;
    assert_eq!(postern.metric("postern_gateway_node_active{node=\"c\"}")?, 1);

    cluster.edit("c", &json!({"gatewayIP": "10.9.9.9", "serviceCIDR": "10.9.0.0/16"}))?;
    cluster.until(&held)?;
    let repaired = cluster.gateway("c")?;
    assert_eq!(
        (&repaired["serviceCIDR"], &repaired["wireGuard"]["publicKey"]),
        (&json!("10.96.0.0/24"), &json!("key"))
    );
    // Antrea's own clean-up does this when the cluster leaves its ClusterSet.
    cluster.0.api.delete(GATEWAY, NAMESPACE, "c")?;
    cluster.until(&held)?;

    let before = cluster.gateway("c")?;
    drop(postern);
    let postern = cluster.0.serve(&[MANAGE])?;
    postern.until_logged("reconciling")?;
    throughout(A_WHILE, "the restart changes nothing", || {
        ensure!(cluster.gateway("c")? == before && postern.metric("postern_writes_total")? == 0);
        Ok(())
    })?;

    // The successor waits until the old Gateway has gone.
    cluster.0.api.patch(GATEWAY, NAMESPACE, "c", &json!({"metadata": {"finalizers": ["example.com/hold"]}}))?;
    cluster.0.api.delete(Kind::NODE, "", "c")?;
    cluster.0.until_event(NAMESPACE, "GatewayTerminating", "example.com/hold")?;
    cluster.has(&held)?;
    cluster.0.api.patch(GATEWAY, NAMESPACE, "c", &json!({"metadata": {"finalizers": null}}))?;
    cluster.until(&["a 10.0.0.1 10.0.0.1"])
}

#[test]
fn addresses_follow_the_precedence_and_the_override() -> Result<()> {
    let _turn = turn::sandbox();
    let cluster = Cluster::with_nodes(Sandbox::start()?)?;
    cluster.0.define(&[CRD])?;
    let range = "modules.gatewayNode.serviceCIDR=10.100.0.0/16";
    let postern = cluster.0.serve(&[MANAGE, range, "modules.gatewayNode.precedence=external"])?;
    cluster.until(&["b 203.0.113.2 10.0.0.2"])?;
    assert_eq!(cluster.gateway("b")?["serviceCIDR"], "10.100.0.0/16");

    cluster.annotate("b", OVERRIDE, Some("198.51.100.2"))?;
    cluster.until(&["b 198.51.100.2 10.0.0.2"])?;
    cluster.annotate("b", OVERRIDE, Some("west"))?;
    cluster.until(&["c 203.0.113.3 10.0.0.3"])?;
    cluster.0.until_event("default", "InvalidGatewayNode", "gateway-ip: \"west\" is not an IP address")?;
    cluster.annotate("b", OVERRIDE, None)?;
    cluster.ready("b", "False")?;

    drop(postern);
    let _postern = cluster.0.serve(&[MANAGE, range])?;
    cluster.until(&["c 10.0.0.3 10.0.0.3"])?;
    cluster.annotate("c", CANDIDATE, None)?;
    cluster.until(&[])
}

#[test]
fn lesser_modes_refuse_bad_gateways_and_write_none() -> Result<()> {
    let _turn = turn::sandbox();
    let cluster = Cluster::with_nodes(Sandbox::start()?)?;
    cluster.0.define(&[CRD])?;
    let postern = cluster.0.serve(&["modules.gatewayNode.mode=observe"])?;
    postern.until_logged("create Gateway kube-system/b")?;
    assert_eq!(postern.metric("postern_pending_changes")?, 1);
    assert_eq!(postern.metric("postern_writes_total")?, 0);
    cluster.has(&[])?;

    drop(postern);
    let _postern = cluster.0.serve(&["modules.gatewayNode.mode=admit"])?;
    cluster.until_refused(AGENT, "a", "10.0.0.300", "gatewayIP: \"10.0.0.300\" is not an IP address")?;
    for user in ["admin", "system:serviceaccount:default:antrea-agent"] {
        cluster.until_refused(user, "a", "10.0.0.1", "may not write Gateways")?;
    }
    cluster.as_user(AGENT, &["create", "-f-"], &manifest("a", "10.0.0.1").to_string())?;
    cluster.until_refused(AGENT, "b", "10.0.0.2", "Gateway kube-system/a exists")?;
    let refusal = cluster.0.api.patch(GATEWAY, NAMESPACE, "a", &json!({"wireGuard": {"publicKey": "other"}}));
    assert!(refusal.is_err_and(|error| error.to_string().contains("may not write Gateways")));

    // A webhook configuration that appears after the start gets its CA too.
    let configurations = Kind("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations");
    let mut webhooks = cluster.0.api.get(configurations, "", "postern")?["webhooks"].take();
    webhooks[0]["clientConfig"]["caBundle"].take();
    webhooks[0]["name"] = "late.validate.postern.dev".into();
    cluster.0.api.delete(configurations, "", "postern")?;
    cluster.0.api.create(configurations, "", &json!({"metadata": {"name": "postern"}, "webhooks": webhooks}))?;
    eventually("the new webhook answers", || {
        let answer =
            cluster.0.api.patch(GATEWAY, NAMESPACE, "a", &json!({"gatewayIP": format!("10.1.0.{}", fastrand::u8(..))}));
        let refusal = answer.err().context("it was admitted")?.to_string();
        ensure!(refusal.contains("\"late.validate.postern.dev\" denied"), "{refusal}");
        Ok(())
    })
}

#[test]
fn postern_check_refuses_a_second_gateway() -> Result<()> {
    let _turn = turn::sandbox();
    let gateways = ["a", "b"].map(|name| manifest(name, "10.0.0.1"));
    let said = lab::check(&[], &gateways)?;
    assert!(matches!(&*said, [only] if only.starts_with("metadata.name: Gateway default/a exists")), "{said:?}");
    Ok(())
}
