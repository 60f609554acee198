//! Beside a kube-ovn that would delete the rows of Networks, and the module's commands.

use anyhow::Result;
use serde_json::json;

use super::{
    server::Server,
    stage::{Stage, plain},
};
use crate::turn;

fn run_kube_ovn(stage: &Stage, flag: &str) -> Result<()> {
    let labels = json!({"app": "kube-ovn-controller"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "none", "args": [flag]}]}});
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "kube-system", "name": "kube-ovn-controller"},
        "spec": {"selector": {"matchLabels": labels}, "template": pod},
    });
    stage.sandbox.server.apply(&deployment.to_string())
}

#[test]
fn on_kube_ovns_database_nothing_is_written_until_it_spares_other_rows() -> Result<()> {
    let _turn = turn::sandbox();
    let stage = Stage::new()?;
    let switches = |ovn: &Server| ovn.nbctl("--bare --columns=name list Logical_Switch");
    let says = |command: &str, code, parts: &[&str]| {
        stage.sandbox.until_says(&format!("{command} --module networks"), code, parts)
    };
    stage.ovn.nbctl("create Logical_Switch name=join external_ids:vendor=kube-ovn");
    run_kube_ovn(&stage, "--enable-external-vpc=false")?;
    says("preflight", 0, &["kube-ovn's database will not do"])?;
    let postern = stage.serve("manage", &[])?;
    stage.create("default", &plain("blue", "10.1.0.0/24"))?;
    stage.sandbox.until_event("default", "SweptByKubeOvn", "--enable-external-vpc=true")?;
    says("explain blue", 1, &["is in CreateInternalError; its last warning: kube-ovn uses this database"])?;
    assert_eq!(switches(&stage.ovn).trim(), "join");
    drop(postern);

    let own = Server::start();
    let postern = stage.serve("manage", &[&format!("modules.networks.northbound={}", own.endpoint())])?;
    says("explain blue", 0, &["Network default/blue is Created", "Logical_Switch blue: subnet 10.1.0.0/24"])?;
    assert_eq!([switches(&stage.ovn).trim(), switches(&own).trim()], ["join", "blue"]);
    drop(postern);

    let cleanup = format!("cleanup --all --ovn-northbound {}", own.endpoint());
    let elsewhere = format!("cleanup --all --ovn-northbound {}", stage.ovn.endpoint());
    says(&elsewhere, 1, &["default/blue stays", "has no rows in this database"])?;
    own.nbctl("lsp-add blue pod");
    says(&cleanup, 1, &["default/blue stays", "still has ports attached"])?;
    own.nbctl("lsp-del pod");
    says(&cleanup, 0, &["delete Logical_Switch blue", "remove the finalizer"])?;
    assert_eq!(switches(&own).trim(), "");

    let _postern = stage.serve("manage", &[])?;
    run_kube_ovn(&stage, "--enable-external-vpc=true")?;
    stage.sandbox.until_says("status", 1, &["manage, 1 of 1 Network in order"])?;
    assert!(switches(&stage.ovn).contains("blue"));
    Ok(())
}
