//! BGP, with FRR as the router of the external network. It has no static route into the cluster.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use lab::{
    DEFAULT_VPC, Flows, Gateway, Json, Kind, Lab, Net, OFFERED, OUTSIDE_V4, OUTSIDE_V6, RELEASE_NAMESPACE, ROUTER_ASN,
    Scope, Undo, eventually,
};
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use crate::{cli::postern, turn};

const ROUTERS: [&str; 2] = ["198.51.100.1", "2001:db8:1::1"];
const OFF_NODE1: &str =
    "workload: {nodeSelector: [{matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [node1]}]}]}";

fn bgp(more: &str) -> String {
    let peers = ROUTERS.map(|address| format!("{{address: '{address}', asn: {ROUTER_ASN}{more}}}"));
    format!("bgp: {{localASN: 4200000010, peers: [{}]}}", peers.join(", "))
}

struct Replica {
    pod: String,
    node: String,
    net: Net,
    /// IPv4 and IPv6.
    external: Vec<IpAddr>,
}

/// The holder first.
fn replicas(gateway: &Gateway) -> Result<Vec<Replica>> {
    let object = gateway.ready()?;
    let replica = |(pod, net): (String, Net)| {
        let member = object["status"]["members"].items().iter().find(|it| it["pod"] == pod).context("it is gone")?;
        let external = member["externalIPs"].items().iter().map(|it| it.text().parse()).collect::<Result<_, _>>()?;
        Ok(Replica { node: member["node"].text().into(), external, pod, net })
    };
    gateway.replicas()?.into_iter().map(replica).collect()
}

/// Waits until the router has a path to each of two prefixes, one of each family, from exactly these replicas.
fn until_announced(lab: &Lab, prefixes: [&str; 2], by: &[&Replica]) -> Result<()> {
    prefixes.into_iter().enumerate().try_for_each(|(family, prefix)| {
        let mut wanted: Vec<IpAddr> = by.iter().map(|replica| replica.external[family]).collect();
        wanted.sort();
        eventually(&format!("{wanted:?} announce {prefix}"), || {
            let found = lab.announcers(prefix)?;
            ensure!(found == wanted, "{found:?} do");
            Ok(())
        })
    })
}

/// The server is on the router itself. While that has no route, sending would fail, where a remote server loses a packet.
fn default_route(lab: &Lab) -> Result<Undo> {
    lab.on_machine(
        "outside",
        "ip link add upstream arp off type bridge; ip link set upstream up
        ip route add default dev upstream; ip -6 route add default dev upstream",
    )?;
    let lab = lab.clone();
    Ok(Undo::new(move || lab.on_machine("outside", "ip link delete upstream").map(drop)))
}

fn password(lab: &Lab, scope: &Scope, text: &str) -> Result<Undo> {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": scope.name, "namespace": RELEASE_NAMESPACE}, "stringData": {"password": text}});
    lab.apply(&secret.to_string())?;
    let (lab, name) = (lab.clone(), scope.name.clone());
    Ok(Undo::new(move || lab.api().delete(Kind("v1", "secrets"), RELEASE_NAMESPACE, &name)))
}

/// A change to a pod makes its kubelet read the Secrets again, as it would within a minute or two.
fn refresh_secrets(lab: &Lab, gateway: &Gateway, round: &str) -> Result<()> {
    let touch = json!({"metadata": {"annotations": {"refreshed": round}}});
    gateway
        .pods()?
        .iter()
        .try_for_each(|pod| lab.api().patch(Kind::POD, RELEASE_NAMESPACE, pod.name(), &touch).map(drop))
}

