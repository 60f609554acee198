//! The lab itself: the other suites prove nothing unless it behaves as kube-ovn does and notices a leak.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use lab::{DEFAULT_VPC, Json, Kind, Lab, Link, NODES, OUTSIDE_V4, OUTSIDE_V6, Pod, Undo, eventually};
use serde_json::json;

const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";

fn has_row(lab: &Lab, table: &str, column: &str, value: &str) -> Result<bool> {
    Ok(lab.rows(table)?.iter().any(|row| row[column] == value))
}

#[test]
fn a_pod_leaves_by_its_node_and_is_counted() -> Result<()> {
    let scope = Lab::attach()?.scope("exit")?;
    let (pod, quiet) = (scope.pod("talks").node("node1").start()?, scope.pod("quiet").node("node1").start()?);
    let silence = quiet.leaks()?;
    for server in [OUTSIDE_V4, OUTSIDE_V6] {
        let leaks = pod.leaks()?;
        assert_eq!(pod.seen_as(server)?, pod.node.address_like(server));
        assert!(leaks.packets()? > 0);
    }
    assert_eq!(silence.packets()?, 0);
    Ok(())
}

#[test]
fn an_attachment_gets_an_address_of_its_pool_and_reaches_the_outside_host() -> Result<()> {
    let lab = Lab::attach()?;
    let scope = lab.scope("attach")?;
    scope.apply(
        "{apiVersion: kubeovn.io/v1, kind: IPPool, metadata: {name: $NS},
          spec: {subnet: external, ips: [198.51.100.80..198.51.100.81]}}",
    )?;
    let attached = |name: &str, pool: &str| {
        let pod = scope.pod(name).annotation(NETWORKS, "kube-system/external");
        let pod = pod.annotation("external.kube-system.kubernetes.io/ip_pool", pool);
        pod.annotation("external.kube-system.kubernetes.io/routes", r#"[{"dst":"203.0.113.0/24","gw":"198.51.100.1"}]"#)
    };
    let list = "198.51.100.90;198.51.100.91";
    for (name, pool, wanted) in [("a", &*scope.name, "80"), ("b", list, "90"), ("c", list, "91")] {
        let wanted = format!("198.51.100.{wanted}");
        assert_eq!(attached(name, pool).start()?.seen_as(OUTSIDE_V4)?.to_string(), wanted);
        let pod = lab.api().get(Kind::POD, &scope.name, name)?;
        assert!(pod.annotation("k8s.v1.cni.cncf.io/network-status").contains(&wanted));
    }
    Ok(())
}

#[test]
fn an_ipv6_only_subnet_works_and_one_that_overlaps_is_not_validated() -> Result<()> {
    let lab = Lab::attach()?;
    let scope = lab.scope("subnets")?;
    scope.apply(
        "
        {apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS}, spec: {cidrBlock: 'fd00:20::/112'}}
        ---
        {apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS-bad}, spec: {cidrBlock: 10.16.8.0/24}}",
    )?;
    let pod = scope.pod("client").subnet(&scope.name).start()?;
    assert_eq!(pod.addresses, ["fd00:20::2".parse::<IpAddr>()?]);
    pod.until_seen_as_node(OUTSIDE_V6)?;
    let bad = lab.api().get(Kind::SUBNET, "", &format!("{}-bad", scope.name))?;
    assert_eq!(bad.condition("Validated")["message"], "its range overlaps that of ovn-default");
    Ok(())
}

#[test]
fn a_custom_vpc_has_no_way_out_and_sweeps_policies_that_are_not_a_gateways() -> Result<()> {
    let lab = Lab::attach()?;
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
        ensure!(lab.api().get(Kind::VPC, "", vpc)?["status"]["bfdPort"]["ip"] == "10.90.0.1");
        Ok(())
    })?;
    assert!(!has_row(&lab, "Logical_Router_Policy", "match", foreign)?);
    assert!(has_row(&lab, "Logical_Router_Policy", "match", spared)?);
    Ok(())
}

#[test]
fn a_virtual_machines_port_outlives_its_pod() -> Result<()> {
    let lab = Lab::attach()?;
    let scope = lab.scope("machine")?;
    let launcher = |name: &str| scope.pod(name).annotation("ovn.kubernetes.io/virtualmachine", "vm").start();
    let first = launcher("first")?;
    scope.kubectl(&["delete", "pod", "first"])?;
    assert!(has_row(&lab, "Logical_Switch_Port", "name", &format!("vm.{}", scope.name))?);
    let second = launcher("second")?;
    assert_eq!(second.addresses, first.addresses);
    second.until_seen_as_node(OUTSIDE_V4)
}

#[test]
fn a_reroute_and_a_drop_on_the_default_router_take_effect() -> Result<()> {
    let lab = Lab::attach()?;
    let scope = lab.scope("policy")?;
    let pod = scope.pod("client").node("node1").start()?;
    let matches = format!("ip4.src == {}", pod.address_like(OUTSIDE_V4)?);
    let policy = |action: &[&str]| {
        lab.nbctl(&[&["--wait=hv", "lr-policy-add", DEFAULT_VPC, "29099", &matches], action].concat())?;
        let (lab, matches) = (lab.clone(), matches.clone());
        anyhow::Ok(Undo::new(move || lab.nbctl(&["lr-policy-del", DEFAULT_VPC, "29099", &matches]).map(drop)))
    };
    let reroute = policy(&["reroute", "100.64.0.12"])?;
    pod.until_seen_as(OUTSIDE_V4, NODES[1].v4())?;
    reroute.now()?;
    let _drop = policy(&["drop"])?;
    until_cut_off(&pod)
}

fn until_cut_off(pod: &Pod) -> Result<()> {
    eventually("the pod is cut off", || {
        ensure!(pod.seen_as(OUTSIDE_V4).is_err(), "it still reaches the outside host");
        Ok(())
    })
}

#[test]
fn pods_work_again_after_each_kind_of_fault() -> Result<()> {
    let lab = Lab::attach()?;
    let scope = lab.scope("faults")?;
    let pod = scope.pod("client").node("node3").start()?;
    let faults: [&dyn Fn() -> Result<Undo>; 4] = [
        &|| lab.unplug("node3", Link::Node),
        &|| lab.silence("node3", Link::Tunnel),
        &|| lab.outage("node3/ovs-vswitchd"),
        &|| lab.outage("node3"),
    ];
    for fault in faults {
        let undo = fault()?;
        until_cut_off(&pod)?;
        undo.now()?;
        pod.until_seen_as_node(OUTSIDE_V4)?;
    }
    lab.restart("kube-ovn")?;
    let later = scope.pod("later").start()?;
    assert_ne!(later.addresses, pod.addresses);
    later.until_seen_as_node(OUTSIDE_V4)?;
    pod.until_seen_as_node(OUTSIDE_V4)
}
