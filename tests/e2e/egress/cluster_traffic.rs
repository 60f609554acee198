//! What a selected pod could do within the cluster, or was reached by, it still can.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;

use lab::{CONTROL, Json, Kind, NODES, OUTSIDE_V4, OUTSIDE_V6, Undo};
use serde_json::{Value, json};

use crate::failover::{
    cluster::{LAB, get},
    gateway::exits,
    net::{Net, ip},
    scene::{Client, Scene},
    traffic::{Flow, Witness},
    wait::until,
};
use crate::turn;

const PATIENCE: Option<Duration> = Some(Duration::from_secs(10));

fn serve_in(client: &Client) -> Witness {
    Witness::within(&client.net, &client.iter().map(|flow| flow.from).collect::<Vec<_>>())
}

/// A dual-stack Service for TCP and UDP to a witness in the pod `app`, with `more` in its spec.
fn service(scene: &Scene, app: &str, witness: &Witness, more: &Value) -> Value {
    let ports = ["TCP", "UDP"]
        .map(|it| json!({"name": it.to_lowercase(), "protocol": it, "port": 80, "targetPort": witness.port}));
    let mut spec = json!({"selector": {"app": app}, "ipFamilyPolicy": "RequireDualStack", "ports": ports});
    json_patch::merge(&mut spec, more);
    LAB.api().create(Kind::SERVICE, &scene.name, &json!({"metadata": {"name": app}, "spec": spec})).unwrap()
}

fn explain(scene: &Scene, pod: &str, to: IpAddr) -> Value {
    let mut command = LAB.command(lab::Lab::postern());
    command.args(["explain", "-o", "json", "-n", &scene.name, pod, "--to", &to.to_string()]);
    serde_json::from_str(&LAB.control().run(&mut command).unwrap()).unwrap()
}

/// Calls a pod from the outside host at its node's ports, and waits until it sees that host's own address.
fn until_served_at_node_ports(service: &Value, pod: &Client, witness: &Witness) {
    let ports =
        [0, 1].map(|index| u16::try_from(service["spec"]["ports"][index]["nodePort"].as_u64().unwrap()).unwrap());
    for caller in [OUTSIDE_V4, OUTSIDE_V6] {
        let [tcp, udp] = ports
            .map(|port| witness.flow(&Net::of("outside"), caller).towards_port(pod.node.address_like(caller), port));
        udp.until_exit_in(&[caller]);
        assert_eq!(tcp.connect().exit, caller);
    }
}

#[test]
fn pods_and_nodes_call_a_selected_pod_from_anywhere() {
    let _turn = turn::shared();
    let scene = Scene::new(41);
    let apart = scene.subnet();
    let on = |node: &str| json!({"spec": {"nodeName": node}});
    let pods = [("chosen", "", "node1"), ("near", "", "node2"), ("far", &apart, "node3")];
    for (name, subnet, node) in &pods {
        scene.launch(name, subnet, on(node));
    }
    let allowed = exits(&scene.gateway("main", json!({"sources": [scene.select("chosen")]})).ready(1));
    let [chosen, near, far] = pods.map(|(name, ..)| scene.running(name));
    chosen.until_exit_in(&allowed);
    let witness = serve_in(&chosen);
    for (index, target) in chosen.iter().map(|flow| flow.from).enumerate() {
        let pods = [&near, &far].map(|pod| (pod.net.clone(), pod[index].from));
        let nodes = NODES.iter().map(|node| (Net::of(node.name), node.address_like(target)));
        for (net, caller) in pods.into_iter().chain(nodes) {
            let flow = witness.flow(&net, caller).towards(target);
            flow.until_exit_in(&[caller]);
            assert_eq!(flow.connect().exit, caller);
        }
    }
}

