//! The commands and chart values that prepare an installation or turn a module on.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use lab::{Kind, Lab, RELEASE, RELEASE_NAMESPACE, Run, Undo};
use serde_json::json;

use super::{
    assert_says,
    ledger::{Unread, Use},
    manifest_of,
    pages::CHECKOUT,
    terminal::Terminal,
};
use crate::turn;

fn remover(lab: &Lab, kind: Kind, namespace: &'static str, name: &'static str) -> Undo {
    let lab = lab.clone();
    Undo::new(move || lab.api().delete(kind, namespace, name))
}

#[test]
fn the_chart_takes_the_values_that_the_pages_show() -> Result<()> {
    let _turn = turn::sandbox();
    let render = |values: &str| {
        let mut helm = lab::tool("helm");
        helm.args(["template", RELEASE, "charts/postern", "--set=modules.egress.mode=admit", "--values=-"]);
        helm.current_dir(CHECKOUT).feed(values)
    };
    let plain = render("{}")?;
    for block in Unread::of(Use::Values)?.rest() {
        assert!(render(&block.text).with_context(|| block.to_string())? != plain, "{block} changes nothing");
    }
    Ok(())
}

/// The lab's stand-in has no Deployment and no certificate, so the test makes those of kube-ovn.
#[test]
fn preflight_gives_values_and_ovns_certificate_is_copied() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let mut terminal = Terminal::open(&lab, Use::Preparation, "shop")?;
    let _made = [
        remover(&lab, Kind::DEPLOYMENT, "kube-system", "kube-ovn-controller"),
        remover(&lab, Kind::SECRET, "kube-system", "kube-ovn-tls"),
        remover(&lab, Kind::SECRET, RELEASE_NAMESPACE, "kube-ovn-tls"),
    ];
    lab.apply(
        "apiVersion: apps/v1
kind: Deployment
metadata: {name: kube-ovn-controller, namespace: kube-system}
spec:
  replicas: 0
  selector: {matchLabels: {app: kube-ovn-controller}}
  template:
    metadata: {labels: {app: kube-ovn-controller}}
    spec:
      containers:
        - name: main
          image: lab.local/kube-ovn:v1.16.0
          env: [{name: ENABLE_SSL, value: 'true'}, {name: OVN_DB_IPS, value: 192.0.2.10}]",
    )?;
    let secret = json!({"metadata": {"name": "kube-ovn-tls"}, "stringData": {"cacert": "a", "cert": "b", "key": "c"}});
    let secret = lab.api().create(Kind::SECRET, "kube-system", &secret)?;

    terminal.follow("cli.md", "postern preflight")?;
    let rendered = terminal.run("helm template postern charts/postern -f values.yaml")?;
    assert_says(&rendered, &["--ovn-northbound=ssl:[192.0.2.10]:6641", "secretName: kube-ovn-tls"]);
    terminal.follow("install.md", "get secret kube-ovn-tls")?;
    assert_eq!(lab.api().get(Kind::SECRET, RELEASE_NAMESPACE, "kube-ovn-tls")?["data"], secret["data"]);
    terminal.unread.finish()
}

#[test]
fn each_module_installs_alone_by_the_command_of_its_page() -> Result<()> {
    let _turn = turn::sandbox();
    let sandbox = lab::Sandbox::start()?;
    let folder = sandbox.server.folder();
    std::os::unix::fs::symlink(Path::new(CHECKOUT).join("charts"), folder.join("charts"))?;
    ["cloud.conf", "token", "ca.crt"].into_iter().try_for_each(|file| fs::write(folder.join(file), file))?;
    for node in ["node1", "node2"] {
        sandbox.api.create(Kind::NODE, "", &json!({"metadata": {"name": node}}))?;
    }
    let mut unread = Unread::of(Use::Alone)?;
    for (module, flag, files) in [
        ("cloud-routes", "--cloud-routes-pod-cidrs=10.244.0.0/16,fd00:244::/48", &["cloud.conf"][..]),
        ("exports", "--exports-secret-dir=/etc/postern/exports", &["ca.crt", "token"]),
        ("gateway-node", "--gateway-node-node-selector=edge=west", &[]),
        ("networks", "--networks-northbound=tcp:[10.0.0.1]:6641", &[]),
    ] {
        let block = unread.take(&format!("{module}.md"), "helm install")?;
        sandbox.server.command("bash").args(["-ec", &block.text]).current_dir(folder).run()?;
        let deployment = sandbox.api.get(Kind::DEPLOYMENT, RELEASE_NAMESPACE, RELEASE)?;
        assert_says(&deployment["spec"].to_string(), &[flag, "--egress-mode=off"]);
        let secret =
            sandbox.api.find(Kind::SECRET, RELEASE_NAMESPACE, &format!("postern-{module}"))?.unwrap_or_default();
        assert_eq!(secret["data"].as_object().into_iter().flatten().map(|(key, _)| key).collect::<Vec<_>>(), files);
        sandbox.server.command("helm").args(["uninstall", RELEASE, "--namespace", RELEASE_NAMESPACE]).run()?;
    }
    unread.finish()
}

/// What would change a node is a dry run. The suite `modules` runs the modules themselves.
#[test]
fn the_modules_commands_are_accepted() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("manual")?;
    let mut terminal = Terminal::open(&lab, Use::Modules, &scope.name)?;
    let patch = [("kubectl patch", "kubectl patch --dry-run=server --output=jsonpath={.spec.podCIDRs}")];
    assert_eq!(terminal.follow_with("cloud-routes.md", "kubectl patch node", &patch)?, r#"["10.244.1.0/24"]"#);

    scope.apply(&manifest_of("docs/networks.md")?)?;
    assert_says(&terminal.follow_with("networks.md", "force-delete", &[("NAME", "front -n shop")])?, &["annotated"]);
    scope.kubectl(&["delete", "network", "front", "--timeout=60s"])?;
    terminal.unread.finish()
}
