//! Two replicas that share a CA of their own making.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{
    release::{
        Bundle, CRD, GATEWAYS, HOLDING, MUTATING, Release, VALIDATING, YEAR, bundles, decode, gateway, self_managed,
    },
    replica::Replica,
    tools::{eventually, until},
};

const SECRET: &str = "/api/v1/namespaces/postern-system/secrets/postern-ca";

async fn stored_ca(release: &Release) -> Bundle {
    decode(&release.cluster.get(SECRET).await.unwrap()["data"]["ca.crt"])
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_that_start_together_agree_on_one_ca() {
    let release = Release::install(&[]).await;
    let replicas = release.start(|| self_managed(&release.cluster, YEAR, YEAR)).await;
    release.keep_calling_until("both have answered", async || true).await;

    let ca = stored_ca(&release).await;
    assert_eq!(ca.len(), 1);
    assert!(bundles(&release.cluster).await.iter().all(|bundle| *bundle == ca));
    let [first, second] = replicas.each_ref().map(Replica::shown);
    assert_eq!((first.len(), second.len()), (1, 1), "a replica served under a CA that lost the race");
    assert_ne!(first, second, "the replicas share a key");

    let late = Replica::start(self_managed(&release.cluster, YEAR, YEAR)).await;
    until("a third replica is ready", async || late.certificates.ready()).await;
    assert_eq!(stored_ca(&release).await, ca);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_request_fails_while_leaves_and_the_ca_are_replaced() {
    let release = Release::install(&[]).await;
    let (ca_lifetime, leaf_lifetime) = (Duration::from_mins(1), Duration::from_secs(21));
    let replicas = release.start(|| self_managed(&release.cluster, ca_lifetime, leaf_lifetime)).await;
    let first = stored_ca(&release).await.remove(0);

    let renewed = async || replicas.iter().all(|replica| replica.shown().len() > 1);
    release.keep_calling_until("the leaves are renewed", renewed).await;
    let retired = async || bundles(&release.cluster).await.iter().all(|bundle| !bundle.contains(&first));
    release.keep_calling_until("the first CA has left every bundle", retired).await;
    assert!(replicas.iter().all(|replica| replica.certificates.ready()));
}

#[tokio::test(flavor = "multi_thread")]
async fn recreated_objects_get_their_bundle_back() {
    let release = Release::install(&[]).await;
    let cluster = &release.cluster;
    let _replicas = release.start(|| self_managed(cluster, YEAR, YEAR)).await;
    let before = bundles(cluster).await;

    cluster.send("PATCH", &format!("{GATEWAYS}/stored"), &json!({"metadata": {"finalizers": null}})).await.unwrap();
    for path in [VALIDATING, MUTATING, HOLDING, CRD] {
        cluster.send("DELETE", path, &Value::Null).await.unwrap();
        until("it is gone", async || cluster.get(path).await.is_err_and(|error| error.contains("not found"))).await;
    }
    assert!(!release.manifests.contains("caBundle"));
    cluster.apply(&release.manifests).await;

    until("the bundles are back", async || bundles(cluster).await == before).await;
    eventually("a gateway is stored", async || cluster.send("POST", GATEWAYS, &gateway("stored")).await).await;
    release.wait_for_webhooks().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_or_deleted_secret_is_replaced_and_no_request_fails() {
    let release = Release::install(&[]).await;
    let replicas = release.start(|| self_managed(&release.cluster, YEAR, YEAR)).await;

    let damage = json!({"data": {"ca.key": STANDARD.encode("not a key")}});
    for (method, body) in [("PATCH", damage), ("DELETE", Value::Null)] {
        release.keep_calling_until("both have answered", async || true).await;
        let (old, leaves) = (stored_ca(&release).await, replicas.each_ref().map(|replica| replica.shown().len()));
        release.cluster.send(method, SECRET, &body).await.unwrap();

        let moved = async || replicas.iter().zip(leaves).all(|(replica, leaves)| replica.shown().len() > leaves);
        release.keep_calling_until("both serve under a new CA", moved).await;
        let new = stored_ca(&release).await;
        assert_ne!(new, old, "after {method}");
        for bundle in bundles(&release.cluster).await {
            assert!(bundle.contains(&new[0]) && bundle.contains(&old[0]), "after {method}");
        }
    }
}
