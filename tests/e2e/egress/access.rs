//! Nobody but a gateway's sources can use its address, and a gateway is no way into the cluster.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use lab::{CONTROL, NODES, Undo};
use serde_json::json;

use crate::failover::{
    cluster::{LAB, nbctl},
    gateway::{Gateway, Replica, exits},
    net::Net,
    scene::{Client, Scene},
    traffic::Witness,
    wait::until,
};
use crate::resilience::controller;
use crate::turn;

/// The exits with which a few datagrams from this address arrive outside, whether or not an answer comes back.
fn arrivals(net: &Net, from: IpAddr) -> BTreeSet<IpAddr> {
    let witness = Witness::start();
    let asker = witness.flow(net, from).asker(Duration::from_millis(100));
    for _ in 0..5 {
        asker.ask();
    }
    witness.exits()
}

/// Sends the pod's outside traffic straight to a replica, until the result is dropped.
fn route_through(client: &Client, replica: &Replica) -> Undo {
    let routes: Vec<_> =
        client.iter().zip(&replica.internal).map(|(flow, hop)| format!("{} via {hop}", flow.to.ip())).collect();
    for route in &routes {
        client.net.ip(&format!("route add {route}"));
    }
    let net = client.net.clone();
    Undo::new(move || {
        for route in &routes {
            net.ip(&format!("route del {route}"));
        }
        Ok(())
    })
}

