//! `postern node-metrics`

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow};
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

use super::serve;
use crate::{
    egress::{EXEMPT_BIT, PRIORITIES},
    ovn::openflow::{self, Drops, HEADER_BYTES},
    runtime::operations,
};

/// A flow's last packets go uncounted if it is removed between two readings.
const PERIOD: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(30);

/// Count the packets that OVN drops on this node because their gateway has no replica
#[derive(clap::Args)]
pub struct Args {
    /// The OpenFlow socket of the bridge br-int
    #[arg(long, default_value = "/run/openvswitch/br-int.mgmt", value_name = "FILE")]
    socket: PathBuf,
    /// The port of /metrics
    #[arg(long, default_value_t = 9448)]
    port: u16,
}

pub async fn run(Args { socket, port }: Args) -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_ansi(false).with_writer(std::io::stderr).init();
    let (mut registry, dropped, connected) =
        (Registry::with_prefix("postern_node"), Counter::default(), Gauge::default());
    registry.register("dropped_packets", "Packets dropped because no replica of their gateway serves", dropped.clone());
    registry.register("switch_connected", "Whether Open vSwitch answers", connected.clone());
    let listener = serve::listen(None, port, "--port").await?;
    tokio::select! {
        served = axum::serve(listener, operations::metrics(registry)) => served.context("cannot serve metrics"),
        signal = serve::signal() => signal.context("cannot handle signals"),
        () = count(&socket, dropped, connected) => Ok(()),
    }
}

async fn count(socket: &Path, dropped: Counter, connected: Gauge) {
    let (mut last, mut last_cause) = (None, String::new());
    loop {
        let drops = tokio::time::timeout(TIMEOUT, read(socket)).await.context("it does not answer").flatten();
        connected.set(drops.is_ok().into());
        let cause = drops.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
        if std::mem::replace(&mut last_cause, cause) != last_cause && !last_cause.is_empty() {
            tracing::warn!(socket = %socket.display(), cause = last_cause, "cannot read Open vSwitch's flows");
        }
        if let Ok(drops) = drops {
            // What was dropped before the start would look like a burst.
            dropped.inc_by(last.as_ref().map_or(0, |last| openflow::growth(last, &drops)));
            last = Some(drops);
        }
        tokio::time::sleep(PERIOD).await;
    }
}

async fn read(socket: &Path) -> anyhow::Result<Drops> {
    let (mut stream, mut drops, mut header) = (UnixStream::connect(socket).await?, Drops::new(), [0; HEADER_BYTES]);
    // Only Postern's policies match this bit.
    stream.write_all(&openflow::request(EXEMPT_BIT)).await?;
    loop {
        stream.read_exact(&mut header).await?;
        let mut body = vec![0; openflow::body_length(&header)];
        stream.read_exact(&mut body).await?;
        if !openflow::read(&header, &body, &PRIORITIES, &mut drops).map_err(|cause| anyhow!(cause))? {
            return Ok(drops);
        }
    }
}
