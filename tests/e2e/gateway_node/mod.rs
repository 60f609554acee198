//! The `gateway_node` module against a throwaway API server. The tests play the kubelets and Antrea's agent.

pub mod cluster;
mod leadership;

use anyhow::{Context, Result, ensure};
use lab::{Json, Kind, Sandbox, eventually, throughout};
use serde_json::json;

use self::cluster::{A_WHILE, AGENT, CANDIDATE, CRD, Cluster, GATEWAY, MANAGE, NAMESPACE, OVERRIDE, manifest};
use crate::turn;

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

#[test]
fn a_selector_keeps_the_annotation_on_one_ready_node_and_the_commands_follow() -> Result<()> {
    let _turn = turn::sandbox();
    let cluster = Cluster::with_nodes(Sandbox::start()?)?;
    let says = |command: &str, code, parts: &[&str]| {
        cluster.0.until_says(&format!("{command} --module gateway-node"), code, parts)
    };
    says("preflight", 1, &["install Antrea's multi-cluster CRDs"])?;
    cluster.0.define(&[CRD])?;
    says("preflight", 0, &["gatewayNode:\n    mode: manage"])?;
    for (node, address) in [("a", "10.0.0.1"), ("b", "10.0.0.2")] {
        cluster.0.api.patch(Kind::NODE, "", node, &json!({"metadata": {"labels": {"edge": "west"}}}))?;
        cluster.0.api.patch_status(
            Kind::NODE,
            "",
            node,
            &json!({"addresses": [{"type": "InternalIP", "address": address}]}),
        )?;
    }
    let until_annotated = |wanted: &[&str]| {
        eventually(&format!("{wanted:?} have the annotation"), || {
            let nodes = cluster.0.api.list(Kind::NODE, "", "")?;
            let annotated: Vec<_> =
                nodes.iter().filter(|it| !it.annotation(CANDIDATE).is_empty()).map(Json::name).collect();
            ensure!(annotated == wanted, "{annotated:?} have");
            Ok(())
        })
    };
    let postern = cluster.0.serve(&[MANAGE, "modules.gatewayNode.nodeSelector.edge=west"])?;
    until_annotated(&["b"])?;
    cluster.ready("b", "False")?;
    until_annotated(&["a"])?;
    cluster.has(&[])?;
    says("explain a", 1, &["Node a is chosen, and antrea-mc-controller has not made its Gateway"])?;
    says("explain b", 1, &["Node b is not eligible: it is not Ready"])?;
    says("explain c", 0, &["it lacks the label edge=west of modules.gatewayNode.nodeSelector"])?;
    cluster.ready("b", "True")?;
    cluster.as_user(AGENT, &["create", "-f-"], &manifest("a", "10.0.0.1").to_string())?;
    cluster.0.until_says("status", 1, &["manage, 2 of 2 nodes in order"])?;
    until_annotated(&["a"])?;

    drop(postern);
    says("cleanup --all", 0, &["remove the annotation of node a"])?;
    until_annotated(&[])?;
    cluster.has(&["a 10.0.0.1 10.0.0.9"])
}

#[test]
fn a_gateway_that_a_rival_keeps_changing_is_given_up() -> Result<()> {
    let _turn = turn::sandbox();
    let cluster = Cluster::with_nodes(Sandbox::start()?)?;
    cluster.0.define(&[CRD])?;
    let postern = cluster.0.serve(&[MANAGE])?;
    for _ in 0..5 {
        cluster.until(&["b 10.0.0.2 10.0.0.2"])?;
        cluster.edit("b", &json!({"gatewayIP": "10.9.9.9"}))?;
    }
    cluster.0.until_event("default", "RivalWriter", "update Gateway kube-system/b 4 times")?;
    throughout(A_WHILE, "the rival's value stays", || cluster.has(&["b 10.9.9.9 10.0.0.2"]))?;
    assert_eq!(postern.metric("postern_contested_objects")?, 1);
    cluster.ready("b", "False")?;
    cluster.until(&["c 10.0.0.3 10.0.0.3"])?;
    assert_eq!(postern.metric("postern_contested_objects")?, 0);
    drop(postern);
    cluster.0.until_says("cleanup --all --module gateway-node", 0, &["delete Gateway kube-system/c"])?;
    cluster.has(&[])
}
