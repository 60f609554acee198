//! What egress addresses cost, beside a gateway without them, and a takeover of many connections.

use std::{
    collections::BTreeSet,
    fs,
    net::{SocketAddr, UdpSocket},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use lab::{DEFAULT_VPC, Flows, Gateway, Lab, Net, OUTSIDE_V4, PATIENCE, eventually};
use nix::sys::signal::{Signal, kill};

use crate::{
    figures::{Figures, peak_mib},
    rates::{self, connections, gateway, megabits},
};

pub const KEYS: &[&str] =
    &["egress_throughput_ratio", "egress_connections_ratio", "takeover_ms", "egress_idle_mib", "egress_loaded_mib"];
/// Each client socket has a UDP flow to each server socket.
const CLIENT_SOCKETS: usize = 10_000;
const SERVER_SOCKETS: usize = 10;

pub fn measure(figures: &mut Figures, shrink: usize) -> Result<()> {
    let lab = Lab::attach()?;
    let _restorer = lab.bfd_port_restorer(DEFAULT_VPC);
    lab.move_bfd_port(DEFAULT_VPC, "node1")?;
    let (scope, outside) = (lab.scope("bench")?, lab.net("outside")?);
    let (_, plain) = gateway(&scope, "plain", "")?;
    let (gateway, client) = gateway(&scope, "held", "egressIPs: [198.51.100.60],")?;
    figures.decimal("egress_idle_mib", agents_peak_mib(&gateway)?);

    let clients = [client.net()?, plain.net()?];
    for (name, rate) in [("throughput", megabits as fn(&Net, &Net) -> _), ("connections", connections)] {
        rates::compare(figures, &format!("egress_{name}"), |side| rate(&clients[side], &outside), shrink)?;
    }
    takeover(figures, &gateway, &client, &outside, shrink)
}

fn agents_peak_mib(gateway: &Gateway) -> Result<f64> {
    let peak = |(_, net): &(String, Net)| peak_mib(net.agent()?.as_raw().try_into()?);
    gateway.replicas()?.iter().try_fold(0.0, |most, replica| Ok(f64::max(most, peak(replica)?)))
}

/// Sends a datagram of every flow, and returns how the outside saw each.
fn send_all(clients: &[UdpSocket], servers: &[UdpSocket]) -> Result<BTreeSet<(usize, usize, SocketAddr)>> {
    let mut seen = BTreeSet::new();
    for (number, server) in servers.iter().enumerate() {
        let mut waiting: BTreeSet<usize> = (0..clients.len()).collect();
        let began = Instant::now();
        while !waiting.is_empty() {
            ensure!(began.elapsed() < PATIENCE, "{} flows carry nothing", waiting.len());
            // Few enough for the userspace datapath's queues.
            let batch: Vec<usize> = waiting.iter().take(64).copied().collect();
            for client in &batch {
                clients[*client].send_to(&client.to_be_bytes(), server.local_addr()?)?;
            }
            let mut payload = [0; size_of::<usize>()];
            for _ in &batch {
                let Ok((_, from)) = server.recv_from(&mut payload) else { break };
                waiting.remove(&usize::from_be_bytes(payload));
                seen.insert((number, usize::from_be_bytes(payload), from));
            }
        }
    }
    Ok(seen)
}

fn takeover(figures: &mut Figures, gateway: &Gateway, client: &lab::Pod, outside: &Net, shrink: usize) -> Result<()> {
    let (net, replicas) = (client.net()?, gateway.replicas()?);
    let [(_, holder), (_, standby)] = &replicas[..] else { anyhow::bail!("there are not two replicas") };
    // Opening them all takes a good part of the usual 30 seconds.
    holder.enter(|| Ok(fs::write("/proc/sys/net/netfilter/nf_conntrack_udp_timeout", "600")?))?;
    let mut probes = Flows::open((&net, outside), &[(client.address_like(OUTSIDE_V4)?, OUTSIDE_V4)], 12)?;
    let sockets = |net: &Net, address, count| {
        net.enter(|| (0..count).map(|_| Ok(UdpSocket::bind((address, 0))?)).collect::<Result<Vec<_>>>())
    };
    let clients = sockets(&net, client.address_like(OUTSIDE_V4)?, CLIENT_SOCKETS / shrink)?;
    let servers = sockets(outside, OUTSIDE_V4, SERVER_SOCKETS)?;
    servers.iter().try_for_each(|server| server.set_read_timeout(Some(Duration::from_millis(100))))?;
    let before = send_all(&clients, &servers)?;
    eventually("the standby has them all", || {
        ensure!(standby.agent_metric("ready") == Some(1));
        standby.agent_metric("connections").filter(|count| *count >= before.len() as u64).context("it has fewer")
    })?;
    ensure!(probes.check()?.broken.is_empty(), "flows broke before the takeover");
    figures.decimal("egress_loaded_mib", agents_peak_mib(gateway)?);

    // A dead agent's kernel would go on relaying, and one that is told of a lost link would hand over.
    let agent = holder.agent()?;
    kill(agent, Signal::SIGSTOP)?;
    holder.enter(|| Ok(fs::write("/proc/sys/net/ipv4/conf/all/forwarding", "0")?))?;
    eventually("the standby holds", || {
        (standby.agent_metric("holder") == Some(1)).then_some(()).context("it does not")
    })?;
    let (check, after) = (probes.check()?, send_all(&clients, &servers));
    kill(agent, Signal::SIGKILL)?;
    figures.milliseconds("takeover_ms", check.udp_stall);
    let changed = after?.difference(&before).count();
    figures.set("takeover_connections", before.len());
    ensure!(changed == 0 && check.broken.is_empty(), "{changed} flows have another port, and {:?} broke", check.broken);
    Ok(())
}
