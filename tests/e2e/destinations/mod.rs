//! Destinations by port and by name, and what becomes of the rest.

mod names;
mod ports;

use std::net::{IpAddr, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lab::{Gateway, Json, Net, Pod};

use crate::{cli::postern, turn};

const SOURCES: &str = "sources: [{pods: {podSelector: {matchLabels: {exit: gateway}}}}]";

/// The sum of a series over the replicas.
fn metric(gateway: &Gateway, series: &str) -> Result<u64> {
    gateway
        .replicas()?
        .iter()
        .map(|(pod, net)| net.agent_metric(series).with_context(|| format!("{pod} has no {series}")))
        .sum()
}

/// Fails unless the gateway counts a packet of this connection as denied, and no answer comes.
fn assert_denied(gateway: &Gateway, client: &Net, to: impl Into<SocketAddr>) -> Result<()> {
    let (before, to) = (metric(gateway, "denied_packets_total")?, to.into());
    let connected = client.enter(|| Ok(TcpStream::connect_timeout(&to, Duration::from_millis(700))))?;
    ensure!(connected.as_ref().is_err_and(|it| it.kind() == std::io::ErrorKind::TimedOut), "{to}: {connected:?}");
    ensure!(metric(gateway, "denied_packets_total")? > before, "the gateway has not denied {to}");
    Ok(())
}

/// Each path of `explain` for the family of `like`, as `to: exit`.
fn explained(pod: &Pod, options: &str, like: IpAddr) -> Result<Vec<String>> {
    let answer = postern(&turn::lab()?, &format!("explain {} {options} -o json", pod.target()), "")?.json()?;
    let from = pod.address_like(like)?.to_string();
    let own = answer["paths"].items().iter().filter(|path| path["from"] == from);
    Ok(own.map(|path| format!("{}: {}", path["to"].text(), path["exit"].text())).collect())
}
