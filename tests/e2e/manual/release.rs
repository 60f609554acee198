//! The lab's release is removed, and installed again, by the commands of `docs/install.md`.

use anyhow::{Context, Result};
use lab::{DEFAULT_VPC, Gateway, Json, Kind, Lab, RELEASE_NAMESPACE, Scope, Undo, eventually};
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

fn is_the_image_of_make_image(lab: &Lab) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut make = std::process::Command::new(lab.folder().join("libexec/lab"));
    make.args(["image", "example.com/postern:1"]).arg(folder.path().join("image.tar"));
    let id = lab::Run::run(make.env("POSTERN_BIN", Lab::postern()))?;
    let pods = lab.api().list(Kind::POD, RELEASE_NAMESPACE, lab::CONTROLLERS)?;
    let running: Vec<_> = pods.iter().map(|pod| pod["status"]["containerStatuses"][0]["imageID"].text()).collect();
    assert_eq!(running, [id.trim(); 2]);
    Ok(())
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

    // Preflight stops an install that could not work, and the same command then succeeds.
    let install = terminal.unread.take("README.md", "helm upgrade --install")?;
    let refusal = |terminal: &Terminal| {
        terminal.run_block(&install, &[]).err().context("it was installed").map(|it| format!("{it:#}"))
    };
    terminal.run("kubectl create namespace postern-system")?;
    terminal.run("kubectl label namespace postern-system pod-security.kubernetes.io/enforce=baseline")?;
    assert_says(&refusal(&terminal)?, &["run: kubectl label --overwrite namespace postern-system"]);
    terminal.follow(PAGE, "kubectl label")?;
    let firewall = lab.without_northbound()?;
    assert_says(
        &refusal(&terminal)?,
        &["problem: cannot reach OVN's northbound database", "fix: check kube-ovn's pods"],
    );
    assert_eq!(lab.api().find(Kind::DEFINITION, "", CRD)?, None);
    firewall.now()?;
    terminal.run_block(&install, &[])?;
    assert_eq!(lab.api().find(Kind("rbac.authorization.k8s.io/v1", "clusterroles"), "", "postern-preflight")?, None);
    is_the_image_of_make_image(&lab)?;
    // The lab's control plane is no node.
    let bfd_port = lab.bfd_port_restorer(DEFAULT_VPC);
    let on_node1 = (r#""node-role.kubernetes.io/control-plane": """#, r#""kubernetes.io/hostname": "node1""#);
    terminal.follow_with("README.md", "kubectl patch vpc", &[on_node1])?;
    lab.until_bfd_port_on(DEFAULT_VPC, "node1")?;
    // The lab has the network, and the scope is the namespace.
    let present = [("kubectl apply -f examples/network.yaml\n", ""), ("kubectl create namespace shop\n", "")];
    assert_says(&terminal.follow_with("README.md", "kubectl apply", &present)?, &["198.51.100.10"]);
    let gateway = scope.existing_gateway("payments");
    let members = gateway.ready()?["status"]["members"].take();
    assert_eq!(members.items().iter().map(|member| member["bfd"].text()).collect::<Vec<_>>(), ["Up"; 2]);
    assert_eq!(scope.pod("api").label("app", "api").start()?.seen_as(lab::OUTSIDE_V4)?.to_string(), "198.51.100.10");

    assert_says(&terminal.follow(PAGE, "helm upgrade")?, &["REVISION: 3"]);
    let deployment = eventually("the Deployment exists", || gateway.deployment()?.context("it does not"))?;
    assert!(!terminal.follow(PAGE, "postern.dev/image=rolling")?.contains(deployment.name()));
    terminal.unread.finish()?;
    bfd_port.now()?;
    restore.now()
}
