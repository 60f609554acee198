//! Faults of OVN, and of those who share it.

use anyhow::{Result, ensure};
use lab::{Json, Kind, OUTSIDE_V4, Undo, eventually};
use serde_json::json;

use super::{Scene, controller, operations::pause, raft::Raft};
use crate::egress::until_carried;
use crate::turn;

#[test]
fn a_gateway_deleted_while_ovn_is_down_waits_and_says_why() -> Result<()> {
    let _turn = turn::alone();
    let mut scene = Scene::new("ovn-down")?;
    let doomed = scene.doomed("doomed")?;
    let outage = scene.lab.outage("ovn-nb")?;
    scene.lab.api().delete(Kind::GATEWAY, &doomed.namespace, &doomed.name)?;
    assert_eq!(doomed.until_false("Ready", "northbound database is unreachable")?["reason"], "DeleteFailed");
    scene.holds()?;
    outage.now()?;
    doomed.delete()?;
    scene.finish()
}

#[test]
fn the_leader_of_ovns_cluster_is_killed_and_then_an_older_database_is_restored() -> Result<()> {
    let _turn = turn::alone();
    let mut scene = Scene::new("raft")?;
    let mut raft = Raft::take_over(&scene.lab)?;
    let endpoints = format!("ovn.northbound={}", raft.endpoints().replace(',', "\\,"));
    let configured = controller::configure(&scene.lab, &[&endpoints])?;
    scene.is_reconciled()?;

    raft.kill_leader()?;
    scene.holds()?;
    scene.spare.label("exit", Some("gateway"))?;
    until_carried(&scene.spare, &scene.gateway, OUTSIDE_V4)?;

    // The lab's own database comes back on the first member's address, and has never heard of the spare pod's label.
    drop(raft);
    scene.gateway.until("counts both pods", |object| object["status"]["selectedPods"] == 2)?;
    eventually("the restored database is repaired", || {
        let groups = scene.gateway.rows("Port_Group")?;
        ensure!(groups.iter().any(|group| group["ports"].items().len() == 2), "the groups are {groups:?}");
        Ok(())
    })?;
    configured.now()?;
    scene.finish()
}

#[test]
fn rows_deleted_or_edited_by_hand_come_back() -> Result<()> {
    let _turn = turn::alone();
    let mut scene = Scene::new("repair")?;
    let ours = |table: &str| -> Result<Vec<String>> {
        let rows = scene.gateway.rows(table)?.into_iter().filter(|row| row["external_ids"]["vendor"] == "postern");
        Ok(rows.map(|row| row["_uuid"].text().to_owned()).collect())
    };
    let run = |commands: Vec<String>| scene.lab.nbctl(&commands.join(" -- ").split(' ').collect::<Vec<_>>());
    let policies = || ours("Logical_Router_Policy");
    run(policies()?.iter().map(|uuid| format!("set Logical_Router_Policy {uuid} action=allow priority=7")).collect())?;
    run(ours("ACL")?.iter().map(|uuid| format!("set ACL {uuid} action=allow tier=2")).collect())?;
    run(ours("QoS")?.iter().map(|uuid| format!("set QoS {uuid} match=ip action:mark=1")).collect())?;
    scene.until_rows_are_as_at_first()?;

    let mut commands: Vec<_> = policies()?.iter().map(|uuid| format!("lr-policy-del ovn-cluster {uuid}")).collect();
    for table in ["Address_Set", "Port_Group"] {
        commands.extend(ours(table)?.iter().map(|uuid| format!("destroy {table} {uuid}")));
    }
    commands.push("qos-del ovn-default".into());
    run(commands)?;
    scene.until_rows_are_as_at_first()?;
    scene.lab.settle()?;
    // Nothing can hold a packet back while there are no rows, so only what follows counts.
    scene.leaks = scene.client.leaks()?;
    scene.finish()
}

