//! Routers: their ports, their policies and the BFD port.

use anyhow::{Result, ensure};
use lab::{DEFAULT_VPC, Json, Kind, Lab, NODES, OUTSIDE_V4, Undo, eventually};
use serde_json::json;

use super::{has_row, until_cut_off};
use crate::turn;

/// A node's IPv4 address on the switch that joins it to the default VPC.
fn join_address(lab: &Lab, node: &str) -> Result<String> {
    let node = lab.api().get(Kind::NODE, "", node)?;
    Ok(node.annotation("ovn.kubernetes.io/ip_address").split(',').next().unwrap_or_default().into())
}

#[test]
fn ports_and_node_groups_have_the_names_that_matches_use() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    assert_eq!(lab.api().get(Kind::VPC, "", DEFAULT_VPC)?["status"]["router"], "ovn-cluster");
    assert!(has_row(&lab, "Logical_Router_Port", "name", "ovn-cluster-ovn-default")?);
    assert!(has_row(&lab, "Logical_Switch_Port", "name", "ovn-default-ovn-cluster")?);
    let node = lab.api().get(Kind::NODE, "", "node1")?;
    let annotations =
        ["port_name", "logical_switch", "chassis"].map(|name| node.annotation(&format!("ovn.kubernetes.io/{name}")));
    assert_eq!(annotations, ["node-node1", "join", "node1"]);
    assert!(has_row(&lab, "Port_Group", "name", "node.node1")?);
    Ok(())
}

#[test]
fn a_custom_vpc_has_no_way_out_and_sweeps_policies_that_are_not_a_gateways() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("sweep")?;
    let vpc = scope.name.as_str();
    scope.apply(
        "
        {apiVersion: kubeovn.io/v1, kind: Vpc, metadata: {name: $NS}, spec: {}}
        ---
        {apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS-a}, spec: {vpc: $NS, cidrBlock: 10.90.0.0/24}}
        ---
        {apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS-b}, spec: {vpc: $NS, cidrBlock: 10.91.0.0/24}}",
    )?;
    let pod = scope.pod("client").subnet(&format!("{vpc}-a")).start()?;
    let server = scope.pod("server").subnet(&format!("{vpc}-b")).start()?;
    let _server = server.net()?.serve()?;
    pod.until_seen_as(server.addresses[0], pod.addresses[0])?;
    assert!(pod.seen_as(OUTSIDE_V4).is_err());

    let (foreign, spared) = ("ip4.src == 10.90.0.98", "ip4.src == 10.90.0.99");
    lab.nbctl(&["lr-policy-add", vpc, "100", foreign, "drop"])?;
    let columns = format!("match=\"{spared}\"");
    let create = ["--id=@p", "create", "Logical_Router_Policy", "priority=100", "action=drop", &columns];
    let attach = ["external_ids:vpc-egress-gateway=a/b", "--", "add", "Logical_Router", vpc, "policies", "@p"];
    lab.nbctl(&[&create[..], &attach].concat())?;
    lab.api().patch(Kind::VPC, "", vpc, &json!({"spec": {"bfdPort": {"enabled": true, "ip": "10.255.0.1"}}}))?;
    eventually("the Vpc has a BFD port", || {
        ensure!(lab.api().get(Kind::VPC, "", vpc)?["status"]["bfdPort"]["name"] == format!("bfd@{vpc}"));
        ensure!(!has_row(&lab, "Logical_Router_Policy", "match", foreign)?, "the foreign policy is still there");
        Ok(())
    })?;
    assert!(has_row(&lab, "Logical_Router_Policy", "match", spared)?);

    lab.api().delete(Kind::VPC, "", vpc)?;
    assert!(lab.api().get(Kind::VPC, "", vpc)?["metadata"]["deletionTimestamp"].is_string(), "its Subnets hold it");
    Ok(())
}

#[test]
fn a_reroute_and_a_drop_on_the_default_router_take_effect() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("policy")?;
    let pod = scope.pod("client").node("node1").start()?;
    let matches = format!("ip4.src == {}", pod.address_like(OUTSIDE_V4)?);
    let policy = |action: &[&str]| {
        lab.nbctl(&[&["--wait=hv", "lr-policy-add", DEFAULT_VPC, "29099", &matches], action].concat())?;
        let (lab, matches) = (lab.clone(), matches.clone());
        anyhow::Ok(Undo::new(move || lab.nbctl(&["lr-policy-del", DEFAULT_VPC, "29099", &matches]).map(drop)))
    };
    let reroute = policy(&["reroute", &join_address(&lab, NODES[1].name)?])?;
    pod.until_seen_as(OUTSIDE_V4, NODES[1].v4())?;
    reroute.now()?;
    let _drop = policy(&["drop"])?;
    until_cut_off(&pod)
}

#[test]
fn the_north_gateway_annotation_reroutes_a_pod_also_once_it_is_removed() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("north")?;
    let pod =
        scope.pod("client").node("node1").annotation("ovn.kubernetes.io/north_gateway", &join_address(&lab, "node2")?);
    let pod = pod.start()?;
    pod.until_seen_as(OUTSIDE_V4, NODES[1].v4())?;
    scope.kubectl(&["annotate", "pod", "client", "ovn.kubernetes.io/north_gateway-"])?;
    lab::throughout(std::time::Duration::from_secs(2), "the pod is rerouted", || {
        anyhow::ensure!(pod.seen_as(OUTSIDE_V4)? == NODES[1].v4());
        Ok(())
    })
}

#[test]
fn the_bfd_port_follows_its_node_selector() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let _restorer = lab.bfd_port_restorer(DEFAULT_VPC);
    for node in ["node2", "node3"] {
        lab.move_bfd_port(DEFAULT_VPC, node)?;
        eventually("the status names the node", || {
            let port = lab.api().get(Kind::VPC, "", DEFAULT_VPC)?["status"]["bfdPort"].take();
            ensure!(port["name"] == "bfd@ovn-cluster" && port["nodes"] == json!([node]), "it is {port}");
            ensure!(port["ip"].text().split(',').count() == 2, "it is {port}");
            Ok(())
        })?;
    }
    Ok(())
}
