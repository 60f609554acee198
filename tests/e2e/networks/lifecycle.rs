//! A Network from its creation to its deletion. Starting the servers takes longest, so each test walks several steps.

use anyhow::{Context, Result, ensure};
use lab::{Json, Postern, eventually};
use postern::ovn::OvnView;
use postern::ovn::{Config, Ovn};
use serde_json::json;

use super::{
    NETWORK, examples,
    stage::{ROUTER, Stage, network, plain},
    until_all_created,
};
use crate::turn;

const SWITCH: &str = "Logical_Switch";
const PEER: &str = "Logical_Switch_Port";
const PORT: &str = "Logical_Router_Port";

#[test]
fn networks_are_created_edited_repaired_and_then_left_alone() -> Result<()> {
    let _turn = turn::sandbox();
    let stage = Stage::new()?;
    let _northd = stage.northd()?;
    let postern = stage.serve("manage", &[])?;
    let threads = tokio::runtime::Runtime::new()?;
    let endpoints = stage.ovn.endpoint().parse()?;
    let egress = threads.block_on(async { Ovn::connect(Config { endpoints, tls: None }) });
    eventually("a client like egress's has its lock", || Ok(threads.block_on(egress.lock())?))?;
    the_examples_hand_out_addresses(&stage)?;
    one_transaction_writes_ovn4nfvs_rows(&stage, &postern)?;
    edits_apply(&stage)?;
    drift_is_repaired(&stage)?;
    eventually("that client sees the rows", || egress.read().has_router_port("rtos-blue").then_some(()).context("no"))?;
    assert!(egress.is_locked() && egress.read().owners().is_empty(), "the modules share a lock or owner marks");
    a_second_pass_writes_nothing(&stage, postern)
}

fn the_examples_hand_out_addresses(stage: &Stage) -> Result<()> {
    let (manifests, [first, second]) = examples()?;
    stage.sandbox.server.apply(&manifests)?;
    until_all_created(&stage.sandbox.api, "")?;
    for (switch, prefix) in [(first, "172.30.11."), (second, "172.30.22.")] {
        let address = stage.attach(switch, &format!("pod-on-{switch}"));
        let last: u8 = address.strip_prefix(prefix).with_context(|| address.clone())?.parse()?;
        assert!(last > 2, "{address} is excluded");
    }
    assert_eq!(stage.cell("Logical_Router", ROUTER, "external_ids:ovn4nfv-cluster-router"), "yes");
    Ok(())
}

fn one_transaction_writes_ovn4nfvs_rows(stage: &Stage, postern: &Postern) -> Result<()> {
    let transactions = || postern.metric("postern_writes_total{target=\"ovn\"}");
    let before = transactions()?;
    let more = json!({"gateway": "10.1.0.2", "excludeIps": "10.1.0.3  10.1.0.4..10.1.0.9"});
    stage.create("default", &network("blue", "10.1.0.7/24", &more))?;
    stage.until_state("blue", "Created")?;
    assert_eq!(transactions()?, before + 1);

    let blue = stage.find("blue")?.context("it is gone")?;
    assert_eq!(blue["metadata"]["finalizers"], json!(["nfnCleanUpNetwork"]));
    assert_eq!(
        stage.cell(SWITCH, "blue", "other_config"),
        "{exclude_ips=10.1.0.3 10.1.0.4..10.1.0.9, subnet=10.1.0.0/24}"
    );
    let marks =
        format!("postern.dev/network=default/blue, postern.dev/uid={}, vendor=postern", blue["metadata"]["uid"].text());
    assert_eq!(stage.cell(SWITCH, "blue", "external_ids"), format!("{{gateway_ip=10.1.0.2/24, {marks}}}"));
    assert_eq!(stage.cell(PORT, "rtos-blue", "networks external_ids"), format!("[10.1.0.2/24]\n{{{marks}}}"));
    let mac = stage.cell(PORT, "rtos-blue", "mac");
    let peer = format!("router\n{{router-port=rtos-blue}}\n[{mac}]\n{{{marks}}}");
    assert_eq!(stage.cell(PEER, "stor-blue", "type options addresses external_ids"), peer);
    assert!(stage.ovn.nbctl(&format!("lrp-list {ROUTER}")).contains("(rtos-blue)"));
    assert_eq!(stage.attach("blue", "first"), "10.1.0.10");
    stage.until_told("blue", "RowsWritten", "create Logical_Switch blue")
}