#[test]
fn the_sweep_of_a_custom_vpc_takes_unmarked_policies_and_spares_ours() -> Result<()> {
    let _turn = turn::alone();
    let scene = Scene::new("sweep")?;
    let (lab, scope) = (&scene.lab, scene.lab.scope("swept")?);
    let subnet = |name: &str, cidr: &str| {
        let spec = format!("{{vpc: $NS, cidrBlock: {cidr}}}");
        scope.apply(&format!("{{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {{name: {name}}}, spec: {spec}}}"))
    };
    scope.apply("{apiVersion: kubeovn.io/v1, kind: Vpc, metadata: {name: $NS}, spec: {}}")?;
    subnet("$NS-main", "192.168.0.0/24")?;
    let spec = "{vpc: $NS, internal: {subnet: $NS-main}, external: {subnet: external}, sources: [{pods: {}}]}";
    let (gateway, pod) =
        (scope.gateway("exit", spec)?, scope.pod("client").subnet(&format!("{}-main", scope.name)).start()?);
    until_carried(&pod, &gateway, OUTSIDE_V4)?;
    let (mut connection, before) = (pod.net()?.connect(OUTSIDE_V4)?, gateway.rows("Logical_Router_Policy")?);

    lab.nbctl(&["lr-policy-add", &scope.name, "77", "ip4.src==192.168.0.77", "drop"])?;
    subnet("$NS-more", "192.168.1.0/24")?;
    eventually("the sweep has run", || {
        ensure!(!lab.nbctl(&["lr-policy-list", &scope.name])?.contains("192.168.0.77"));
        Ok(())
    })?;
    assert_eq!(gateway.rows("Logical_Router_Policy")?, before);
    assert_eq!(gateway.external_like(OUTSIDE_V4)?, [connection.seen_as()?]);
    drop((connection, scope));
    scene.finish()
}

#[test]
fn no_bfd_row_outlives_its_port_even_while_the_gateway_is_paused() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("no-port")?;
    // Stock ovn-northd can meet the row in the moment before it goes, and then dies. A cluster would restart it.
    let northd = lab.clone();
    let _northd = Undo::new(move || northd.start("ovn-northd"));
    scope.apply(
        "
        {apiVersion: kubeovn.io/v1, kind: Vpc, metadata: {name: $NS}, spec: {bfdPort: {enabled: true, ip: 10.255.255.254}}}
        ---
        {apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS-net}, spec: {vpc: $NS, cidrBlock: 192.168.0.0/24}}",
    )?;
    let rest = "external: {subnet: external}, sources: [{subnets: [$NS-net]}]";
    let gateway = scope
        .gateway("exit", &format!("{{vpc: $NS, bfd: {{enabled: true}}, internal: {{subnet: $NS-net}}, {rest}}}"))?;
    let sessions = |count: usize| {
        eventually(&format!("the gateway has {count} BFD rows"), || {
            let rows = gateway.rows("BFD")?;
            ensure!(rows.len() == count, "it has {rows:?}");
            Ok(())
        })
    };
    let port = |enabled: bool| {
        lab.api().patch(Kind::VPC, "", &scope.name, &json!({"spec": {"bfdPort": {"enabled": enabled}}}))
    };
    let northd_works = || {
        eventually("ovn-northd applies changes", || {
            lab.start("ovn-northd")?;
            lab.nbctl(&["--timeout=2", "--wait=sb", "sync"])
        })
    };
    gateway.ready()?;
    sessions(1)?;

    let paused = pause(&lab, &gateway)?;
    let sets = gateway.rows("Address_Set")?;
    port(false)?;
    sessions(0)?;
    northd_works()?;
    assert_eq!(gateway.rows("Address_Set")?, sets);
    port(true)?;
    paused.now()?;
    sessions(1)?;

    // kube-ovn keeps a Subnet while it has pods, and a Vpc while it has Subnets.
    let _paused = pause(&lab, &gateway)?;
    lab.kubectl(&[
        "scale",
        "deployment",
        "--namespace",
        lab::RELEASE_NAMESPACE,
        "--selector",
        &gateway.selector(),
        "--replicas=0",
    ])?;
    scope.kubectl(&[
        "delete",
        "--timeout=100s",
        &format!("subnet/{}-net", scope.name),
        &format!("vpc/{}", scope.name),
    ])?;
    sessions(0)?;
    northd_works().map(drop)
}
