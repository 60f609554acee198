//! What the chart's objects do in an API server.

use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    release::{CRD, GATEWAYS, Release, VALIDATING, YEAR, bundles, gateway, self_managed},
    replica::Replica,
    tools::{CHART, NAMESPACE, REQUIRED, eventually, render, until},
};

const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/postern-system/deployments/postern";

/// Starts a replica, and stops it once it has written the bundles, so that it cannot hide their loss.
async fn inject_bundles(cluster: &Cluster) {
    let replica = Replica::start(self_managed(cluster, YEAR, YEAR)).await;
    until("the bundles are written", async || replica.certificates.ready()).await;
    assert!(bundles(cluster).await.iter().all(|bundle| bundle.len() == 1));
    cluster.run("kubectl", &["wait", "--for=condition=Established", "crd", "--all"], "").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn applying_the_chart_again_changes_nothing_and_keeps_every_bundle() {
    let cluster = Cluster::start().await;
    let manifests = render(&["monitoring.dashboard.enabled=true", "ovn.tls.secretName=ovn"]).await.unwrap();
    cluster.apply(&manifests).await;
    inject_bundles(&cluster).await;

    let columns = "--output=custom-columns=KIND:.kind,VERSION:.metadata.resourceVersion";
    let versions = async || cluster.run("kubectl", &["get", "--filename=-", columns], &manifests).await.unwrap();
    let before = (versions().await, bundles(&cluster).await);
    for force in ["--force-conflicts=false", "--force-conflicts=true", "--force-conflicts=false"] {
        cluster.run("kubectl", &["apply", "--server-side", force, "--filename=-"], &manifests).await.unwrap();
        assert_eq!(versions().await, before.0);
        assert_eq!(bundles(&cluster).await, before.1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_keeps_the_bundles_and_the_agent_and_an_uninstall_keeps_the_crd() {
    let cluster = Cluster::start().await;
    let helm = async |arguments: &[&str]| cluster.run("helm", arguments, "").await.unwrap();
    let container = async || cluster.get(DEPLOYMENT).await.unwrap()["spec"]["template"]["spec"]["containers"][0].take();
    helm(&["install", "postern", CHART, REQUIRED]).await;
    inject_bundles(&cluster).await;
    let (before, uid) = (bundles(&cluster).await, cluster.get(CRD).await.unwrap()["metadata"]["uid"].take());

    helm(&["upgrade", "postern", CHART, "--reset-then-reuse-values", "--set=image.tag=next"]).await;
    let container = container().await;
    assert_eq!(container["image"], "localhost/postern:next");
    assert!(container["args"].as_array().unwrap().contains(&json!("--agent-image=localhost/postern:agent")));
    assert_eq!(bundles(&cluster).await, before);

    helm(&["uninstall", "postern"]).await;
    assert!(cluster.get(VALIDATING).await.unwrap_err().contains("not found"));
    helm(&["install", "postern", CHART, REQUIRED]).await;
    let metadata = cluster.get(CRD).await.unwrap()["metadata"].take();
    assert_eq!((&metadata["uid"], &metadata["deletionTimestamp"]), (&uid, &Value::Null));
}

#[tokio::test(flavor = "multi_thread")]
async fn with_no_replica_only_changes_to_our_gateways_specs_wait() {
    let release = Release::install(&[]).await;
    let cluster = &release.cluster;
    drop(release.start(|| self_managed(cluster, YEAR, YEAR)).await);
    until("the replicas have stopped", async || release.call_webhooks().await.is_err()).await;

    let stored = format!("{GATEWAYS}/stored");
    let replicas = json!({"spec": {"replicas": 2}});
    for (method, path, body, webhook) in [
        ("POST", GATEWAYS, &gateway("new"), "mutate"),
        ("PATCH", &stored, &replicas, "mutate"),
        ("PATCH", &stored, &json!({"metadata": {"annotations": {"postern.dev/other": "x"}}}), "mutate"),
        ("PATCH", &format!("{stored}/scale"), &replicas, "validate"),
    ] {
        let error = cluster.send(method, path, body).await.unwrap_err();
        assert!(error.contains(&format!("gateways.{webhook}.postern.dev")), "{body}: {error}");
        assert!(error.contains("failed calling webhook"), "{body}: {error}");
    }

    let metadata = json!({"labels": {"a": "b"}, "annotations": {"postern.dev/paused": "true", "note": "x"}});
    cluster.send("PATCH", &stored, &json!({"metadata": metadata})).await.unwrap();
    cluster.send("PATCH", &format!("{stored}/status"), &json!({"status": {"replicas": 1}})).await.unwrap();
    assert_eq!(cluster.get(GATEWAYS).await.unwrap()["items"].as_array().unwrap().len(), 1);
    cluster.send("DELETE", &stored, &Value::Null).await.unwrap();
    cluster.send("PATCH", &stored, &json!({"metadata": {"finalizers": null}})).await.unwrap();
    assert!(cluster.get(&stored).await.unwrap_err().contains("not found"));

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "vpc-egress-gateways.kubeovn.io"},
        "spec": {
            "group": "kubeovn.io", "scope": "Namespaced",
            "names": {"kind": "VpcEgressGateway", "plural": "vpc-egress-gateways"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    cluster.apply(&definition.to_string()).await;
    let path = format!("/apis/kubeovn.io/v1/namespaces/{NAMESPACE}/vpc-egress-gateways");
    eventually("kube-ovn's kind is served", async || cluster.get(&path).await).await;
    let theirs = json!({"apiVersion": "kubeovn.io/v1", "kind": "VpcEgressGateway", "metadata": {"name": "theirs"}});
    cluster.send("POST", &path, &theirs).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn each_mode_grants_what_it_needs_and_no_more() {
    const MODES: [&str; 4] = ["off", "admit", "observe", "manage"];
    // The first mode that may do it, if any.
    let actions = [
        (Some("off"), "patch", "", "secrets", "postern-ca"),
        (Some("admit"), "watch", "kubeovn.io", "subnets", ""),
        (Some("admit"), "get", "postern.dev", "vpcegressgateways", "any"),
        (Some("admit"), "get", "kubeovn.io", "vpc-egress-gateways", "any"),
        (Some("admit"), "create", "authorization.k8s.io", "subjectaccessreviews", ""),
        (Some("observe"), "list", "", "pods", ""),
        (Some("observe"), "update", "coordination.k8s.io", "leases", "postern"),
        (Some("manage"), "patch", "postern.dev", "vpcegressgateways", "any"),
        (Some("manage"), "patch", "", "pods", "any"),
        (Some("manage"), "create", "apps", "deployments", ""),
        (None, "get", "", "secrets", "other"),
        (None, "create", "postern.dev", "vpcegressgateways", ""),
        (None, "update", "coordination.k8s.io", "leases", "other"),
        (None, "patch", "kubeovn.io", "vpc-egress-gateways", "any"),
        (None, "patch", "admissionregistration.k8s.io", "validatingwebhookconfigurations", "other"),
    ];
    let cluster = Cluster::start().await;
    for (rank, mode) in MODES.iter().enumerate() {
        cluster.apply(&render(&[&format!("modules.egress.mode={mode}")]).await.unwrap()).await;
        for (first, verb, group, resource, name) in actions {
            let review = json!({"spec": {
                "user": format!("system:serviceaccount:{NAMESPACE}:postern"),
                "resourceAttributes":
                    {"namespace": NAMESPACE, "verb": verb, "group": group, "resource": resource, "name": name},
            }});
            let wanted = first.is_some_and(|first| MODES[..=rank].contains(&first));
            until(&format!("{verb} {resource} is allowed={wanted} in mode {mode}"), async || {
                let answer = cluster.send("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await;
                answer.unwrap()["status"]["allowed"] == wanted
            })
            .await;
        }
    }
    for (verb, resource) in [("create", "deployments"), ("patch", "deployments"), ("create", "pods")] {
        let account = format!("--as=system:serviceaccount:{NAMESPACE}:postern");
        let answer =
            cluster.run("kubectl", &["auth", "can-i", verb, resource, "--namespace=default", &account], "").await;
        assert!(answer.is_err(), "it may {verb} {resource} in another namespace");
    }
}
