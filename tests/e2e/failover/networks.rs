//! Address families and VPCs other than the lab's dual-stack default, which every other test uses.

use std::net::IpAddr;

use lab::{Json, Kind, Undo};
use serde_json::{Value, json};

use super::balancing::settled;
use super::cluster::{LAB, get, nbctl, outside_address};
use super::gateway::{exits, exits_without, patient_bfd};
use super::net::ip;
use super::scene::{Scene, gateway_manifest};
use super::traffic::{Flow, Held};
use super::wait::until;
use crate::turn;

/// A second external subnet on the same wire as `external`. The outside host is its gateway.
fn external_subnet(scene: &Scene, network: &str, gateway: &str) -> (String, Undo) {
    let provider = format!("wire.{}", scene.name);
    let original = get(Kind::ATTACHMENT, "kube-system", "external").unwrap();
    let config = original["spec"]["config"].as_str().unwrap().replace("external.kube-system", &provider);
    scene.create("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "wire", &json!({"config": config}));
    let subnet =
        scene.subnet_with("external", &json!({"cidrBlock": network, "gateway": gateway, "provider": provider}));
    let length = network.split_once('/').unwrap().1;
    (subnet, outside_address(&format!("{gateway}/{length}"), "external"))
}

#[test]
fn a_family_that_the_external_subnet_lacks_follows_when_unavailable() {
    let _turn = turn::shared();
    let scene = Scene::new(20);
    let (external, _gateway) = external_subnet(&scene, "198.18.20.0/24", "198.18.20.1");
    let pods = scene.subnet();
    let client = scene.client("chosen", &pods);
    let spec = json!({"external": {"subnet": external}, "sources": [{"subnets": [pods]}]});
    let manifest = gateway_manifest("main", spec.clone());
    let strict = ["apply", "--namespace", &scene.name, "--dry-run=server", "--warnings-as-errors", "-f", "-"];
    until("admission warns of IPv6", || {
        LAB.kubectl_with(&strict, &manifest).is_err_and(|said| said.to_string().contains("has no IPv6"))
    });

    let gateway = scene.gateway("main", spec);
    let allowed = exits(&gateway.ready(1));
    client[0].until_exit_in(&allowed);
    client[1].until_dropped();
    gateway.edit(&json!({"whenUnavailable": "Bypass"}));
    client[1].until_exit_in(&client.node_exits());
    assert_eq!([client[0].connect().exit], allowed[..]);
}

#[test]
fn an_ipv6_only_gateway_forwards_and_fails_over() {
    let _turn = turn::shared();
    let scene = Scene::new(21);
    let (external, _gateway) = external_subnet(&scene, "2001:db8:21::/112", "2001:db8:21::1");
    let internal = scene.subnet_with("pods", &json!({"cidrBlock": "fd00:fa:21::/112"}));
    let spec = json!({
        "replicas": 2,
        "internal": {"subnet": internal},
        "external": {"subnet": external},
        "sources": [{"subnets": [internal]}],
    });
    let gateway = scene.gateway("main", spec);
    let client = scene.client("chosen", &internal);
    let replicas = gateway.ready(2);
    assert!(replicas.iter().flat_map(|it| [&it.internal, &it.exits]).flatten().all(IpAddr::is_ipv6));

    let exit = client[0].until_exit_in(&exits(&replicas));
    let (used, spare): (Vec<_>, Vec<_>) = replicas.iter().partition(|replica| replica.exit() == exit);
    used[0].net.ip(&format!("link set {} down", used[0].external_link()));
    client.until_exit_in(&spare[0].exits);
    assert_eq!(client[0].connect().exit, spare[0].exit());
}

#[test]
fn a_gateway_waits_for_its_vpc_subnet_and_pool_and_routes_only_that_vpcs_pods() {
    let _turn = turn::shared();
    let scene = Scene::new(22);
    let [vpc, subnet, pool] = ["vpc", "pods", "pool"].map(|suffix| format!("{}-{suffix}", scene.name));
    let spec = json!({
        "vpc": vpc,
        "internal": {"subnet": subnet, "ipPool": pool},
        "sources": [scene.select("chosen")],
    });
    let gateway = scene.gateway("main", spec);
    let create = |kind, name: &str, spec: Value| scene.create("kubeovn.io/v1", kind, name, &spec);
    gateway.until_blamed_on(&vpc);
    create("Vpc", &vpc, json!({}));
    gateway.until_blamed_on(&subnet);
    create("Subnet", &subnet, json!({"vpc": vpc, "cidrBlock": "10.122.0.0/24,fd00:fa:22::/112"}));
    gateway.until_blamed_on(&pool);

    let chosen = json!({"metadata": {"labels": {"app": "chosen"}}});
    scene.launch("elsewhere", "", chosen.clone());
    let (inside, elsewhere) = (scene.client_with("inside", &subnet, chosen), scene.running("elsewhere"));
    let router = get(Kind::VPC, "", &vpc).unwrap()["status"]["router"].text().to_owned();
    nbctl(&["lr-route-add", &router, "0.0.0.0/0", "10.122.0.254"]);
    let static_routes = nbctl(&["lr-route-list", &router]);

    create("IPPool", &pool, json!({"subnet": subnet, "ips": ["10.122.0.200", "fd00:fa:22::200"]}));
    let replica = gateway.ready(1).remove(0);
    assert_eq!(replica.internal, ["10.122.0.200", "fd00:fa:22::200"].map(ip));
    inside.until_exit_in(&replica.exits);
    elsewhere.until_exit_in(&elsewhere.node_exits());
    assert_eq!(nbctl(&["lr-route-list", &router]), static_routes);
}

#[test]
fn bfd_moves_a_custom_vpcs_sources_in_both_families_and_no_other_connection_breaks() {
    let _turn = turn::shared();
    let scene = Scene::new(23);
    let (vpc, subnet) = scene.vpc();
    let spec = json!({
        "vpc": vpc,
        "replicas": 3,
        "internal": {"subnet": subnet},
        "bfd": patient_bfd(),
        "sources": [{"subnets": [subnet]}],
    });
    let (gateway, client) = (scene.gateway("main", spec), scene.client("chosen", &subnet));
    let (replicas, fleet) = (gateway.ready(3), scene.fleet(&client, 1, 32));
    settled(&fleet, &replicas);
    for flow in client.iter() {
        let home = flow.until_exit_in(&exits(&replicas));
        let victim = replicas.iter().find(|replica| replica.exits.contains(&home)).unwrap();
        let healthy = Held::new(fleet.iter().map(Flow::connect).filter(|connection| connection.exit != victim.exit()));
        // The pod stays Ready, so only BFD can tell.
        let silence = "table inet cut { chain out { type filter hook postrouting priority 0; policy drop; }; }";
        victim.net.nft(silence);
        flow.until_exit_in(&exits_without(&replicas, victim));
        victim.net.nft("delete table inet cut");
        flow.until_exit_in(&[home]);
        gateway.ready(3);
        healthy.assert_unbroken();
        settled(&fleet, &replicas);
    }
}

/// Where kube-ovn is a secondary CNI, every pod's port is of this kind.
#[test]
fn a_pod_is_selected_by_its_port_on_an_attachment() {
    let _turn = turn::shared();
    let scene = Scene::new(24);
    let (vpc, internal) = scene.vpc();
    let provider = format!("second.{}.ovn", scene.name);
    let socket = "/run/openvswitch/kube-ovn-daemon.sock";
    let config = json!({"cniVersion": "0.3.0", "type": "kube-ovn", "server_socket": socket, "provider": provider});
    scene.create("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "second", &json!({"config": config.to_string()}));
    scene.subnet_with("second", &json!({"vpc": vpc, "cidrBlock": "10.124.8.0/24", "provider": provider}));
    let spec = json!({"vpc": vpc, "internal": {"subnet": internal}, "sources": [scene.select("chosen")]});
    let gateway = scene.gateway("main", spec);
    let annotations = json!({
        "k8s.v1.cni.cncf.io/networks": "second",
        format!("{provider}.kubernetes.io/ip_address"): "10.124.8.9",
    });
    let client = scene.client_with("chosen", "", json!({"metadata": {"annotations": annotations}}));
    client.net.ip("route add 203.0.113.0/24 via 10.124.8.1");
    scene.witness.flow(&client.net, ip("10.124.8.9")).until_exit_in(&exits(&gateway.ready(1)));
    gateway.until("the pod is counted", |status| status.selected_pods == 1);
}
