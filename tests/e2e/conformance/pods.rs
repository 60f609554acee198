//! Pods: their addresses, ports and normal exit.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use lab::{Json, Kind, Link, OUTSIDE_V4, OUTSIDE_V6, Undo, eventually, throughout};
use serde_json::json;

use super::{has_row, until_cut_off};
use crate::turn;

const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";

#[test]
fn a_pod_leaves_by_its_node_and_is_counted() -> Result<()> {
    let _turn = turn::shared();
    let scope = turn::lab()?.scope("exit")?;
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
fn a_vip_reserves_an_address_of_each_family_until_it_is_deleted() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("vip")?;
    scope.apply(
        "{apiVersion: kubeovn.io/v1, kind: Vip, metadata: {name: $NS}, spec: {subnet: external, v4ip: 198.51.100.90}}",
    )?;
    eventually("the Vip has its addresses", || {
        let status = &lab.api().get(Kind::VIP, "", &scope.name)?["status"];
        ensure!(
            status["v4ip"] == "198.51.100.90" && status["v6ip"].text().starts_with("2001:db8:1:"),
            "it is {status}"
        );
        Ok(())
    })?;
    let address_of = |name: &str| -> Result<String> {
        let pod = scope.pod(name).annotation(NETWORKS, "kube-system/external");
        pod.annotation("external.kube-system.kubernetes.io/ip_pool", "198.51.100.90;198.51.100.91").start()?;
        Ok(lab
            .api()
            .get(Kind::POD, &scope.name, name)?
            .annotation("external.kube-system.kubernetes.io/ip_address")
            .into())
    };
    assert!(address_of("before")?.starts_with("198.51.100.91,"));
    lab.kubectl(&["delete", "vip", &scope.name])?;
    assert!(address_of("after")?.starts_with("198.51.100.90,"));
    Ok(())
}

#[test]
fn an_attachment_gets_an_address_of_its_pool_and_reaches_the_outside_host() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("attach")?;
    scope.apply(
        "{apiVersion: kubeovn.io/v1, kind: IPPool, metadata: {name: $NS},
          spec: {subnet: external, ips: [198.51.100.99, 198.51.100.230, '2001:db8:1::230']}}",
    )?;
    let attached = |name: &str, pool: &str| {
        let pod = scope.pod(name).annotation(NETWORKS, "kube-system/external");
        let pod = pod.annotation("external.kube-system.kubernetes.io/ip_pool", pool);
        pod.annotation("external.kube-system.kubernetes.io/routes", r#"[{"dst":"203.0.113.0/24","gw":"198.51.100.1"}]"#)
    };
    let list = "198.51.100.90;198.51.100.91";
    for (name, pool, wanted) in [("a", &*scope.name, "230"), ("b", list, "90"), ("c", list, "91")] {
        let wanted = format!("198.51.100.{wanted}");
        assert_eq!(attached(name, pool).start()?.seen_as(OUTSIDE_V4)?.to_string(), wanted);
        let pod = lab.api().get(Kind::POD, &scope.name, name)?;
        assert!(pod.annotation("k8s.v1.cni.cncf.io/network-status").contains(&wanted));
    }
    Ok(())
}

#[test]
fn an_ipv6_only_subnet_works_and_one_that_overlaps_is_not_validated() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("subnets")?;
    scope.apply(
        "
        {apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS}, spec: {cidrBlock: 'fd00:20::/112', natOutgoing: true}}
        ---
        {apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS-bad}, spec: {cidrBlock: 10.16.8.0/24}}",
    )?;
    let pod = scope.pod("client").subnet(&scope.name).start()?;
    assert_eq!(pod.addresses, ["fd00:20::2".parse::<IpAddr>()?]);
    pod.until_seen_as_node(OUTSIDE_V6)?;
    let bad = lab.api().get(Kind::SUBNET, "", &format!("{}-bad", scope.name))?;
    let validated = bad.condition("Validated");
    assert!(validated["status"] == "False" && validated["message"].text().contains("ovn-default"), "{validated}");
    Ok(())
}

#[test]
fn a_virtual_machines_port_outlives_its_pod() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("machine")?;
    let owners = scope.virtual_machine("vm")?;
    let launcher = |name: &str| scope.pod(name).with(|pod| pod["metadata"]["ownerReferences"] = owners.clone()).start();
    let first = launcher("first")?;
    scope.kubectl(&["delete", "pod", "first"])?;
    assert!(has_row(&lab, "Logical_Switch_Port", "name", &format!("vm.{}", scope.name))?);
    let second = launcher("second")?;
    assert_eq!(second.addresses, first.addresses);
    second.until_seen_as_node(OUTSIDE_V4)
}

