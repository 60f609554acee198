//! Real packets between two Networks, on the lab.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use lab::{Json, Kind, Lab, Pod, RELEASE, RELEASE_NAMESPACE, Undo, eventually};
use serde_json::json;

use super::{NETWORK, examples, until_all_created};
use crate::turn;

/// Turns the module on, unless `MODULES=all` has.
fn turn_on(lab: &Lab) -> Result<Option<Undo>> {
    let deployment = lab.api().get(Kind::DEPLOYMENT, RELEASE_NAMESPACE, RELEASE)?;
    if deployment["spec"]["template"]["spec"]["containers"][0]["args"]
        .items()
        .contains(&json!("--networks-mode=manage"))
    {
        return Ok(None);
    }
    let restored = lab.clone();
    let undo = Undo::new(move || {
        restored.nbctl(&["--if-exists", "lr-del", "ovn4nfv-master"])?;
        restored.install(&[]).map(drop)
    });
    lab.install(&["modules.networks.mode=manage"])?;
    Ok(Some(undo))
}

/// Does as ovn4nfv's CNI plugin would: makes a port, and gives the pod its address and a route to `others`.
fn attach(lab: &Lab, pod: &Pod, switch: &str, interface: &str, others: &str) -> Result<(IpAddr, [Undo; 2])> {
    let port = format!("{switch}-{}", pod.name);
    let get = |table, name: &str, column| anyhow::Ok(lab.nbctl(&["get", table, name, column])?.trim().replace('"', ""));
    lab.nbctl(&["--wait=sb", "lsp-add", switch, &port, "--", "lsp-set-addresses", &port, "dynamic"])?;
    let (owner, name) = (lab.clone(), port.clone());
    let remove = Undo::new(move || owner.nbctl(&["lsp-del", &name]).map(drop));
    let given = get("Logical_Switch_Port", &port, "dynamic_addresses")?;
    let (mac, address) = given.split_once(' ').context("ovn-northd gave no address")?;
    let gateway: IpNet = get("Logical_Switch", switch, "external_ids:gateway_ip")?.parse()?;
    let address = IpNet::new(address.parse()?, gateway.prefix_len())?;
    let unplug = pod.plug(&port, interface, mac, address)?;
    lab.ip(&pod.target(), &format!("route add {others} via {} dev {interface}", gateway.addr()))?;
    Ok((address.addr(), [unplug, remove]))
}

#[test]
fn pods_on_two_networks_and_two_nodes_reach_each_other_through_the_router() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let _module = turn_on(&lab)?;
    let scope = lab.scope("networks")?;
    let (manifests, names) = examples()?;
    scope.apply(&manifests)?;
    let (owner, namespace) = (lab.clone(), scope.name.clone());
    let networks =
        Undo::new(move || owner.kubectl(&["delete", NETWORK.1, "--all", "--timeout=60s", "-n", &namespace]).map(drop));
    for (name, subnet) in names.into_iter().zip(["fd00:30:11::/64", "fd00:30:22::/64"]) {
        let patch = json!({"spec": {"ipv6Subnets": [{"name": "main", "subnet": subnet}]}});
        lab.api().patch(NETWORK, &scope.name, name, &patch)?;
        eventually("the IPv6 switch exists", || lab.nbctl(&["lsp-list", &format!("{name}v6")]))?;
    }
    until_all_created(lab.api(), &scope.name)?;

    let (client, server) = (scope.pod("client").node("node1").start()?, scope.pod("server").node("node2").start()?);
    let _echo = server.net()?.serve()?;
    for (suffix, interface, others) in [("", "net4", "172.30.0.0/16"), ("v6", "net6", "fd00:30::/32")] {
        let (source, _near) = attach(&lab, &client, &format!("{}{suffix}", names[0]), interface, others)?;
        let (target, _far) = attach(&lab, &server, &format!("{}{suffix}", names[1]), interface, others)?;
        for address in [source, target] {
            ensure!(!matches!(address, IpAddr::V4(v4) if v4.octets()[3] <= 2), "{address} is excluded");
        }
        client.until_seen_as(target, source)?;
    }
    networks.now()?;
    assert_eq!(lab.nbctl(&["lrp-list", "ovn4nfv-master"])?, "");
    Ok(())
}
