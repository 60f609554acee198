//! What `kubectl apply` and the command line say. The rules one by one are tested beside their code.

use anyhow::{Context, Result};
use lab::{Lab, Run, eventually, tool};
use serde_json::{Value, json};

use super::stage::{Stage, network, plain};
use crate::turn;

fn until_refused(stage: &Stage, namespace: &str, object: &Value, reasons: &[&str]) -> Result<()> {
    eventually(&format!("{object} is refused for {reasons:?}"), || {
        let said = stage.try_apply(namespace, object, true).err().context("it is accepted")?.to_string();
        reasons.iter().all(|reason| said.contains(reason)).then_some(()).context(said)
    })
}

#[test]
fn apply_refuses_what_would_break_and_fills_in_the_gateway() -> Result<()> {
    let _turn = turn::sandbox();
    let stage = Stage::new()?;
    let postern = stage.serve("admit", &[])?;
    let mut blue = plain("blue", "10.5.0.0/24");
    blue["spec"]["ipv6Subnets"] = json!([{"name": "main", "subnet": "fd00:5::/64"}]);
    let stored = stage.try_apply("default", &blue, false)?;
    assert!(stored.contains("\"10.5.0.1/24\"") && stored.contains("\"fd00:5::1/64\""), "{stored}");

    let mut wrong = network("wrong", "10.6.0.0/24", &json!({"gateway": "10.7.0.1", "excludeIps": "fd00::1"}));
    wrong["spec"]["cniType"] = "flannel".into();
    let reasons = ["spec.cniType: \"flannel\"", "[0].gateway: 10.7.0.1 is not a host", "[0].excludeIps: \"fd00::1\""];
    until_refused(&stage, "default", &wrong, &reasons)?;
    let reasons = ["metadata.name: the switch \"bluev6\" is that of the Network default/blue", "overlaps 10.5.0.0/24"];
    until_refused(&stage, "other", &plain("bluev6", "10.5.0.128/25"), &reasons)?;
    assert_eq!((stage.find("blue")?.context("it is gone")?["status"].clone(), stage.rows()), (Value::Null, vec![]));
    drop(postern);

    let _postern = stage.serve("manage", &[])?;
    stage.until_state("blue", "Created")?;
    stage.ovn.nbctl("lsp-add blue pod -- ls-add system");
    until_refused(&stage, "default", &plain("system", "10.6.0.0/24"), &["metadata.name: OVN already has a switch"])?;
    blue["spec"]["ipv4Subnets"][0]["subnet"] = "10.6.0.0/24".into();
    until_refused(&stage, "default", &blue, &["ipv4Subnets[0].subnet: the switch \"blue\" still has ports attached"])?;

    let mut plan = tool(Lab::postern());
    plan.args(["plan", "--cluster", "-", "--kubeconfig"]).arg(stage.sandbox.server.kubeconfig("admin"));
    let planned = plan.feed(&blue.to_string())?;
    assert!(planned.contains("10.6.0.1/24") && !planned.contains("bluev6"), "{planned}");
    Ok(())
}

#[test]
fn the_command_line_checks_and_plans_without_a_cluster() -> Result<()> {
    let _turn = turn::sandbox();
    let (manifests, [first, _]) = super::examples()?;
    let planned = tool(Lab::postern()).args(["plan", "-"]).feed(&manifests)?;
    for text in [&format!("Logical_Switch {first}"), &format!("Logical_Router_Port rtos-{first}"), "172.30.11.1/24"] {
        assert!(planned.contains(text), "{planned}");
    }
    let folder = tempfile::TempDir::new()?;
    let file = folder.path().join("networks.yaml");
    std::fs::write(&file, format!("{manifests}\n---\n{}", plain("wide", "172.30.0.0/20")))?;
    let output = tool(Lab::postern()).arg("check").arg(file).output()?;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    assert!(!output.status.success() && said.contains("172.30.0.0/20 overlaps 172.30.11.0/24"), "{said}");
    Ok(())
}