#[test]
fn the_router_learns_an_egress_address_from_its_holder_and_connections_outlive_that() -> Result<()> {
    const EGRESS: [&str; 2] = ["100.127.0.10", "2001:db8:5::10"];
    const PREFIXES: [&str; 2] = ["100.127.0.10/32", "2001:db8:5::10/128"];
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let _restorer = lab.bfd_port_restorer(DEFAULT_VPC);
    lab.move_bfd_port(DEFAULT_VPC, "node1")?;
    let (_router, scope) = (lab.router(Some("s3;cret{"))?, lab.scope("bgp")?);
    let spec = format!(
        "replicas: 2, external: {{subnet: external}}, egressIPs: {EGRESS:?}, sources: [{{pods: {{}}}}], {OFF_NODE1},
         bfd: {{enabled: true, minRX: 300, minTX: 300}}"
    );
    let refusal = scope.refusal(&Gateway::manifest("exit", &format!("{{{spec}}}")))?;
    assert!(refusal.contains("is outside subnet external") && refusal.contains("spec.bgp"), "{refusal}");
    let gateway = scope.gateway("exit", &format!("{{{spec}, {}}}", bgp(", passwordSecretRef: {name: $NS}")))?;
    assert_eq!(gateway.until_false("Ready", "its password cannot be read")?["reason"], "BgpSessionDown");
    // As `echo` writes it.
    let _secret = password(&lab, &scope, "s3;cret{\n")?;
    refresh_secrets(&lab, &gateway, "1")?;

    let all = replicas(&gateway)?;
    until_announced(&lab, PREFIXES, &[&all[0]])?;
    let sessions: Value = ROUTERS.map(|peer| json!({"peer": peer, "state": "Established"})).into();
    gateway.until("lists its sessions", |it| it["status"]["members"].items().iter().all(|it| it["bgp"] == sessions))?;
    assert_eq!(all[1].net.agent_metric("bgp_session_up{peer=\"198.51.100.1\"}"), Some(1));
    assert_eq!(lab.api().list(Kind::VIP, "", &gateway.selector())?, [] as [Value; 0]);
    assert!(!gateway.pods()?.iter().any(|pod| pod.to_string().contains("s3;cret")));

    let (pod, _default_route) = (scope.pod("client").node("node1").start()?, default_route(&lab)?);
    let ends = [OUTSIDE_V4, OUTSIDE_V6].map(|server| Ok((pod.address_like(server)?, server)));
    let ends = ends.into_iter().collect::<Result<Vec<_>>>()?;
    ends.iter().zip(EGRESS).try_for_each(|((_, server), egress)| pod.until_seen_as(*server, egress.parse()?))?;
    let (mut flows, leaks) = (Flows::open((&pod.net()?, &lab.net("outside")?), &ends, 120)?, pod.leaks()?);
    flows.prolong()?;
    let mut survives = |event: &str| -> Result<()> {
        let check = flows.check()?;
        println!("{event}: UDP stalled for {:?}", check.udp_stall);
        ensure!(check.broken.is_empty(), "{event} broke {:?}", check.broken);
        ends.iter().zip(EGRESS).try_for_each(|((_, server), egress)| {
            ensure!(pod.seen_as(*server)?.to_string() == egress);
            Ok(())
        })
    };
    let holds = |replica: &Replica| {
        eventually("the standby holds", || (replica.net.agent_metric("holder") == Some(1)).then_some(()).context("no"))
    };
    survives("nothing")?;

    // Its BIRD goes on announcing, so only the rank of the routes can move the traffic.
    let agent = all[0].net.agent()?;
    kill(agent, Signal::SIGSTOP)?;
    let frozen = Undo::new(move || Ok(kill(agent, Signal::SIGCONT)?));
    holds(&all[1])?;
    until_announced(&lab, PREFIXES, &[&all[0], &all[1]])?;
    survives("a frozen agent")?;
    frozen.now()?;
    until_announced(&lab, PREFIXES, &[&all[1]])?;

    let is_ready_under = |holder: &Replica, gone: &str| {
        gateway.until("is Ready under the new holder", |it| {
            it["status"]["ready"] == true
                && it.condition("Ready")["message"].text().contains(&holder.pod)
                && !it.to_string().contains(gone)
        })
    };
    is_ready_under(&all[1], "no pod")?;
    lab.api().delete(Kind::POD, RELEASE_NAMESPACE, &all[1].pod)?;
    is_ready_under(&all[0], &all[1].pod)?;
    survives("a deleted pod")?;

    let all = replicas(&gateway)?;
    let power = lab.outage(&all[0].node)?;
    holds(&all[1])?;
    survives("a node's power")?;
    until_announced(&lab, PREFIXES, &[&all[1]])?;
    power.now()?;
    assert_eq!(leaks.packets()?, 0);
    Ok(())
}