/// What the replica's node has counted, read as `docs/security.md` describes.
fn refused_packets(gateway: &Gateway, replica: &Replica) -> u64 {
    let owner = format!(r#"external_ids:vpc-egress-gateway="{}/{}""#, gateway.namespace, gateway.name);
    let acl = nbctl(&[
        "--bare",
        "--columns=_uuid",
        "find",
        "ACL",
        &owner,
        r#"external_ids:"postern.dev/policy"=replicas.refused"#,
    ]);
    let hint = format!(r#"external_ids:stage-hint="{acl:.8}""#);
    let flows = LAB.sbctl(&["--bare", "--columns=_uuid", "find", "Logical_Flow", &hint]).unwrap();
    let count = |flow: &str| -> u64 {
        let totals =
            LAB.on_machine(&replica.node, &format!("ovs-ofctl dump-aggregate br-int cookie=0x{flow:.8}/-1")).unwrap();
        totals.split_whitespace().find_map(|word| word.strip_prefix("packet_count=")).unwrap().parse().unwrap()
    };
    flows.split_whitespace().map(count).sum()
}

#[test]
fn a_pod_that_is_no_source_cannot_send_through_a_replica() {
    let _turn = turn::alone();
    let scene = Scene::new(30);
    let subnet = scene.subnet();
    let gateways = [("shared", "ovn-default"), ("apart", &subnet)].map(|(name, internal)| {
        let spec = json!({"internal": {"subnet": internal}, "sources": [scene.select(name)]});
        scene.launch(name, "", json!({}));
        scene.launch(&format!("beside-{name}"), internal, json!({}));
        scene.gateway(name, spec)
    });
    for gateway in gateways {
        let replica = gateway.ready(1).remove(0);
        let annotated = json!({"metadata": {"annotations": {"ovn.kubernetes.io/north_gateway": replica.internal[0]}}});
        let annotated = scene.client_with(&format!("annotated-{}", gateway.name), "", annotated);
        let neighbour = scene.running(&format!("beside-{}", gateway.name));
        scene.running(&gateway.name).until_exit_in(&replica.exits);
        let _routes = route_through(&neighbour, &replica);
        until("kube-ovn routes the annotated pod to the replica", || {
            nbctl(&["lr-policy-list", "ovn-cluster"])
                .lines()
                .filter(|line| line.contains("29250"))
                .any(|line| line.split_whitespace().any(|word| word == annotated[0].from.to_string()))
        });
        LAB.settle().unwrap();

        for (stranger, flow) in
            [&neighbour, &annotated].into_iter().flat_map(|it| it.iter().map(move |flow| (it, flow)))
        {
            let seen = arrivals(&stranger.net, flow.from);
            assert!(!seen.iter().any(|exit| replica.exits.contains(exit)), "{} was seen as {seen:?}", flow.from);
        }
        until("the refusals are counted", || refused_packets(&gateway, &replica) >= 15);
    }
}

#[test]
fn a_sources_address_is_taken_only_from_its_own_port() {
    let _turn = turn::shared();
    let scene = Scene::new(31);
    let whole = scene.subnet();
    let other =
        scene.subnet_with("other", &json!({"cidrBlock": "10.131.8.0/24,fd00:fa:31:8::/112", "natOutgoing": true}));
    let pods = [("selected", ""), ("listed", ""), ("resident", &whole), ("near", ""), ("far", &other)];
    for (name, subnet) in &pods {
        scene.launch(name, subnet, json!({}));
    }
    let [selected, listed, resident, near, far] = pods.map(|(name, _)| scene.running(name));
    let victims: Vec<IpAddr> =
        [&selected, &listed, &resident].iter().flat_map(|it| it.iter()).map(|flow| flow.from).collect();
    for forger in [&near, &far] {
        for address in &victims {
            forger.net.ip(&format!("address add {address} dev lo"));
        }
        until("a forged packet leaves while there is no gateway", || !arrivals(&forger.net, victims[0]).is_empty());
    }

    let own: Vec<_> = listed.iter().map(|flow| flow.from).collect();
    let gateway =
        scene.gateway("main", json!({"sources": [scene.select("selected"), {"cidrs": own}, {"subnets": [whole]}]}));
    // Being a source of a gateway that ranks lower must not help a forger.
    let everyone = json!({"pods": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": scene.name}}}});
    let replica = gateway.ready(1).remove(0);
    let attempt = |forger: &Client| {
        LAB.settle().unwrap();
        std::thread::scope(|threads| {
            for victim in &victims {
                threads.spawn(turn::inherit(|| {
                    assert_eq!(arrivals(&forger.net, *victim), [].into(), "a packet passed for {}", *victim);
                }));
            }
        });
    };
    for source in [&selected, &listed, &resident] {
        source.until_exit_in(&replica.exits);
    }
    attempt(&near);
    attempt(&far);
    let routes = route_through(&near, &replica);
    attempt(&near);
    routes.now().unwrap();

    let wide = scene.gateway("wide", json!({"precedence": -1, "sources": [everyone]}));
    near.until_exit_in(&exits(&wide.ready(1)));
    attempt(&near);
    for source in [&selected, &listed, &resident] {
        source.until_exit_in(&replica.exits);
    }
}

#[test]
fn a_source_of_a_gateway_for_other_ports_cannot_forge_either() {
    let _turn = turn::shared();
    let scene = Scene::new(28);
    for name in ["selected", "forger"] {
        scene.launch(name, "", json!({}));
    }
    let [selected, forger] = ["selected", "forger"].map(|name| scene.running(name));
    let victim = selected[0].from;
    forger.net.ip(&format!("address add {victim} dev lo"));
    until("a forged packet leaves while there is no gateway", || !arrivals(&forger.net, victim).is_empty());
    let both = [scene.select("selected"), scene.select("forger")];
    let mail =
        scene.gateway("mail", json!({"precedence": 1, "sources": both, "destinations": {"ports": [{"port": 25}]}}));
    let rest = scene.gateway("rest", json!({"sources": [scene.select("selected")]}));
    mail.ready(1);
    selected.until_exit_in(&exits(&rest.ready(1)));
    LAB.settle().unwrap();
    assert_eq!(arrivals(&forger.net, victim), [].into());
}

#[test]
fn a_custom_vpc_reaches_the_cluster_only_where_an_administrator_opens_it() {
    let _turn = turn::alone();
    let scene = Scene::new(32);
    let (vpc, subnet) = scene.vpc();
    let gateway =
        scene.gateway("main", json!({"vpc": vpc, "internal": {"subnet": subnet}, "sources": [{"subnets": [subnet]}]}));
    let client = scene.client("tenant", &subnet);
    let forwarding = |on: u8| {
        LAB.on_machine("outside", &format!("sysctl -q net.ipv4.ip_forward={on} net.ipv6.conf.all.forwarding={on}"))
    };
    let _router = Undo::new(move || forwarding(0).map(drop));
    forwarding(1).unwrap();
    let replica = gateway.ready(1).remove(0);
    client.until_exit_in(&replica.exits);

    let [kubelet, others @ ..] =
        [(NODES[0].v4(), 10250), (NODES[1].v6(), 10250), (CONTROL.v4(), 6443), (CONTROL.v4(), 6641)]
            .map(SocketAddr::from);
    let reaches =
        |to: SocketAddr| client.net.enter(|| TcpStream::connect_timeout(&to, Duration::from_millis(700)).is_ok());
    let assert_closed =
        |all: &[SocketAddr]| all.iter().for_each(|to| assert!(!reaches(*to), "the tenant reached {to}"));
    assert_closed(&[kubelet]);
    assert_closed(&others);
    let routes: Vec<_> =
        [kubelet.ip(), CONTROL.v4()].iter().map(|to| format!("{to} via {}", replica.internal[0])).collect();
    for route in &routes {
        client.net.ip(&format!("route add {route}"));
    }
    assert_closed(&[kubelet, others[1]]);
    for route in &routes {
        client.net.ip(&format!("route del {route}"));
    }

    let _opened = controller::configure(&LAB, &[&format!("tenancy.openToCustomVPCs={{{}/32}}", kubelet.ip())]).unwrap();
    until("the opened node answers", || reaches(kubelet));
    assert_closed(&others);
}
