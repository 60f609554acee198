//! What the sources of each kind of gateway see. The clients are on node1, and the gateways' pods are not.

use std::{
    net::{IpAddr, UdpSocket},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use lab::{DEFAULT_VPC, ECHO_PORT, Flows, Json, Kind, Lab, OUTSIDE_V4, PATIENCE, Pod, Scope};
use serde_json::{Value, json};

use super::side::{SIDES, Side};
use crate::{
    figures::{Figures, median, progress},
    rates::{compare, connections, megabits},
};

const ROUNDS: usize = 7;
const FLOWS: usize = 300;
const PROBE: Duration = Duration::from_millis(20);

fn on(nodes: &[&str]) -> Value {
    json!([{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}]}])
}

/// One replica with a static address of each family, and that of IPv4.
fn lone(side: Side) -> (Value, IpAddr) {
    let host = 40 + side as u8;
    let spec =
        json!({"externalIPs": [format!("198.51.100.{host},2001:db8:1::{host}")], "nodeSelector": on(&["node2"])});
    (spec, [198, 51, 100, host].into())
}

fn clients(scope: &Scope) -> Result<Vec<Pod>> {
    SIDES.iter().map(|side| scope.pod(side.name()).label("exit", side.name()).node("node1").start()).collect()
}

/// Asks from a new port each time, until the outside answers with `exit` or, if not `is_seen`, fails to.
fn until(client: &Pod, exit: IpAddr, is_seen: bool) -> Result<Instant> {
    let began = Instant::now();
    client.net()?.enter(|| {
        loop {
            let (socket, mut answer, asked) = (UdpSocket::bind("0.0.0.0:0")?, [0; 64], Instant::now());
            // A late answer is no loss.
            socket.set_read_timeout(Some(if is_seen { PROBE } else { PROBE * 25 }))?;
            socket.send_to(b"?", (OUTSIDE_V4, ECHO_PORT))?;
            if socket.recv(&mut answer).is_ok_and(|length| answer[..length] == *format!("{exit}\n").as_bytes())
                == is_seen
            {
                return Ok(Instant::now());
            }
            ensure!(began.elapsed() < PATIENCE, "nothing changes for {} and {exit}", client.name);
            std::thread::sleep(PROBE.saturating_sub(asked.elapsed()));
        }
    })
}

/// From applying a gateway to its first packet, and from deleting its only pod to the first packet through the next.
pub fn starts(figures: &mut Figures, lab: &Lab, shrink: usize) -> Result<()> {
    let scope = lab.scope("starts")?;
    let (clients, mut firsts, mut replacements) =
        (clients(&scope)?, [const { Vec::new() }; 2], [const { Vec::new() }; 2]);
    for index in (0..ROUNDS.div_ceil(shrink)).flat_map(|round| [round % 2, 1 - round % 2]) {
        let (side, client) = (SIDES[index], &clients[index]);
        let ((spec, exit), began) = (lone(side), Instant::now());
        let gateway = side.create((lab, &scope), side.name(), &spec)?;
        firsts[index].push(until(client, exit, true)? - began);

        let (old, began) = (gateway.ready(&[])?.remove(0), Instant::now());
        let namespace = old["metadata"]["namespace"].text();
        lab.api().delete(Kind::POD, namespace, old.name())?;
        until(client, exit, false)?;
        replacements[index].push(until(client, exit, true)? - began);
        progress(&format!(
            "{}: {:.1?}, and again {:.1?}",
            side.name(),
            firsts[index].last(),
            replacements[index].last()
        ));
        gateway.delete()?;
    }
    for (name, times) in [("kube_ovn_first_packet", firsts), ("kube_ovn_replacement", replacements)] {
        let [postern, kube_ovn] = times.map(median);
        figures.ratio(name, postern, kube_ovn);
    }
    Ok(())
}

pub fn rates(figures: &mut Figures, lab: &Lab, shrink: usize) -> Result<()> {
    let scope = lab.scope("rates")?;
    let (clients, outside) = (clients(&scope)?, lab.net("outside")?);
    for (side, client) in SIDES.into_iter().zip(&clients) {
        let (spec, exit) = lone(side);
        side.create((lab, &scope), side.name(), &spec)?.ready(&[])?;
        until(client, exit, true)?;
    }
    compare(figures, "kube_ovn_throughput", |side| megabits(&clients[side].net()?, &outside), shrink)?;
    compare(figures, "kube_ovn_connections", |side| connections(&clients[side].net()?, &outside), shrink)
}

/// Each has two replicas, and Postern's has an egress address.
pub fn breaks(figures: &mut Figures, lab: &Lab) -> Result<()> {
    let (scope, _restorer) = (lab.scope("breaks")?, lab.bfd_port_restorer(DEFAULT_VPC));
    lab.move_bfd_port(DEFAULT_VPC, "node1")?;
    let outside = lab.net("outside")?;
    for (side, client) in SIDES.into_iter().zip(clients(&scope)?) {
        let spec = json!({"replicas": 2, "nodeSelector": on(&["node2", "node3"])});
        let (gateway, ours) = (side.create((lab, &scope), side.name(), &spec)?, scope.existing_gateway(side.name()));
        if side == Side::Postern {
            ours.patch(&json!({"egressIPs": ["198.51.100.42"]}))?;
            ours.ready()?;
        }
        let suffix = if side == Side::Postern { "" } else { "_by_kube_ovn" };
        let mut broken = |name: &str, event: &dyn Fn(&[Value]) -> Result<Vec<Value>>| {
            let pods = gateway.ready(&[])?;
            lab.settle()?;
            let mut flows =
                Flows::open((&client.net()?, &outside), &[(client.address_like(OUTSIDE_V4)?, OUTSIDE_V4)], FLOWS)?;
            ensure!(!flows.exits.contains(&client.node.address_like(OUTSIDE_V4)), "a flow leaves by the node");
            flows.prolong()?;
            gateway.ready(&event(&pods)?)?;
            figures.set(&format!("{name}_broken{suffix}"), flows.check()?.broken.len());
            anyhow::Ok(())
        };
        broken("rollout", &|pods| {
            gateway.patch(&json!({"resources": {"requests": {"cpu": "20m"}}})).map(|()| pods.into())
        })?;
        broken("killed_replica", &|pods| {
            let holder = if side == Side::Postern { ours.replicas()?.remove(0).0 } else { pods[0].name().into() };
            if side == Side::Postern {
                nix::sys::signal::kill(ours.replicas()?[0].1.agent()?, nix::sys::signal::SIGKILL)?;
            }
            let namespace = pods[0]["metadata"]["namespace"].text();
            lab.kubectl(&["delete", "pod", &holder, "--namespace", namespace, "--force", "--grace-period=0"])?;
            Ok(pods.iter().filter(|pod| pod.name() == holder).cloned().collect())
        })?;
        gateway.delete()?;
    }
    figures.set("broken_of", FLOWS);
    Ok(())
}