#[test]
fn untranslated_sources_need_no_static_route_and_only_replicas_that_forward_announce_them() -> Result<()> {
    const PREFIXES: [&str; 2] = ["10.73.0.0/24", "fd00:10:73::/112"];
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let (router, scope) = (lab.router(None)?, lab.scope("routed")?);
    let subnet = json!({"apiVersion": "kubeovn.io/v1", "kind": "Subnet", "metadata": {"name": "$NS"}, "spec": {"cidrBlock": PREFIXES.join(",")}});
    scope.apply(&subnet.to_string())?;
    // A CIDR that is wider than the subnet announces only the subnet.
    let sources = "sources: [{cidrs: [10.73.0.0/16, 'fd00:10:73::/112'], snat: false}]";
    let gateway =
        scope.gateway("exit", &format!("{{replicas: 2, external: {{subnet: external}}, {sources}, {}}}", bgp("")))?;
    let (all, pod) = (replicas(&gateway)?, scope.pod("client").subnet(&scope.name).start()?);
    let passes =
        || [OUTSIDE_V4, OUTSIDE_V6].into_iter().try_for_each(|it| pod.until_seen_as(it, pod.address_like(it)?));
    until_announced(&lab, PREFIXES, &[&all[0], &all[1]])?;
    assert!(lab.announcers("10.73.0.0/16")?.is_empty());
    passes()?;

    let sent = lab.on_machine(
        "outside",
        &format!("vtysh -c 'show bgp ipv4 neighbors {} advertised-routes'", all[0].external[0]),
    )?;
    assert!(sent.contains(OFFERED), "{sent}");
    let table = all[0].net.run(lab.command("ip").args(["route", "show", "table", "all"]))?;
    assert!(!table.contains(OFFERED) && !table.contains("bird"), "{table}");

    let link = |state| all[0].net.run(lab.command("ip").args(["link", "set", "eth0", state]));
    link("down")?;
    until_announced(&lab, PREFIXES, &[&all[1]])?;
    passes()?;
    link("up")?;
    until_announced(&lab, PREFIXES, &[&all[0], &all[1]])?;
    gateway.ready()?;

    // The router's outage shows in the status, and takes no replica out.
    router.now()?;
    assert_eq!(gateway.until_false("Ready", "it has no BGP session with")?["reason"], "BgpSessionDown");
    let object = gateway.until("lists them as down", |it| {
        it["status"]["members"].items().iter().all(|it| it["bgp"][0]["state"] == "Down")
    })?;
    assert!(object["status"]["members"].items().iter().all(|it| it["serving"] == true), "{object}");
    assert_eq!(all[1].net.agent_metric("bgp_session_up{peer=\"198.51.100.1\"}"), Some(0));
    let _router = lab.router(None)?;
    gateway.ready()?;
    passes()
}

#[test]
fn a_gateway_with_a_bgp_conf_moves_over_by_its_api_version() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let (_router, scope) = (lab.router(Some("secret"))?, lab.scope("conf")?);
    scope.apply("{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS}, spec: {cidrBlock: 10.74.0.0/24}}")?;
    let theirs = json!({
        "apiVersion": "kubeovn.io/v1", "kind": "VpcEgressGateway", "metadata": {"name": "exit"},
        "spec": {"vpc": DEFAULT_VPC, "replicas": 1, "externalSubnet": "external", "bgpConf": scope.name, "policies": [{"snat": true, "subnets": [scope.name]}]},
    });
    let converted = postern(&lab, "convert --to v2 -", &theirs.to_string())?;
    assert!(converted.out.contains(&format!("bgpConf: {}", scope.name)) && converted.err.is_empty(), "{converted:?}");
    let moved = theirs.to_string().replace("kubeovn.io/v1", "postern.dev/v1");
    scope.apply(&moved)?;
    let gateway = scope.existing_gateway("exit");
    assert_eq!(gateway.until_false("Ready", "it does not exist")?["reason"], "BgpConfUnusable");
    let conf = json!({
        "localASN": 65002, "peerASN": ROUTER_ASN, "neighbours": [ROUTERS[0]], "password": "secret",
        "holdTime": "90s", "keepaliveTime": "30s", "connectTime": "10s", "ebgpMultiHop": true,
    });
    scope.apply(
        &json!({"apiVersion": "kubeovn.io/v1", "kind": "BgpConf", "metadata": {"name": "$NS"}, "spec": conf})
            .to_string(),
    )?;
    gateway.until("has its session", |it| {
        it.condition("BgpEstablished")["status"] == "True" && it["status"]["ready"] == true
    })?;
    let (pod, exit) = (scope.pod("client").subnet(&scope.name).start()?, gateway.external_like(OUTSIDE_V4)?[0]);
    pod.until_seen_as(OUTSIDE_V4, exit)?;
    let neighbour = lab.on_machine("outside", &format!("vtysh -c 'show bgp neighbors {exit}'"))?;
    assert!(neighbour.contains("remote AS 65002") && neighbour.contains("Hold time is 90"), "{neighbour}");

    scope.apply(&moved.replace("\"snat\":true", "\"snat\":false"))?;
    pod.until_seen_as(OUTSIDE_V4, pod.addresses[0])?;
    lab.kubectl(&["delete", "bgp-confs.kubeovn.io", &scope.name])?;
    gateway.until_false("Ready", "it does not exist")?;
    assert_eq!(lab.announcers("10.74.0.0/24")?, [exit]);
    Ok(())
}
