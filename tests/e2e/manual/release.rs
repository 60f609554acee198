//! The lab's release is removed, and installed again, by the commands of `docs/install.md`.

use anyhow::{Context, Result};
use lab::{Gateway, Json, Kind, NORTHBOUND, RELEASE_NAMESPACE, Scope, Undo, eventually};
use serde_json::json;

use super::{assert_says, has_rows, ledger::Use, terminal::Terminal, unpauser};
use crate::turn;

const PAGE: &str = "install.md";
const CRD: &str = "vpcegressgateways.postern.dev";

/// Has rows, and needs no pods.
fn idle_gateway(scope: &Scope) -> Result<Gateway> {
    let spec = "{external: {subnet: external}, replicas: 0, whenUnavailable: DropFromCreation, \
                sources: [{cidrs: [10.255.0.0/24]}]}";
    let gateway = eventually("the webhooks answer", || scope.gateway("payments", spec))?;
    eventually("the gateway has rows", || has_rows(&gateway, true))?;
    Ok(gateway)
}

#[test]
fn postern_is_uninstalled_installed_and_upgraded() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    lab.require_none(Kind::GATEWAY)?;
    let scope = lab.scope("manual")?;
    let mut terminal = Terminal::open(&lab, Use::Release, &scope.name)?;
    let owner = lab.clone();
    let unlabel = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": null}}});
    let unlabel = Undo::new(move || owner.api().patch(Kind::NAMESPACE, "", RELEASE_NAMESPACE, &unlabel).map(drop));
    let restore = Undo::all([unlabel, lab.reinstaller()?]);

    // To `cleanup`, a paused gateway is one whose controller is gone.
    let gateway = idle_gateway(&scope)?;
    let unpause = unpauser(&lab, &gateway);
    scope.kubectl(&["annotate", "pveg/payments", "postern.dev/paused=true"])?;
    assert_says(&terminal.follow(PAGE, "postern cleanup")?, &["(dry run)\n", "remove the finalizer\n"]);
    has_rows(&gateway, false)?;
    unpause.now()?;
    eventually("the rows are back", || has_rows(&gateway, true))?;

    terminal.follow(PAGE, "helm uninstall")?;
    has_rows(&gateway, false)?;
    lab.api().get(Kind::DEFINITION, "", CRD).context("the CRD must outlive the release")?;
    lab.api().get(Kind::SECRET, RELEASE_NAMESPACE, "postern-ca").context("the CA must outlive the release")?;
    terminal.follow(PAGE, "kubectl delete crd")?;
    assert_eq!(lab.api().find(Kind::DEFINITION, "", CRD)?, None);

    let rendered =
        terminal.follow_with("README.md", "helm install", &[("helm install", "helm install --dry-run=server")])?;
    assert_says(&rendered, &[&format!("--ovn-northbound={NORTHBOUND}"), "--agent-image=lab.local/postern:"]);
    let values = terminal.unread.take(PAGE, "# values.yaml")?;
    terminal.write("values.yaml", &values.text)?;
    terminal.follow(PAGE, "helm install")?;
    let gateway = idle_gateway(&scope)?;

    assert_says(&terminal.follow(PAGE, "helm upgrade")?, &["REVISION: 2"]);
    let deployment = eventually("the Deployment exists", || gateway.deployment()?.context("it does not"))?;
    assert!(!terminal.follow(PAGE, "postern.dev/image=rolling")?.contains(deployment.name()));
    terminal.unread.finish()?;
    restore.now()
}
