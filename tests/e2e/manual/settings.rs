//! The commands and chart values that prepare an installation or turn a module on.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use lab::{Kind, RELEASE, RELEASE_NAMESPACE, Run};
use serde_json::json;

use super::{
    assert_says,
    ledger::{Unread, Use},
    manifest_of,
    pages::CHECKOUT,
    terminal::Terminal,
};
use crate::turn;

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

#[test]
fn preflight_gives_values_that_the_chart_takes() -> Result<()> {
    let _turn = turn::shared();
    let mut terminal = Terminal::open(&turn::lab()?, Use::Preparation, "shop")?;
    terminal.follow("cli.md", "postern preflight")?;
    assert_says(
        &terminal.run("helm template postern charts/postern -f values.yaml")?,
        &["--agent-image=lab.local/postern:"],
    );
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