fn edits_apply(stage: &Stage) -> Result<()> {
    let mut blue =
        network("blue", "10.1.0.0/24", &json!({"gateway": "10.1.0.254", "excludeIps": "10.1.0.11..10.1.0.99"}));
    blue["spec"]["ipv6Subnets"] = json!([{"name": "main", "subnet": "fd00:1::/64"}]);
    let refusal = stage.patch("blue", &blue).err().context("the gateway changed under a pod")?.to_string();
    assert!(refusal.contains(r#"such as "first", whose pods use 10.1.0.2"#), "{refusal}");
    stage.ovn.nbctl("lsp-del first");
    eventually("admission sees that the port is gone", || stage.patch("blue", &blue))?;
    stage.until_cell(PORT, "rtosv6-blue", "networks", "[fd00:1::1/64]")?;
    assert_eq!(stage.cell(PORT, "rtos-blue", "networks"), "[10.1.0.254/24]");
    assert_eq!(stage.cell(SWITCH, "blue", "other_config:exclude_ips"), "10.1.0.11..10.1.0.99");
    assert_eq!(stage.cell(SWITCH, "bluev6", "other_config"), "{ipv6_prefix=fd00:1::}");
    assert!(stage.attach("bluev6", "sixth").starts_with("fd00:1:"));

    stage.ovn.nbctl("lsp-del sixth");
    let moved = json!({"spec": {"ipv4Subnets": [{"name": "main", "subnet": "10.2.0.0/24"}], "ipv6Subnets": null}});
    eventually("admission sees that the ports are gone", || stage.patch("blue", &moved))?;
    stage.until_cell(SWITCH, "blue", "other_config", "{subnet=10.2.0.0/24}")?;
    assert_eq!(stage.names("blue"), ["blue", "rtos-blue", "stor-blue"]);
    assert_eq!(stage.attach("blue", "second"), "10.2.0.2");
    Ok(())
}

fn drift_is_repaired(stage: &Stage) -> Result<()> {
    let look = || {
        let switch = stage.cell(SWITCH, "blue", "other_config external_ids");
        let (port, peer) =
            (stage.cell(PORT, "rtos-blue", "mac networks"), stage.cell(PEER, "stor-blue", "type options addresses"));
        let routed = stage.cell("Logical_Router", ROUTER, "ports").contains(&stage.cell(PORT, "rtos-blue", "_uuid"));
        (switch, port, peer, routed)
    };
    stage.ovn.nbctl("set Logical_Switch blue other_config:mcast_snoop=true");
    let whole = look();
    let port = stage.cell(PORT, "rtos-blue", "_uuid");
    for damage in [
        &format!("remove Logical_Router {ROUTER} ports {port} -- create Logical_Router name=stray ports={port}"),
        "set Logical_Switch blue other_config:subnet=10.9.0.0/24 other_config:exclude_ips=10.9.0.5",
        "set Logical_Switch blue name=renamed",
        "clear Logical_Switch blue external_ids -- set Logical_Switch blue external_ids:gateway_ip=10.2.0.1/24",
        "set Logical_Router_Port rtos-blue networks=10.9.0.1/24",
        "set Logical_Switch_Port stor-blue type=localnet options:router-port=nowhere addresses=unknown",
        "set Logical_Switch_Port stor-blue name=renamed",
        "lsp-del stor-blue",
        "lrp-del rtos-blue",
        &format!("lr-del {ROUTER}"),
    ] {
        stage.ovn.nbctl(damage);
        eventually(&format!("this is undone: {damage}"), || {
            let now = look();
            ensure!(now == whole, "{now:?}");
            Ok(())
        })?;
    }
    assert!(stage.ovn.nbctl("lsp-list blue").contains("(second)"), "a repair lost a pod's port");
    assert_eq!(stage.names("renamed"), [""; 0]);
    stage.until_told("blue", "RowsWritten", "change Logical_Switch blue: name")?;
    stage.ovn.nbctl("ls-del blue");
    stage.until_cell(PEER, "stor-blue", "type", "router")?;
    let count = stage.sandbox.api.list(NETWORK, "", "")?.len();
    eventually("the new router has every Network's port", || {
        (stage.names("rtos-").len() == count).then_some(()).context("some are missing")
    })
}

fn a_second_pass_writes_nothing(stage: &Stage, first: Postern) -> Result<()> {
    until_all_created(&stage.sandbox.api, "")?;
    drop(first);
    stage.ovn.nbctl("--wait=sb sync");
    let (rows, networks) = (stage.rows(), stage.sandbox.api.list(NETWORK, "", "")?);
    let postern = stage.serve("manage", &[])?;
    eventually("every Network has been compared with OVN", || {
        ensure!(postern.metric("postern_networks_ovn_connected")? == 1, "OVN is not connected");
        ensure!(postern.metric("postern_reconciles_total")? >= 2 * networks.len() as u64, "some are waiting");
        (postern.metric("postern_queue_depth")? == 0).then_some(()).context("some are under way")
    })?;
    assert_eq!(postern.metric("postern_writes_total")?, 0);
    assert_eq!(postern.metric("postern_networks{state=\"Created\"}")?, networks.len() as u64);
    assert_eq!((stage.rows(), stage.sandbox.api.list(NETWORK, "", "")?), (rows, networks));
    Ok(())
}

#[test]
fn a_deletion_waits_for_ports_and_for_ovn_unless_it_is_forced() -> Result<()> {
    let _turn = turn::sandbox();
    let mut stage = Stage::new()?;
    let _postern = stage.serve("manage", &["modules.networks.router=edge"])?;
    for (name, third) in ["busy", "forced", "patient", "hasty", "steady"].into_iter().zip(1..) {
        stage.create("default", &plain(name, &format!("10.3.{third}.0/24")))?;
    }
    until_all_created(&stage.sandbox.api, "")?;
    assert_eq!(stage.ovn.nbctl("lrp-list edge").lines().count(), 5);
    let force = json!({"metadata": {"annotations": {"postern.dev/force-delete": "true"}}});

    stage.ovn.nbctl("lsp-add busy pod-a -- lsp-add forced pod-b");
    for (name, port) in [("busy", "pod-a"), ("forced", "pod-b")] {
        stage.delete(name)?;
        stage.until_state(name, "DeleteInternalError")?;
        stage.until_told(name, "Blocked", &format!("still has ports attached, such as {port:?}"))?;
        assert_eq!(stage.names(name).len(), 3);
    }
    stage.ovn.nbctl("lsp-del pod-a");
    stage.patch("forced", &force)?;
    for name in ["busy", "forced"] {
        stage.until_gone(name)?;
        assert_eq!(stage.names(name), [""; 0]);
    }

    stage.ovn.stop();
    stage.create("default", &plain("late", "10.3.9.0/24"))?;
    stage.patch("hasty", &force)?;
    stage.delete("hasty")?;
    stage.delete("patient")?;
    stage.until_gone("hasty")?;
    stage.until_state("patient", "DeleteInternalError")?;
    stage.until_told("patient", "OvnUnreachable", "postern.dev/force-delete=true")?;
    stage.until_state("late", "CreateInternalError")?;
    stage.until_told("steady", "OvnUnreachable", "cannot reach OVN's northbound database")?;
    stage.until_state("steady", "Created")?;

    stage.ovn.restart();
    stage.until_gone("patient")?;
    assert_eq!(stage.names("patient"), [""; 0]);
    stage.until_state("late", "Created")?;
    eventually("the rows of the forced deletion are collected", || {
        stage.names("hasty").is_empty().then_some(()).context("they are there")
    })
}
