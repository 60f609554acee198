//! What an operator does on purpose.

use anyhow::{Result, ensure};
use lab::{Gateway, Json, Kind, Lab, NORTHBOUND, OUTSIDE_V4, Undo, eventually};
use serde_json::{Value, json};

use super::{Scene, controller};
use crate::egress::until_carried;
use crate::turn;

#[test]
fn a_helm_upgrade_replaces_the_controller_and_restarts_no_gateway_pod() -> Result<()> {
    let _turn = turn::alone();
    let scene = Scene::new("upgrade")?;
    let gateway_pods = || -> Result<Vec<Value>> {
        let state = |pod: &Value| json!([pod["metadata"]["uid"], pod["status"]["containerStatuses"][0]["containerID"]]);
        Ok(scene.gateway.pods()?.iter().map(state).collect())
    };
    let (before, controllers) = (gateway_pods()?, controller::pods(&scene.lab)?);
    let upgraded = controller::configure(&scene.lab, &["log.level=info\\,postern=debug"])?;
    assert!(controller::pods(&scene.lab)?.iter().all(|pod| !controllers.contains(pod)));
    scene.is_reconciled()?;
    upgraded.now()?;
    assert_eq!(gateway_pods()?, before);
    scene.finish()
}

#[test]
fn observe_mode_says_what_it_would_change_and_writes_nothing() -> Result<()> {
    let _turn = turn::alone();
    let scene = Scene::new("observe")?;
    let lab = &scene.lab;
    let observing = controller::configure(lab, &["modules.egress.mode=observe"])?;
    scene.spare.label("exit", Some("gateway"))?;
    let leader = controller::leader(lab, "")?;
    eventually("the change is reported", || {
        let log = controller::log(lab, &leader)?;
        ensure!(log.lines().any(|line| line.contains("would change") && line.contains("Port_Group")), "{log}");
        ensure!(controller::metric(lab, &leader, "postern_pending_changes")? > 0.0);
        Ok(())
    })?;
    assert!(controller::metric(lab, &leader, "postern_writes_total")? < 1.0);
    scene.until_rows_are_as_at_first()?;
    observing.now()?;
    scene.finish()
}

pub fn pause(lab: &Lab, gateway: &Gateway) -> Result<Undo> {
    let (lab, gateway) = (lab.clone(), gateway.clone());
    let annotate = move |value: Value| {
        let patch = json!({"metadata": {"annotations": {"postern.dev/paused": value}}});
        lab.api().patch(Kind::GATEWAY, &gateway.namespace, &gateway.name, &patch).map(drop)
    };
    annotate(json!("true"))?;
    Ok(Undo::new(move || annotate(Value::Null)))
}

#[test]
fn cleanup_restores_the_normal_exit_of_a_paused_gateway_and_unpausing_takes_it_back() -> Result<()> {
    let _turn = turn::alone();
    let mut scene = Scene::new("cleanup")?;
    let (lab, gateway) = (&scene.lab.clone(), &scene.gateway.clone());
    let other = scene.doomed("other")?;
    let cleanup = |arguments: &[&str]| {
        lab.control().run(lab.command(Lab::postern()).args(["cleanup", "--ovn-northbound", NORTHBOUND]).args(arguments))
    };
    let paused = pause(lab, gateway)?;
    // The controller takes changes in order, so once it has seen this edit it has seen the pause.
    other.patch(&json!({"precedence": 1}))?;
    other.ready()?;

    let name = format!("{}/exit", gateway.namespace);
    let said = cleanup(&["--dry-run", &name])?;
    assert!(said.contains("Port_Group") && said.contains("remove the finalizer (dry run)"), "{said}");
    scene.holds()?;
    cleanup(&[&name])?;
    scene.client.until_seen_as_node(OUTSIDE_V4)?;
    assert!(gateway.get()?["metadata"]["finalizers"].is_null());
    assert!(!other.rows("Logical_Router_Policy")?.is_empty(), "another gateway lost its rows");

    let down = controller::configure(lab, &["replicas=0"])?;
    cleanup(&["--all"])?;
    assert!(super::rows(lab)?[0].is_empty());
    other.delete()?;
    assert_eq!(cleanup(&["--all"])?.trim(), "nothing to remove");
    paused.now()?;
    down.now()?;
    until_carried(&scene.client, gateway, OUTSIDE_V4)?;
    lab.settle()?;
    scene.leaks = scene.client.leaks()?;
    scene.finish()
}

#[test]
fn applying_a_gateway_of_either_version_again_changes_nothing() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("reapply")?;
    for (version, spec) in [
        ("v1", "{replicas: 0, externalSubnet: external, policies: [{snat: true, ipBlocks: [10.255.0.0/24]}]}"),
        (
            "v2",
            "{replicas: 0, external: {subnet: external}, sources: [{cidrs: [10.255.1.0/24]}], bfd: {enabled: true}}",
        ),
    ] {
        let manifest = format!(
            "apiVersion: postern.dev/{version}\nkind: VpcEgressGateway\nmetadata: {{name: {version}}}\nspec: {spec}"
        );
        let apply = || lab.kubectl_with(&["apply", "--server-side", "--namespace", &scope.name, "-f", "-"], &manifest);
        apply()?;
        let gateway = scope.existing_gateway(version);
        gateway.ready()?;
        let before = gateway.get()?;
        (0..3).try_for_each(|_| apply().map(drop))?;
        assert_eq!(gateway.get()?, before, "{}", before.name());
    }
    Ok(())
}
