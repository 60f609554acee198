//! Real packets, as the outside host sees them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;
use std::{env, fs};

use anyhow::{Result, ensure};
use lab::{ECHO_PORT, Json, Kind, NODES, OUTSIDE_V4, OUTSIDE_V6, Undo, eventually};
use serde_json::json;

use super::{LABELLED, spec, until_carried};
use crate::turn;

const BOTH: [IpAddr; 2] = [OUTSIDE_V4, OUTSIDE_V6];

#[test]
fn a_kube_ovn_manifest_carries_packets_once_its_api_version_is_changed() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("moved")?;
    let original = match env::var_os("POSTERN_UPSTREAM").filter(|folder| !folder.is_empty()) {
        Some(folder) => fs::read_to_string(Path::new(&folder).join("examples/kube-ovn-gateway-basic.yaml"))?,
        None => "{apiVersion: kubeovn.io/v1, kind: VpcEgressGateway, metadata: {name: gateway1, namespace: default},
                  spec: {externalSubnet: macvlan1, policies: [{subnets: [ovn-default], snat: true}]}}"
            .into(),
    };
    let gateway = lab.existing_gateway("default", "gateway1");
    let doomed = gateway.clone();
    let _undo = Undo::new(move || doomed.delete());
    lab.apply(&original.replace("kubeovn.io/v1", "postern.dev/v1").replace("macvlan1", "external"))?;
    let pod = scope.pod("client").start()?;
    BOTH.into_iter().try_for_each(|server| until_carried(&pod, &gateway, server))
}

#[test]
fn two_replicas_are_both_in_use() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("replicas")?;
    let external = "external: {subnet: external, ips: [198.51.100.10, 198.51.100.11]}";
    let gateway = scope.gateway("exit", &format!("{{replicas: 2, {external}, {LABELLED}}}"))?;
    gateway.ready()?;
    let both = BTreeSet::from(["198.51.100.10".parse::<IpAddr>()?, "198.51.100.11".parse()?]);

    // Each source has a replica of its own, by a hash, so more are added until both have had one.
    let (mut pods, mut seen) = (Vec::new(), BTreeSet::new());
    while seen != both {
        ensure!(pods.len() < 24, "24 pods were all seen as {seen:?}");
        let pod = scope.pod(&format!("client{}", pods.len())).label("exit", "gateway").start()?;
        until_carried(&pod, &gateway, OUTSIDE_V4)?;
        pods.push(pod);
        seen = pods.iter().map(|pod| pod.seen_as(OUTSIDE_V4)).collect::<Result<_>>()?;
    }

    gateway.patch(&json!({"balancing": "ECMP"}))?;
    gateway.ready()?;
    eventually("one pod's connections use both replicas", || {
        let seen = (0..16).map(|_| pods[0].seen_as(OUTSIDE_V4)).collect::<Result<BTreeSet<_>>>()?;
        ensure!(seen == both, "they are seen as {seen:?}");
        Ok(())
    })
}

#[test]
fn a_source_without_snat_keeps_its_address() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("plain")?;
    let (plain, translated) = (scope.pod("plain").start()?, scope.pod("translated").start()?);
    let (own, other) = (plain.address_like(OUTSIDE_V4)?, translated.address_like(OUTSIDE_V4)?);
    let sources = format!("sources: [{{cidrs: [{own}/32], snat: false}}, {{cidrs: [{other}/32]}}]");
    let gateway = scope.gateway("exit", &format!("{{external: {{subnet: external}}, {sources}}}"))?;
    until_carried(&translated, &gateway, OUTSIDE_V4)?;
    let _route = lab.route_back(&own.to_string(), gateway.external_like(OUTSIDE_V4)?[0])?;
    plain.until_seen_as(OUTSIDE_V4, own)
}

#[test]
fn only_selected_pods_are_routed_as_their_labels_change() -> Result<()> {
    let _turn = turn::shared();
    let scope = turn::lab()?.scope("labels")?;
    let gateway = scope.gateway("exit", &spec(""))?;
    let (first, second) = (scope.pod("first").label("exit", "gateway").start()?, scope.pod("second").start()?);
    let routed_and_not = |routed: &lab::Pod, other: &lab::Pod| {
        for server in BOTH {
            until_carried(routed, &gateway, server)?;
            other.until_seen_as_node(server)?;
            let leaks = routed.leaks()?;
            routed.seen_as(server)?;
            assert_eq!(leaks.packets()?, 0);
        }
        gateway.until("selects one pod", |object| object["status"]["selectedPods"] == 1).map(drop)
    };
    routed_and_not(&first, &second)?;
    first.label("exit", None)?;
    second.label("exit", Some("gateway"))?;
    routed_and_not(&second, &first)
}

#[test]
fn a_namespaces_label_selects_its_pods_and_lets_them_go() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let (scope, tenant) = (lab.scope("owner")?, lab.scope("tenant")?);
    let sources = "sources: [{pods: {namespaceSelector: {matchLabels: {exit: $NS}}}}]";
    let gateway = scope.gateway("exit", &format!("{{external: {{subnet: external}}, {sources}}}"))?;
    let pod = tenant.pod("client").start()?;
    gateway.ready()?;
    pod.until_seen_as_node(OUTSIDE_V4)?;
    lab.kubectl(&["label", "namespace", &tenant.name, &format!("exit={}", scope.name)])?;
    until_carried(&pod, &gateway, OUTSIDE_V4)?;
    lab.kubectl(&["label", "namespace", &tenant.name, "exit-"])?;
    pod.until_seen_as_node(OUTSIDE_V4)
}

