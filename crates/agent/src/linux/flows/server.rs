//! Streams the backlog to whoever connects on loopback, which from outside the pod only the kubelet can.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::flows::{Backlog, Receipt, VERSION, decode};
use crate::settings::FLOWS_PORT;

/// One for each replica of the controller, and some that those have given up.
const MOST_READERS: usize = 16;
/// A message with no batch tells a reader that its stream is alive.
const KEEPALIVE: Duration = Duration::from_secs(5);
/// A reader answers every message.
const TIMEOUT: Duration = Duration::from_secs(30);
const MOST_RECEIPT_BYTES: usize = 64;

pub async fn serve(backlog: watch::Sender<Backlog>) -> anyhow::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, FLOWS_PORT)).await;
    let (listener, mut readers) =
        (listener.with_context(|| format!("cannot listen on port {FLOWS_PORT}"))?, JoinSet::new());
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        while let Some(ended) = readers.try_join_next() {
            ended?;
        }
        if readers.len() < MOST_READERS {
            let backlog = backlog.clone();
            readers.spawn(async move {
                let Err(error) = stream(socket, &backlog).await;
                tracing::debug!(cause = format!("{error:#}"), "a reader of flows has gone");
            });
        }
    }
}

type Ended = anyhow::Result<std::convert::Infallible>;

async fn stream(mut socket: TcpStream, backlog: &watch::Sender<Backlog>) -> Ended {
    socket.set_nodelay(true)?;
    socket.write_u8(VERSION).await?;
    let (mut reader, writer) = socket.split();
    let first = receipt(&mut reader).await?;
    let start = backlog.borrow().start(first);
    let receipts = async {
        loop {
            let receipt = receipt(&mut reader).await?;
            backlog.send_if_modified(|backlog| backlog.acknowledge(receipt));
        }
    };
    tokio::select! {
        ended = receipts => ended,
        ended = send(writer, start, backlog.subscribe()) => ended,
    }
}

async fn receipt(reader: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<Receipt> {
    let read = async {
        let (length, mut bytes) = (reader.read_u32().await? as usize, [0; MOST_RECEIPT_BYTES]);
        ensure!(length <= MOST_RECEIPT_BYTES, "a receipt has {length} bytes");
        reader.read_exact(&mut bytes[..length]).await?;
        Ok(decode(&bytes[..length])?.0)
    };
    tokio::time::timeout(TIMEOUT, read).await.context("it does not answer")?
}

async fn send(mut writer: impl AsyncWrite + Unpin, mut next: u64, mut backlog: watch::Receiver<Backlog>) -> Ended {
    loop {
        let (header, message) = backlog.borrow_and_update().message(next);
        writer.write_all(&[&u32::try_from(message.len())?.to_be_bytes(), &message[..]].concat()).await?;
        next = header.number.map_or(next, |number| number + 1);
        if !backlog.borrow().has(next) {
            let _ = tokio::time::timeout(KEEPALIVE, backlog.changed()).await;
        }
    }
}