#[test]
fn replies_go_back_the_way_that_their_connection_came() {
    let _turn = turn::shared();
    let scene = Scene::new(36);
    let unbalanced = json!({"cidrBlock": "10.136.8.0/24,fd00:fa:36:8::/112", "natOutgoing": true, "enableLb": false});
    let pods = [
        ("plain", String::new()),
        ("guarded", scene.subnet()),
        ("unbalanced", scene.subnet_with("no-lb", &unbalanced)),
    ];
    for (name, subnet) in &pods {
        scene.launch(name, subnet, json!({}));
    }
    let peers = json!([{"ipBlock": {"cidr": "203.0.113.0/24"}}, {"ipBlock": {"cidr": "2001:db8:2::/64"}}]);
    let policy = json!({"podSelector": {"matchLabels": {"app": "guarded"}}, "ingress": [{"from": peers}]});
    scene.create("networking.k8s.io/v1", "NetworkPolicy", "partners", &policy);
    let sources: Vec<_> = pods.iter().map(|(name, _)| scene.select(name)).collect();
    let gateway = scene.gateway("main", json!({"sources": sources}));
    let allowed = exits(&gateway.ready(1));
    let served = pods.map(|(name, _)| {
        let pod = scene.running(name);
        let witness = serve_in(&pod);
        let local = json!({"type": "NodePort", "externalTrafficPolicy": "Local"});
        (service(&scene, name, &witness, &local), pod, witness)
    });
    for (service, pod, witness) in &served {
        pod.until_exit_in(&allowed);
        until_served_at_node_ports(service, pod, witness);
    }

    // Routed to the pod's own address, by way of another node.
    let (_, pod, witness) = &served[1];
    let other = NODES.iter().find(|node| **node != pod.node).unwrap();
    let _route = LAB.route_back(&pod[0].from.to_string(), other.v4()).unwrap();
    assert_eq!(witness.flow(&Net::of("outside"), OUTSIDE_V4).towards(pod[0].from).connect().exit, OUTSIDE_V4);

    gateway.scale(0);
    let (service, pod, witness) = &served[0];
    pod.iter().for_each(Flow::until_dropped);
    until_served_at_node_ports(service, pod, witness);
}

#[test]
fn a_connection_that_ovn_has_forgotten_stays_on_the_gateway_when_the_server_speaks_first() {
    let _turn = turn::alone();
    let scene = Scene::new(37);
    let gateway = scene.gateway("main", json!({"sources": [scene.select("chosen")]}));
    let replica = gateway.ready(1).remove(0);
    let outside = Net::of("outside");
    // On the replica's node a packet keeps its mark, and on another it does not.
    let apart = NODES.iter().find(|node| node.name != replica.node).unwrap().name;
    for (name, node) in [("beside", replica.node.as_str()), ("apart", apart)] {
        let client =
            scene.client_with(name, "", json!({"metadata": {"labels": {"app": "chosen"}}, "spec": {"nodeName": node}}));
        client.until_exit_in(&replica.exits);
        let leaks = LAB.leaks(&client.iter().map(|flow| flow.from).collect::<Vec<_>>()).unwrap();
        for flow in client.iter() {
            let bind = |net: &Net, address| net.enter(|| UdpSocket::bind((address, 0))).unwrap();
            let (pod, server) = (bind(&client.net, flow.from), bind(&outside, flow.to.ip()));
            let listener = outside.enter(|| TcpListener::bind((flow.to.ip(), 0))).unwrap();
            let mut calling = client.net.enter(|| TcpStream::connect(listener.local_addr().unwrap())).unwrap();
            let (mut called, _) = listener.accept().unwrap();
            for socket in [&pod, &server] {
                socket.set_read_timeout(PATIENCE).unwrap();
            }
            for stream in [&calling, &called] {
                stream.set_read_timeout(PATIENCE).unwrap();
            }
            pod.send_to(b"?", server.local_addr().unwrap()).unwrap();
            let (_, translated) = server.recv_from(&mut [0]).unwrap();

            LAB.forget_connections(node).unwrap();
            server.send_to(b"!", translated).unwrap();
            let (_, asker) = pod.recv_from(&mut [0]).unwrap();
            pod.send_to(b"?", asker).unwrap();
            assert_eq!(server.recv_from(&mut [0]).unwrap().1, translated);
            called.write_all(b"!").and_then(|()| calling.read_exact(&mut [0])).unwrap();
            calling.write_all(b"?").and_then(|()| called.read_exact(&mut [0])).unwrap();
        }
        assert_eq!(leaks.packets().unwrap(), 0);
    }
}

#[test]
fn a_connection_that_comes_in_through_the_gateway_is_answered_through_it() {
    let _turn = turn::shared();
    let scene = Scene::new(38);
    let subnet = scene.subnet();
    let pod = scene.client("server", &subnet);
    let gateway = scene.gateway("plain", json!({"precedence": 1, "sources": [{"subnets": [subnet], "snat": false}]}));
    scene.gateway("translating", json!({"replicas": 0, "sources": [scene.select("server")]}));
    let (replica, witness) = (gateway.ready(1).remove(0), serve_in(&pod));
    LAB.settle().unwrap();
    let leaks = LAB.leaks(&pod.iter().map(|flow| flow.from).collect::<Vec<_>>()).unwrap();
    for (flow, via) in pod.iter().zip(&replica.exits) {
        let _route = LAB.route_back(&flow.from.to_string(), *via).unwrap();
        let call = witness.flow(&Net::of("outside"), flow.to.ip()).towards(flow.from);
        call.until_exit_in(&[call.from]);
        assert_eq!(call.connect().exit, call.from);
    }
    assert_eq!(leaks.packets().unwrap(), 0);
    let local = json!({"type": "NodePort", "externalTrafficPolicy": "Local"});
    until_served_at_node_ports(&service(&scene, "server", &witness, &local), &pod, &witness);
}

