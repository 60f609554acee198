//! A node, ovn-northd, or one replica's way to the API server is lost.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use lab::{Gateway, Json, Kind, Lab, NODES, OUTSIDE_V4, RELEASE_NAMESPACE, Undo, eventually, throughout};

use super::{Scene, controller};
use crate::egress::{spec, until_carried};
use crate::turn;

/// Kubernetes by itself would take five minutes, which is longer than any wait here.
#[test]
fn the_only_replica_is_replaced_when_its_node_loses_power() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("power")?;
    let gateway = scope
        .gateway("exit", &spec("replicas: 1").replace("subnet: external", "subnet: external, ips: [198.51.100.97]"))?;
    gateway.ready()?;
    let node = gateway.pods()?[0]["spec"]["nodeName"].text().to_owned();
    let other = NODES.iter().find(|it| it.name != node).context("there is one node")?;
    let client = scope.pod("client").label("exit", "gateway").node(other.name).start()?;
    until_carried(&client, &gateway, OUTSIDE_V4)?;
    let (exit, net) = (client.seen_as(OUTSIDE_V4)?, client.net()?);

    let outage = lab.outage(&node)?;
    eventually("the node is NotReady", || {
        ensure!(lab.api().get(Kind::NODE, "", &node)?.condition("Ready")["status"] != "True");
        Ok(())
    })?;
    let noticed = Instant::now();
    assert_eq!(eventually("traffic is back", || net.seen_as(OUTSIDE_V4))?, exit);
    println!("traffic was back {:.1?} after the node was called NotReady", noticed.elapsed());
    eventually("an event tells of it", || {
        ensure!(lab.api().list(Kind::EVENT, &scope.name, "")?.iter().any(|event| event["reason"] == "ReplicaReplaced"));
        Ok(())
    })?;
    outage.now()?;
    gateway.ready().map(drop)
}

#[test]
fn the_status_and_a_metric_say_that_ovn_applies_nothing() -> Result<()> {
    let _turn = turn::alone();
    let mut scene = Scene::new("northd")?;
    let (lab, leader) = (scene.lab.clone(), controller::leader(&scene.lab, "")?);
    let is_stalled = || Ok::<_, anyhow::Error>(controller::metric(&lab, &leader, "postern_ovn_stalled")? > 0.0);
    assert!(!is_stalled()?);
    let outage = lab.outage("ovn-northd")?;
    scene.spare.label("exit", Some("gateway"))?;
    assert_eq!(scene.gateway.until_false("Ready", "ovn-northd")?["reason"], "OVNNotApplying");
    assert!(is_stalled()?);
    scene.holds()?;

    outage.now()?;
    until_carried(&scene.spare, &scene.gateway, OUTSIDE_V4)?;
    assert!(!is_stalled()?);
    scene.finish()
}

/// Refuses the connections of Postern's user only, so that the node's kubelet still reports.
fn cut_off(lab: &Lab, pod: &str) -> Result<Undo> {
    let node = lab.api().get(Kind::POD, RELEASE_NAMESPACE, pod)?["spec"]["nodeName"].text().to_owned();
    let chain = "type filter hook output priority 0; meta skuid 65532 tcp dport { 443, 6443 } reject with tcp reset;";
    lab.on_machine(&node, &format!("nft 'table inet cut {{ chain cut {{ {chain} }}; }}'"))?;
    let lab = lab.clone();
    Ok(Undo::new(move || lab.on_machine(&node, "nft delete table inet cut").map(drop)))
}

#[test]
fn a_replica_that_alone_has_lost_the_api_server_leaves_the_service() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let pods = controller::pods(&lab)?;
    let are_ready = |wanted: [bool; 2]| {
        let is_ready =
            |pod: &String| Ok(lab.api().get(Kind::POD, RELEASE_NAMESPACE, pod)?.condition("Ready")["status"] == "True");
        let present = pods.iter().map(is_ready).collect::<Result<Vec<_>>>()?;
        ensure!(present == wanted, "they are {present:?}");
        Ok(())
    };
    let _first = cut_off(&lab, &pods[0])?;
    eventually("the first replica is not Ready", || are_ready([false, true]))?;
    let probe = Gateway::manifest("probe", "{external: {subnet: external}, sources: [{cidrs: [10.255.0.0/24]}]}");
    let create = || lab.kubectl_with(&["create", "--dry-run=server", "-f", "-"], &probe).map(drop);
    eventually("the API server calls only the other", || {
        throughout(Duration::from_secs(2), "gateways are admitted", create)
    })?;

    let _second = cut_off(&lab, &pods[1])?;
    eventually("both are Ready, as neither is better off", || are_ready([true, true]))
}