#[test]
fn a_gateway_takes_its_address_from_a_pool() -> Result<()> {
    let _turn = turn::alone();
    let scope = turn::lab()?.scope("pool")?;
    let gateway = scope.gateway("exit", &format!("{{external: {{subnet: external, ipPool: $NS}}, {LABELLED}}}"))?;
    gateway.until_false("Ready", &format!("IPPool {}", scope.name))?;
    scope.apply(
        "{apiVersion: kubeovn.io/v1, kind: IPPool, metadata: {name: $NS}, 
          spec: {subnet: external, ips: [198.51.100.220, '2001:db8:1::220']}}",
    )?;
    scope.pod("client").label("exit", "gateway").start()?.until_seen_as(OUTSIDE_V4, "198.51.100.220".parse()?)
}

#[test]
fn a_custom_vpc_gets_a_way_out_that_survives_kube_ovns_sweep() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("vpc")?;
    let subnet = |name: &str, cidr: &str| {
        let spec = format!("{{vpc: $NS, cidrBlock: {cidr}}}");
        scope.apply(&format!("{{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {{name: {name}}}, spec: {spec}}}"))
    };
    scope.apply("{apiVersion: kubeovn.io/v1, kind: Vpc, metadata: {name: $NS}, spec: {}}")?;
    let [main, more] = ["main", "more"].map(|name| format!("{}-{name}", scope.name));
    subnet(&main, "192.168.0.0/24")?;
    let pod = scope.pod("client").subnet(&main).start()?;
    assert!(pod.seen_as(OUTSIDE_V4).is_err(), "a custom VPC has no way out of its own");

    let gateway = scope.gateway(
        "exit",
        "{vpc: $NS, internal: {subnet: $NS-main}, external: {subnet: external}, sources: [{subnets: [$NS-main]}]}",
    )?;
    until_carried(&pod, &gateway, OUTSIDE_V4)?;

    let policies = || -> Result<BTreeSet<String>> {
        Ok(gateway.rows("Logical_Router_Policy")?.iter().map(|row| row["_uuid"].text().into()).collect())
    };
    let before = policies()?;
    subnet(&more, "192.168.1.0/24")?;
    // This pod starts only after the sweep that its Subnet set off.
    let later = scope.pod("later").subnet(&more).start()?;
    assert!(!before.is_empty());
    assert_eq!(policies()?, before);
    gateway.patch(&json!({"sources": [{"subnets": [main, more]}]}))?;
    until_carried(&later, &gateway, OUTSIDE_V4)
}

#[test]
fn traffic_to_pods_nodes_and_services_is_untouched() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("inside")?;
    let client = scope.pod("client").label("exit", "gateway").node("node1").start()?;
    let server = scope.pod("server").label("app", "server").node("node2").start()?;
    let _servers = (server.net()?.serve()?, lab.net(NODES[2].name)?.serve()?);
    let ports = json!([{"port": ECHO_PORT}]);
    let service = json!({"selector": {"app": "server"}, "ipFamilyPolicy": "RequireDualStack", "ports": ports});
    let service =
        lab.api().create(Kind::SERVICE, &scope.name, &json!({"metadata": {"name": "echo"}, "spec": service}))?;

    let mut destinations = [&server.addresses[..], &[NODES[2].v4(), NODES[2].v6()]].concat();
    for address in service["spec"]["clusterIPs"].items() {
        destinations.push(address.text().parse()?);
    }
    let seen = || destinations.iter().map(|destination| client.seen_as(*destination)).collect::<Result<Vec<_>>>();
    let before = eventually("the cluster is reachable", seen)?;

    let gateway = scope.gateway("exit", &spec(""))?;
    BOTH.into_iter().try_for_each(|server| until_carried(&client, &gateway, server))?;
    assert_eq!(seen()?, before);
    Ok(())
}

#[test]
fn deleting_a_gateway_leaves_nothing_and_restores_the_normal_exit() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("delete")?;
    let gateway = scope.gateway("exit", &spec("bfd: {enabled: true}"))?;
    let pod = scope.pod("client").label("exit", "gateway").start()?;
    until_carried(&pod, &gateway, OUTSIDE_V4)?;
    for table in ["Logical_Router_Policy", "Port_Group", "BFD", "ACL", "QoS"] {
        assert!(!gateway.rows(table)?.is_empty(), "a working gateway has rows in {table}");
    }

    gateway.delete()?;
    for table in ["Logical_Router_Policy", "Port_Group", "BFD", "Address_Set", "ACL", "QoS"] {
        assert_eq!(json!(gateway.rows(table)?), json!([]), "the finalizer let go before {table} was clean");
    }
    BOTH.into_iter().try_for_each(|server| pod.until_seen_as_node(server))?;
    eventually("the Deployment and its pods are gone", || {
        let left = [Vec::from_iter(gateway.deployment()?), gateway.pods()?].concat();
        ensure!(left.is_empty(), "{:?} remain", left.iter().map(Json::name).collect::<Vec<_>>());
        Ok(())
    })
}
