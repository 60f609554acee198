//! Certificates that someone else issues, mounted as the kubelet mounts a Secret.

use std::{fs, os::unix::fs::symlink};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::CertificateDer;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    release::{CRD, Release, SERVER_NAME, VALIDATING, bundles},
    replica::Replica,
    tools::until,
};

type Authority = CertifiedIssuer<'static, KeyPair>;

fn authority(name: &str) -> Authority {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

struct Mount(TempDir);

impl Mount {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        for name in ["tls.crt", "tls.key", "ca.crt"] {
            symlink(format!("..data/{name}"), folder.path().join(name)).unwrap();
        }
        Self(folder)
    }

    /// Swaps in a new certificate, with its own key or with another.
    fn issue(&self, authority: &Authority, right_key: bool) -> CertificateDer<'static> {
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new([SERVER_NAME.to_owned()]).unwrap().signed_by(&key, authority).unwrap();
        let key = if right_key { key } else { KeyPair::generate().unwrap() };
        let version = TempDir::new_in(&self.0).unwrap().keep();
        for (name, text) in [("tls.crt", leaf.pem()), ("tls.key", key.serialize_pem()), ("ca.crt", authority.pem())] {
            fs::write(version.join(name), text).unwrap();
        }
        symlink(version, self.0.path().join("..next")).unwrap();
        fs::rename(self.0.path().join("..next"), self.0.path().join("..data")).unwrap();
        leaf.der().clone()
    }
}

fn all_show(replicas: &[Replica], leaf: &CertificateDer) -> bool {
    replicas.iter().all(|replica| replica.shown().last() == Some(leaf))
}

#[tokio::test(flavor = "multi_thread")]
async fn files_that_change_are_served_and_no_request_fails() {
    let release = Release::install(&["certificates.source=secret", "certificates.secret.name=own"]).await;
    let (mount, first, second) = (Mount::new(), authority("first"), authority("second"));
    let mut leaves = vec![mount.issue(&first, true)];
    let replicas = release.start(|| release.files(mount.0.path())).await;
    release.keep_calling_until("the first is served", async || all_show(&replicas, &leaves[0])).await;

    for (authority, what) in [(&first, "the renewed one is served"), (&second, "the one of a new CA is served")] {
        let leaf = mount.issue(authority, true);
        release.keep_calling_until(what, async || all_show(&replicas, &leaf)).await;
        leaves.push(leaf);
    }
    let both = [first.der().clone(), second.der().clone()];
    assert!(bundles(&release.cluster).await.iter().all(|bundle| *bundle == both));
    assert!(replicas.iter().all(|replica| replica.shown() == leaves));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_ca_is_not_served_until_it_is_in_every_bundle() {
    const ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/postern";
    let release = Release::install(&["certificates.source=secret", "certificates.secret.name=own"]).await;
    let (cluster, mount) = (&release.cluster, Mount::new());
    let old = mount.issue(&authority("first"), true);
    let replicas = release.start(|| release.files(mount.0.path())).await;

    let rules = cluster.get(ROLE).await.unwrap()["rules"].take();
    let others = rules.as_array().unwrap().iter().filter(|rule| rule["resources"][0] != "customresourcedefinitions");
    cluster.send("PATCH", ROLE, &json!({"rules": others.collect::<Vec<_>>()})).await.unwrap();
    let read = || axum::http::Request::get(CRD).body(Vec::new()).unwrap();
    until("the CRD is out of reach", async || cluster.postern.request_text(read()).await.is_err()).await;

    let new = mount.issue(&authority("second"), true);
    let sizes = async || bundles(cluster).await.map(|bundle| bundle.len());
    release
        .keep_calling_until("all bundles but the CRD's have it", async || {
            sizes().await == [1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2]
        })
        .await;
    assert!(all_show(&replicas, &old));

    cluster.send("PATCH", ROLE, &json!({"rules": rules})).await.unwrap();
    release.keep_calling_until("the new one is served", async || all_show(&replicas, &new)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn unusable_files_leave_the_last_good_certificate_in_service_and_trusted() {
    let release = Release::install(&["certificates.source=secret", "certificates.secret.name=own"]).await;
    let (mount, authority) = (Mount::new(), authority("only"));
    let good = mount.issue(&authority, true);
    let replicas = release.start(|| release.files(mount.0.path())).await;
    let before = bundles(&release.cluster).await;

    mount.issue(&authority, false);
    // The bundle's return shows that a pass has run since the files went bad.
    release.cluster.send("DELETE", VALIDATING, &Value::Null).await.unwrap();
    release.cluster.apply(&release.manifests).await;
    until("the bundle is back", async || bundles(&release.cluster).await == before).await;
    release.wait_for_webhooks().await;
    release.keep_calling_until("both have answered", async || true).await;
    assert!(all_show(&replicas, &good));

    let mended = mount.issue(&authority, true);
    release.keep_calling_until("the mended files are served", async || all_show(&replicas, &mended)).await;
}
