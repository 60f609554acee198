//! While this replica stands by, takes the holder's connections.

use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use super::copies::Copies;
use super::shared::Shared;
use crate::linux::sockets;
use crate::linux::stream::{Stream, random};
use crate::protocol::Key;
use crate::protocol::replication::{Frame, Receiver, Side};
use crate::settings::PEER_PORT;

/// One is the holder's. The others have been given up by it, or have yet to prove themselves.
const MOST_STREAMS: usize = 8;

pub async fn run(mut shared: Shared) -> anyhow::Result<()> {
    // By then the firewall has closed the port to the outside.
    let (_, key) = shared.started().await?;
    let listener = sockets::listen(PEER_PORT).await?;
    let mut streams = JoinSet::new();
    loop {
        let Ok((socket, from)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        while let Some(ended) = streams.try_join_next() {
            ended?;
        }
        let is_holders =
            shared.outcome.borrow().holder.as_ref().is_some_and(|it| it.internal.contains(&from.ip().to_canonical()));
        if is_holders && streams.len() < MOST_STREAMS {
            let (key, shared) = (key.clone(), shared.clone());
            streams.spawn(async move {
                let Err(error) = receive(socket, &key, &shared).await;
                tracing::info!(%from, cause = format!("{error:#}"), "stopped copying connections");
            });
        }
    }
}

async fn receive(socket: TcpStream, key: &Key, shared: &Shared) -> anyhow::Result<std::convert::Infallible> {
    let mut stream = Stream::open(socket, key, Side::Standby).await?;
    let (mut receiver, mut copies) = (Receiver::new(u32::from_ne_bytes(random()?)), Copies::connect()?);
    loop {
        let frame: Frame = stream.receive().await?;
        let sender = frame.holder;
        let is_standby = || shared.outcome.borrow().holder.as_ref().is_some_and(|holder| holder.run == sender);
        for operation in receiver.operations(frame) {
            ensure!(is_standby(), "their sender holds the egress addresses no longer");
            copies.apply(operation, &is_standby).with_context(|| format!("the kernel refuses {operation:?}"))?;
        }
        stream.send(&()).await?;
    }
}
