//! `postern serve` finds the database through kube-ovn, with the chart's default values and rights.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use lab::{Json, Kind, Postern, RELEASE_NAMESPACE, Sandbox, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{authority::Authority, server::Server};

fn run_kube_ovn(sandbox: &Sandbox, namespace: &str, server: &Server, flags: &[&str]) -> Result<()> {
    let variables = [
        ("ENABLE_SSL", server.endpoint().starts_with("ssl:").to_string()),
        ("OVN_DB_IPS", server.address.ip().to_string()),
        ("KUBE_OVN_NB_PORT", server.address.port().to_string()),
    ];
    let env = variables.map(|(name, value)| json!({"name": name, "value": value}));
    let (labels, container) =
        (json!({"app": "ovn"}), json!({"name": "main", "image": "none", "args": flags, "env": env}));
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": namespace, "name": "kube-ovn-controller"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}},
    });
    sandbox.server.apply(&deployment.to_string())
}

/// Gives kube-ovn's Secret a new CA, and leaves the server's files in `folder`.
fn renew(sandbox: &Sandbox, name: &str, folder: &Path) -> Result<crate::authority::Files> {
    let files = Authority::new(name).issue(folder, "ovn");
    let [ca, cert, key] = [&files.ca, &files.cert, &files.key].map(|file| fs::read_to_string(file).unwrap());
    let metadata = json!({"namespace": "kube-system", "name": "kube-ovn-tls"});
    let data = json!({"cacert": ca, "cert": cert, "key": key});
    sandbox
        .server
        .apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}).to_string())?;
    Ok(files)
}

fn until_status(postern: &Postern, what: &str, holds: impl Fn(&Value) -> bool) -> Result<()> {
    eventually(what, || {
        let status: Value = postern.get("/status")?.parse()?;
        ensure!(holds(&status), "{status}");
        Ok(())
    })
}

fn until_connected(postern: &Postern, server: &Server) -> Result<()> {
    let address = server.address.to_string();
    until_status(postern, "it is connected", |it| {
        it["backends"]["ovn"] == true && it["northbound"].text().ends_with(&address)
    })
}

#[test]
fn the_database_is_found_and_followed_through_a_new_ca_and_a_move_but_not_to_a_tenants() -> Result<()> {
    let (sandbox, tenants, folder) = (Sandbox::start()?, Server::start(), TempDir::new()?);
    run_kube_ovn(&sandbox, "default", &tenants, &[])?;
    let postern = sandbox.serve(&["modules.egress.mode=manage"])?;
    let lacks = |words: &'static str| move |it: &Value| it["northboundMissing"].text().contains(words);
    until_status(
        &postern,
        "it waits",
        lacks("there is no Deployment kube-system/kube-ovn-controller; install kube-ovn"),
    )?;

    let files = renew(&sandbox, "first", folder.path())?;
    sandbox.api.patch(Kind::SECRET, "kube-system", "kube-ovn-tls", &json!({"data": {"key": null}}))?;
    let mut server = Server::with_tls(&files.ca, &files.cert, &files.key);
    run_kube_ovn(&sandbox, "kube-system", &server, &[])?;
    until_status(&postern, "it names the key", lacks("the Secret kube-system/kube-ovn-tls has no key key"))?;

    for name in ["second", "third"] {
        server.stop();
        until_status(&postern, "it has lost the server", |it| it["backends"]["ovn"] == false)?;
        renew(&sandbox, name, folder.path())?;
        server.restart();
        until_connected(&postern, &server)?;
    }

    // The first still runs, so only its place in the list can end that session.
    let mut moved = Server::start();
    run_kube_ovn(&sandbox, "kube-system", &moved, &[])?;
    until_connected(&postern, &moved)?;
    postern.until_logged("it is no longer listed")?;
    moved.stop();
    until_status(&postern, "it has lost the new server", |it| it["backends"]["ovn"] == false)?;
    assert!(!postern.log().contains(&tenants.address.to_string()) && !postern.log().contains("PRIVATE KEY"));
    Ok(())
}

#[test]
fn the_router_and_the_ranges_are_kube_ovns_unless_given_and_a_change_ends_the_process() -> Result<()> {
    let (sandbox, server) = (Sandbox::start()?, Server::start());
    let flags = ["--cluster-router=main", "--node-local-dns-ip=10.96.0.53", "--non-primary-cni-mode=true"];
    run_kube_ovn(&sandbox, "default", &server, &flags)?;
    let until_settings = |wanted: Value| {
        eventually("the settings are published", || {
            let map = sandbox.api.get(Kind("v1", "configmaps"), RELEASE_NAMESPACE, "postern-settings")?;
            let settings =
                map["data"]["settings.json"].text().parse::<Value>()?["modules"]["egress"]["settings"].take();
            let found =
                json!([settings["admit"]["clusterRouter"], settings["clusterCidrs"], settings["nonPrimaryCni"]]);
            ensure!(found == wanted, "{found}");
            Ok(())
        })
    };
    let values = ["modules.egress.mode=admit", "ovn.namespace=default", "clusterCIDRs={192.0.2.0/24}"];
    let mut postern = sandbox.serve(&values)?;
    until_settings(json!(["main", ["10.96.0.53/32", "192.0.2.0/24"], true]))?;

    run_kube_ovn(&sandbox, "default", &server, &["--cluster-router=other"])?;
    assert!(postern.until_ended()?.success());
    postern.resume()?;
    until_settings(json!(["other", ["192.0.2.0/24"], false]))?;
    drop(postern);

    let _postern = sandbox.serve(&[values[0], values[1], "ovn.clusterRouter=given"])?;
    until_settings(json!(["given", [], false]))
}

#[test]
fn without_an_answer_about_kube_ovn_the_process_lives_and_is_not_ready() -> Result<()> {
    let mut sandbox = Sandbox::start()?;
    let mut postern = sandbox.serve(&["modules.egress.mode=admit"])?;
    postern.kill()?;
    sandbox.server.stop();
    postern.resume()?;
    eventually("it lives", || postern.get("/healthz"))?;
    assert!(postern.get("/readyz").unwrap_err().to_string().contains("waiting for the API server"));
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(postern.pid().try_into()?), nix::sys::signal::SIGTERM)?;
    assert!(postern.until_ended()?.success());
    postern.resume()?;
    sandbox.server.resume()?;
    eventually("it is ready", || postern.get("/readyz")).map(drop)
}
