//! Networks and rows that were there before Postern, with the damage that ovn4nfv lets through.

use anyhow::{Context, Result};
use serde_json::json;

use super::stage::{ROUTER, Stage, network, plain};
use crate::turn;

const MAC: &str = "00:00:00:12:34:56";

/// The Network and its switch, as ovn4nfv leaves them. Unless `whole`, it failed before it made the ports.
fn inherit(stage: &Stage, name: &str, prefix: &str, whole: bool) -> Result<()> {
    let mut object = plain(name, &format!("{prefix}.0/24"));
    object["metadata"]["finalizers"] = json!(["nfnCleanUpNetwork"]);
    stage.create("default", &object)?;
    stage.ovn.nbctl(&format!(
        "ls-add {name} -- set Logical_Switch {name} other_config:subnet={prefix}.0/24 external_ids:gateway_ip={prefix}.1/24"
    ));
    if whole {
        stage.ovn.nbctl(&format!(
            "lrp-add {ROUTER} rtos-{name} {MAC} {prefix}.1/24 -- lsp-add {name} stor-{name} \
             -- lsp-set-type stor-{name} router -- lsp-set-addresses stor-{name} {MAC} \
             -- lsp-set-options stor-{name} router-port=rtos-{name}"
        ));
    }
    Ok(())
}

/// Each Network that cannot be made, with the reason and the words of its event.
fn misfits(stage: &Stage) -> Result<[(&'static str, &'static str, &'static str); 9]> {
    let mut wrong_type = plain("typed", "10.4.6.0/24");
    wrong_type["spec"]["cniType"] = "flannel".into();
    let mut system = network("ovn4nfv-join", "100.64.1.0/24", &json!({"gateway": "100.64.1.1/24"}));
    system["metadata"]["finalizers"] = json!(["nfnCleanUpNetwork"]);
    let mut twin = plain("old", "10.4.1.0/24");
    twin["metadata"]["finalizers"] = json!(["nfnCleanUpNetwork"]);
    stage.create("other", &twin)?;
    stage.ovn.nbctl("ls-add unlike -- set Logical_Switch unlike other_config:subnet=10.8.0.0/24");
    stage.ovn.nbctl(
        "ls-add theirs -- set Logical_Switch theirs other_config:subnet=10.4.8.0/24 \
         external_ids:gateway_ip=10.4.8.1/24 external_ids:vendor=neutron",
    );
    let mut empty = plain("empty", "");
    empty["spec"]["ipv4Subnets"] = json!([]);
    let (unlike, theirs) = (plain("unlike", "10.4.7.0/24"), plain("theirs", "10.4.8.0/24"));
    for object in [wrong_type, system, empty, unlike, theirs, plain("garbled", "ten"), plain("routed", "10.7.0.0/16")] {
        stage.create("default", &object)?;
    }
    inherit(stage, "overlapping", "10.4.1", true)?;
    Ok([
        ("typed", "Invalid", "spec.cniType"),
        ("ovn4nfv-join", "Invalid", "keeps a switch of this name for itself"),
        ("empty", "Invalid", "needs a subnet"),
        ("garbled", "Invalid", "is not an IPv4 CIDR"),
        ("other/old", "Invalid", "is that of the Network default/old"),
        ("overlapping", "Invalid", "overlaps 10.4.1.0/24 of the Network default/old"),
        ("unlike", "Blocked", "the subnet 10.8.0.0/24"),
        ("theirs", "Blocked", "was not made by Postern"),
        ("routed", "Blocked", "overlaps 10.7.7.0/24 of the router's port \"uplink\""),
    ])
}

#[test]
fn observing_writes_nothing_and_managing_adopts_only_what_matches() -> Result<()> {
    let _turn = turn::sandbox();
    let stage = Stage::new()?;
    stage.ovn.nbctl(&format!(
        "lr-add {ROUTER} -- lrp-add {ROUTER} uplink {MAC} 10.7.7.1/24 -- ls-add ovn4nfv-join \
         -- set Logical_Switch ovn4nfv-join other_config:subnet=100.64.1.0/24 external_ids:gateway_ip=100.64.1.1/24"
    ));
    inherit(&stage, "old", "10.4.1", true)?;
    inherit(&stage, "half", "10.4.2", false)?;
    inherit(&stage, "leaving", "10.4.3", true)?;
    stage.delete("leaving")?;
    stage.ovn.nbctl("lsp-add old pod");
    let misfits = misfits(&stage)?;
    let (rows, switch) = (stage.rows(), stage.cell("Logical_Switch", "old", "_uuid ports"));

    let postern = stage.serve("observe", &[])?;
    postern.until_logged("change Logical_Switch old: external_ids")?;
    postern.until_logged("create Logical_Router_Port rtos-half")?;
    postern.until_logged("delete Logical_Switch leaving")?;
    assert!(postern.metric("postern_pending_changes")? > 0);
    assert_eq!((postern.metric("postern_writes_total")?, stage.rows()), (0, rows.clone()));
    drop(postern);

    let _postern = stage.serve("manage", &[])?;
    stage.until_state("old", "Created")?;
    assert_eq!(stage.cell("Logical_Switch", "old", "_uuid ports"), switch);
    assert_eq!(stage.cell("Logical_Switch", "old", "external_ids:postern.dev/network"), "default/old");
    assert_eq!(stage.cell("Logical_Router_Port", "rtos-old", "mac"), MAC);
    stage.until_state("half", "Created")?;
    assert_eq!(stage.names("half"), ["half", "rtos-half", "stor-half"]);
    stage.until_gone("leaving")?;
    assert_eq!(stage.names("leaving"), [""; 0]);

    for (key, reason, text) in misfits {
        stage.until_state(key, "CreateInternalError")?;
        stage.until_told(key, reason, text)?;
    }
    stage.ovn.nbctl("lrp-del uplink");
    stage.until_state("routed", "Created")?;
    for (key, ..) in misfits {
        stage.delete(key)?;
        stage.until_gone(key)?;
    }
    assert_eq!(stage.names("overlapping"), [""; 0]);
    assert_eq!(stage.cell("Logical_Switch", "old", "_uuid ports"), switch);
    let now = stage.rows();
    for name in ["ovn4nfv-join", "unlike", "theirs"] {
        assert!(now.contains(rows.iter().find(|row| row["name"] == name).context(name)?), "{name} was touched");
    }
    Ok(())
}
