//! Helm does not abandon gateways unless it is told to.

use anyhow::{Result, ensure};
use lab::{Json, Kind, RELEASE, RELEASE_NAMESPACE};

use crate::{cli::postern, egress::spec, resilience::controller, turn};

#[test]
fn an_uninstall_or_another_mode_is_refused_while_there_are_gateways_unless_the_user_insists() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("removal")?;
    let chart = lab.reinstaller()?;
    let gateway = scope.gateway("exit", &spec("replicas: 0"))?;
    gateway.ready()?;
    scope.pod("client").label("exit", "gateway").start()?;
    let helm = |arguments: &[&str]| lab.helm(&[arguments, &["--namespace", RELEASE_NAMESPACE]].concat());
    let refused = |arguments: &[&str], words: &str| {
        let said = helm(arguments).err().map(|error| format!("{error:#}")).unwrap_or_default();
        ensure!(said.contains(words), "helm {arguments:?} said {said:?}");
        let flags = &lab.api().get(Kind::DEPLOYMENT, RELEASE_NAMESPACE, RELEASE)?["spec"]["template"]["spec"]["containers"]
            [0]["args"];
        ensure!(flags.items().iter().any(|flag| flag == "--egress-mode=manage"));
        Ok(())
    };
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/postern");
    let admit = ["upgrade", RELEASE, path, "--reuse-values", "--set", "modules.egress.mode=admit"];
    refused(&["uninstall", RELEASE], "insist with Helm's --no-hooks")?;
    assert!(helm(&["status", RELEASE])?.contains("STATUS: deployed"));
    refused(&admit, "gateways exist")?;
    refused(&["uninstall", RELEASE], "gateways exist")?;
    let stopped = controller::stop(&lab)?;
    refused(&admit, "delete-the-gateways-first")?;
    stopped.now()?;

    helm(&["uninstall", RELEASE, "--no-hooks", "--wait"])?;
    for command in ["status".into(), format!("explain {}/client", scope.name)] {
        let said = postern(&lab, &command, "")?.out;
        assert!(said.contains("no controller runs the gateways, as Postern is not installed"), "{said}");
    }
    chart.now()?;
    gateway.ready().map(drop)
}
