//! `gateway_node` and Antrea's multi-cluster controller.

use std::fs;

use anyhow::{Context, Result};
use lab::{Json, Kind, Sandbox, eventually, throughout};
use serde_json::json;

use super::{Original, QUIET, SEEDS, define, program, until_alike, until_quiet};
use crate::{
    gateway_node::cluster::{CANDIDATE, CRD, Cluster, MANAGE, NAMESPACE, OVERRIDE},
    turn,
};

const RANGE: &str = "modules.gatewayNode.serviceCIDR=10.96.0.0/24";

/// One API server is the member and the leader of its cluster set. Antrea's own webhook is installed.
fn start(cluster: &Cluster, precedence: &str) -> Result<Original> {
    let Cluster(sandbox) = cluster;
    define(sandbox, "antrea")?;
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    let (token, kubeconfig) = sandbox.server.account(NAMESPACE, "antrea-mc-controller", &everything)?;
    let ca = fs::read_to_string(sandbox.server.folder().join("server.crt"))?;
    let leader = json!({"clusterID": "leader", "secret": "leader", "server": sandbox.server.url()});
    let set = |namespace: &str, id: &str| {
        json!({
            "apiVersion": "multicluster.crd.antrea.io/v1alpha2", "kind": "ClusterSet", "metadata": {"namespace": namespace, "name": "set"},
            "spec": {"clusterID": id, "leaders": [leader], "namespace": "default"},
        })
    };
    let service = json!({"namespace": NAMESPACE, "name": "antrea-mc-webhook-service"});
    let rule = json!({"apiGroups": ["multicluster.crd.antrea.io"], "apiVersions": ["v1alpha1"], "operations": ["CREATE", "UPDATE"], "resources": ["gateways"]});
    let mut client = json!({"service": service});
    json_patch::merge(
        &mut client["service"],
        &json!({"port": 9443, "path": "/validate-multicluster-crd-antrea-io-v1alpha1-gateway"}),
    );
    let labels = json!({"app": "antrea", "served-by": "antrea-mc-controller", "role": "member"});
    let items = json!([
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": NAMESPACE, "name": "leader"}, "stringData": {"token": token, "ca.crt": ca}},
        {"apiVersion": "v1", "kind": "Service", "metadata": service, "spec": {"type": "ExternalName", "externalName": "127.0.0.1"}},
        {
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "antrea", "labels": labels},
            "webhooks": [{"name": "vgateway.kb.io", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": client, "rules": [rule]}],
        },
        set(NAMESPACE, "west"),
        set("default", "leader"),
    ]);
    sandbox.server.apply(&json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())?;
    let config = json!({
        "apiVersion": "multicluster.crd.antrea.io/v1alpha1", "kind": "MultiClusterConfig", "serviceCIDR": "10.96.0.0/24",
        "gatewayIPPrecedence": precedence, "webhook": {"host": "127.0.0.1", "port": 9443},
    });
    fs::write(sandbox.server.folder().join("antrea.json"), config.to_string())?;
    let mut command = program("antrea-mc-controller", &kubeconfig)?;
    Original::start(command.args(["member", "--config=antrea.json"]).env("POD_NAMESPACE", NAMESPACE), sandbox)
}

fn address(cluster: &Cluster, node: &str, number: u8, is_public: bool) -> Result<()> {
    let mut addresses = vec![json!({"type": "InternalIP", "address": format!("10.0.0.{number}")})];
    addresses.extend(is_public.then(|| json!({"type": "ExternalIP", "address": format!("203.0.113.{number}")})));
    cluster.0.api.patch_status(Kind::NODE, "", node, &json!({"addresses": addresses})).map(drop)
}

/// Its nodes have only IPv4, and only `b` has the annotation.
fn cluster() -> Result<Cluster> {
    let cluster = Cluster::with_nodes(Sandbox::start()?)?;
    ["a", "b", "c"].into_iter().zip(1..).try_for_each(|(node, number)| address(&cluster, node, number, true))?;
    cluster.annotate("c", CANDIDATE, None)?;
    Ok(cluster)
}

#[test]
#[ignore = "needs POSTERN_ORIGINALS"]
fn the_same_history_gives_the_same_gateway() -> Result<()> {
    let _turn = turn::quiet_sandbox();
    for (seed, precedence) in SEEDS.into_iter().zip(["internal", "external", "external"]) {
        let both = [cluster()?, cluster()?];
        let _antrea = start(&both[0], precedence)?;
        both[1].0.define(&[CRD])?;
        let precedence = format!("modules.gatewayNode.precedence={precedence}");
        let observer = both[0].0.serve(&["modules.gatewayNode.mode=observe", RANGE, &precedence])?;
        let _postern = both[1].0.serve(&[MANAGE, RANGE, &precedence])?;
        observer.until_logged("reconciling")?;
        let (mut random, mut last, mut moves) = (fastrand::Rng::with_seed(seed), Vec::new(), 0);
        eventually("both have begun", || both.iter().try_for_each(|it| it.gateway("b").map(drop)))?;
        for step in 0..60 {
            // Antrea fails over to any candidate, so there are only two.
            let (node, change, is_on, number) =
                (["b", "c"][random.usize(..2)], random.u8(..4), random.u8(..3) > 0, random.u8(2..200));
            for cluster in &both {
                match change {
                    0 => cluster.ready(node, if is_on { "True" } else { "False" }),
                    1 => cluster.annotate(node, CANDIDATE, is_on.then_some("true")),
                    2 => address(cluster, node, number, is_on),
                    _ => cluster.annotate(
                        node,
                        OVERRIDE,
                        [None, None, Some("198.51.100.7"), Some("west")][usize::from(number % 4)],
                    ),
                }?;
            }
            let what = format!("step {step} of seed {seed}, change {change} of {node}");
            let now = until_alike(&what, &observer, || {
                // Both may not have begun, and so still agree.
                let written = [both[0].gateways()?, both[1].gateways()?];
                throughout(QUIET / 25, "nothing changes", || {
                    (written == [both[0].gateways()?, both[1].gateways()?]).then_some(()).context("it did")
                })?;
                Ok(written)
            })?;
            moves += usize::from(std::mem::replace(&mut last, now) != last);
        }
        eprintln!("seed {seed}: the Gateway changed {moves} times");
        assert!(moves >= 5, "the history compares little");
    }
    Ok(())
}

#[test]
#[ignore = "needs POSTERN_ORIGINALS"]
fn manage_leaves_antreas_gateway_alone_and_a_selector_makes_antrea_fail_over() -> Result<()> {
    let _turn = turn::quiet_sandbox();
    let cluster = cluster()?;
    let _antrea = start(&cluster, "internal")?;
    cluster.until(&["b 10.0.0.2 10.0.0.2"])?;
    let postern = cluster.0.serve(&[MANAGE, RANGE])?;
    assert_eq!(until_quiet(&postern)?, 0);

    // Here the two differ: Antrea keeps a node that says false, and takes an IPv6 address.
    let before = cluster.gateway("b")?;
    cluster.annotate("b", CANDIDATE, Some("false"))?;
    cluster.0.until_event(NAMESPACE, "RivalWriter", "vgateway.kb.io")?;
    throughout(QUIET, "Antrea's Gateway stays", || {
        (cluster.gateway("b")? == before).then_some(()).context("it has changed")
    })?;
    assert_eq!(postern.metric("postern_contested_objects")?, 1);
    drop(postern);
    let webhooks = Kind("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations");
    cluster.0.api.delete(webhooks, "", "postern")?;
    cluster.address("b", 2)?;
    cluster.until(&["b fd00::2 fd00::2"])?;
    address(&cluster, "b", 2, true)?;

    for node in ["a", "c"] {
        cluster.0.api.patch(Kind::NODE, "", node, &json!({"metadata": {"labels": {"edge": "west"}}}))?;
    }
    let postern = cluster.0.serve(&[MANAGE, "modules.gatewayNode.nodeSelector.edge=west"])?;
    cluster.until(&["a 10.0.0.1 10.0.0.1"])?;
    for (failing, successor) in [("a", "c 10.0.0.3 10.0.0.3"), ("c", "a 10.0.0.1 10.0.0.1")].repeat(5) {
        cluster.ready(failing, "False")?;
        cluster.until(&[successor])?;
        cluster.ready(failing, "True")?;
    }
    until_quiet(&postern)?;
    let nodes = cluster.0.api.list(Kind::NODE, "", "")?;
    assert_eq!(nodes.iter().map(|node| node.annotation(CANDIDATE)).collect::<Vec<_>>(), ["true", "", ""]);
    assert_eq!(postern.metric("postern_contested_objects")?, 0);
    cluster.has(&["a 10.0.0.1 10.0.0.1"])
}