#[test]
fn pods_work_again_after_each_kind_of_fault() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("faults")?;
    let pod = scope.pod("client").node("node3").start()?;
    let peer = scope.pod("peer").node("node1").start()?;
    let _server = peer.net()?.serve()?;
    let tunnel = lab.silence("node3", Link::Tunnel)?;
    assert!(pod.seen_as(peer.addresses[0]).is_err());
    pod.until_seen_as_node(OUTSIDE_V4)?;
    tunnel.now()?;
    pod.until_seen_as(peer.addresses[0], pod.addresses[0])?;

    let faults: [&dyn Fn() -> Result<Undo>; 3] =
        [&|| lab.unplug("node3", Link::Node), &|| lab.outage("node3/ovs-vswitchd"), &|| lab.outage("node3")];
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

#[test]
fn a_subnet_without_nat_outgoing_keeps_its_pods_addresses() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("no-nat")?;
    scope.apply("{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS}, spec: {cidrBlock: 10.92.0.0/24}}")?;
    let pod = scope.pod("client").subnet(&scope.name).start()?;
    let _route = lab.route_back("10.92.0.0/24", pod.node.v4())?;
    pod.until_seen_as(OUTSIDE_V4, pod.addresses[0])
}

#[test]
fn a_port_has_kube_ovns_name_and_ids_before_its_pod_has_a_node() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("port")?;
    scope.pod("gated").with(|pod| pod["spec"]["schedulingGates"] = json!([{"name": "lab.local/wait"}])).create()?;
    let pod = eventually("the pod has an address", || {
        let pod = lab.api().get(Kind::POD, &scope.name, "gated")?;
        ensure!(pod.annotation("ovn.kubernetes.io/allocated") == "true", "it is {}", pod["metadata"]);
        Ok(pod)
    })?;
    let ports = lab.rows("Logical_Switch_Port")?;
    let port = ports.iter().find(|port| port["name"] == format!("gated.{}", scope.name)).cloned().unwrap_or_default();
    assert_eq!(port["external_ids"]["pod"], format!("{}/gated", scope.name));
    let addresses = pod.annotation("ovn.kubernetes.io/ip_address").replace(',', " ");
    assert_eq!(port["addresses"], format!("{} {addresses}", pod.annotation("ovn.kubernetes.io/mac_address")));
    assert_eq!(port["port_security"], json!([]));
    Ok(())
}

#[test]
fn no_address_comes_from_an_excluded_or_one_family_pool_and_one_in_use_waits_for_its_release() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("refused")?;
    scope.apply(
        "
        {apiVersion: kubeovn.io/v1, kind: IPPool, metadata: {name: $NS-excluded},
         spec: {subnet: external, ips: [198.51.100.80, '2001:db8:1::80']}}
        ---
        {apiVersion: kubeovn.io/v1, kind: IPPool, metadata: {name: $NS-half}, spec: {subnet: external, ips: [198.51.100.231]}}",
    )?;
    let attached = |name: &str, pool: &str| {
        let pod = scope.pod(name).annotation(NETWORKS, "kube-system/external");
        pod.annotation("external.kube-system.kubernetes.io/ip_pool", pool)
    };
    let has_address = |name: &str| {
        let pod = lab.api().get(Kind::POD, &scope.name, name)?;
        anyhow::Ok(!pod.annotation("external.kube-system.kubernetes.io/ip_address").is_empty())
    };
    for name in ["excluded", "half"] {
        attached(name, &format!("{}-{name}", scope.name)).create()?;
    }
    attached("holder", "198.51.100.92").start()?;
    let holder = lab.api().get(Kind::POD, &scope.name, "holder")?;
    assert_eq!(holder.annotation("external.kube-system.kubernetes.io/mac_address"), "");
    attached("successor", "198.51.100.92").create()?;
    throughout(Duration::from_secs(2), "they have no address", || {
        for name in ["excluded", "half", "successor"] {
            ensure!(!has_address(name)?, "{name} has one");
        }
        Ok(())
    })?;
    scope.kubectl(&["delete", "pod", "holder"])?;
    eventually("the successor has the address", || {
        let touch = json!({"metadata": {"annotations": {"lab.local/touched": fastrand::u64(..).to_string()}}});
        lab.api().patch(Kind::POD, &scope.name, "successor", &touch)?;
        ensure!(has_address("successor")?);
        Ok(())
    })
}