#[test]
fn the_api_server_is_never_captured_and_other_outside_endpoints_are() {
    let _turn = turn::shared();
    let scene = Scene::new(39);
    let gateway = scene.gateway("main", json!({"sources": [scene.select("chosen")]}));
    let (client, allowed) = (scene.client("chosen", ""), exits(&gateway.ready(1)));
    client.until_exit_in(&allowed);
    for to in [SocketAddr::new(ip("10.96.0.1"), 443), SocketAddr::new(CONTROL.v4(), 6443)] {
        let mut stream = client.net.enter(|| TcpStream::connect_timeout(&to, Duration::from_secs(10))).unwrap();
        stream.set_read_timeout(PATIENCE).and_then(|()| stream.write_all(b"GET / HTTP/1.0\r\n\r\n")).unwrap();
        let mut answer = [0; 12];
        stream.read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"HTTP/1.0 400");
        assert_eq!(explain(&scene, "chosen", to.ip())["paths"][0]["exit"], "cluster");
    }

    scene.create("v1", "Service", "partner", &json!({"ports": [{"port": 80}]}));
    let slice = json!({
        "metadata": {"name": "partner", "labels": {"kubernetes.io/service-name": "partner"}},
        "addressType": "IPv4",
        "ports": [{"name": "", "port": scene.witness.port}],
        "endpoints": [{"addresses": [OUTSIDE_V4], "conditions": {"ready": true}}],
    });
    LAB.api().create(Kind::ENDPOINT_SLICE, &scene.name, &slice).unwrap();
    let address = ip(get(Kind::SERVICE, &scene.name, "partner").unwrap()["spec"]["clusterIP"].text());
    until("OVN balances the Service", || {
        LAB.rows("Load_Balancer").unwrap().iter().any(|it| it["vips"][format!("{address}:80")].is_string())
    });
    LAB.settle().unwrap();
    assert_eq!(client[0].towards_port(address, 80).connect().exit, allowed[0]);
    let path = explain(&scene, "chosen", address)["paths"][0].take();
    assert_eq!(path["seenAs"], json!([allowed[0]]), "{path}");
    assert!(path["to"].text().starts_with("203.0.113.7, an endpoint of Service"), "{path}");
}

#[test]
fn services_answer_at_their_outward_addresses_and_their_other_ports_stay_captured() {
    let _turn = turn::alone();
    let scene = Scene::new(40);
    scene.launch("server", "", json!({}));
    let (client, server) = (scene.client("chosen", ""), scene.running("server"));
    let witness = serve_in(&server);
    // The external addresses are the outside host's, as a tenant might choose in order to divert its traffic.
    service(&scene, "server", &witness, &json!({"type": "LoadBalancer", "externalIPs": [OUTSIDE_V4, OUTSIDE_V6]}));
    let balancer = ["203.0.113.51", "2001:db8:2::51"].map(ip);
    let status = json!({"loadBalancer": {"ingress": balancer.map(|ip| json!({"ip": ip}))}});
    LAB.api().patch_status(Kind::SERVICE, &scene.name, "server", &status).unwrap();
    let (node, resolver) = (client.node.name, ip("169.254.20.10"));
    LAB.ip(node, &format!("address add {resolver} dev lo")).unwrap();
    let _resolver = Undo::new(move || LAB.ip(node, &format!("address delete {resolver}/32 dev lo")).map(drop));
    let local = Witness::within(&Net::of(node), &[resolver]);

    let outward = client
        .iter()
        .zip(balancer)
        .flat_map(|(flow, balancer)| [flow.to.ip(), balancer].map(|to| flow.towards_port(to, 80)));
    let calls: Vec<Flow> = outward.chain([client[0].towards_port(resolver, local.port)]).collect();
    let seen = || calls.iter().map(|call| (call.some_exit(), call.connect().exit)).collect::<Vec<_>>();
    let before = seen();

    let allowed = exits(&scene.gateway("main", json!({"sources": [scene.select("chosen")]})).ready(1));
    client.until_exit_in(&allowed);
    assert_eq!(seen(), before);
    let answer = explain(&scene, "chosen", OUTSIDE_V4);
    let paths: Vec<_> = answer["paths"].items().iter().map(|path| (path["to"].text(), path["exit"].text())).collect();
    assert_eq!(paths, [("203.0.113.7 at 80/tcp, 80/udp", "cluster"), ("203.0.113.7", "gateway")]);
}
