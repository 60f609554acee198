//! One signed TCP connection between replicas. Each message follows its length.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::sockets;
use crate::protocol::Key;
use crate::protocol::replication::{Channel, MOST_BYTES, Nonce, Side};

/// TCP retries ever more slowly, so after this long a new connection is the faster way back.
const TIMEOUT: Duration = Duration::from_secs(5);
const LEAST_KEY_BYTES: usize = 32;

pub struct Stream {
    socket: TcpStream,
    channel: Channel,
}

pub fn random<const BYTES: usize>() -> anyhow::Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("the system gives no random bytes"))?;
    Ok(bytes)
}

/// Reads the secret from which a gateway's [`Key`] derives.
pub fn secret(file: &Path) -> anyhow::Result<Arc<[u8]>> {
    let name = file.display();
    let secret = std::fs::read(file).with_context(|| format!("cannot read the key {name}"))?;
    ensure!(secret.len() >= LEAST_KEY_BYTES, "the key {name} is shorter than {LEAST_KEY_BYTES} bytes");
    Ok(secret.into())
}

async fn in_time<T>(work: impl Future<Output = std::io::Result<T>>) -> anyhow::Result<T> {
    Ok(tokio::time::timeout(TIMEOUT, work).await.context("the other replica does not answer")??)
}

impl Stream {
    /// The side that sends opens it.
    pub async fn connect(from: IpAddr, to: SocketAddr, key: &Key) -> anyhow::Result<Self> {
        let socket = sockets::bound(SocketAddr::new(from, 0), socket2::Type::STREAM, None)?;
        Self::open(in_time(TcpSocket::from_std_stream(socket.into()).connect(to)).await?, key, Side::Holder).await
    }

    pub async fn open(mut socket: TcpStream, key: &Key, side: Side) -> anyhow::Result<Self> {
        let (own, mut theirs): (Nonce, _) = (random()?, Nonce::default());
        socket.set_nodelay(true)?;
        in_time(socket.write_all(&own)).await?;
        in_time(socket.read_exact(&mut theirs)).await?;
        Ok(Self { socket, channel: Channel::new(key, side, own, theirs) })
    }

    pub async fn send(&mut self, message: &impl Serialize) -> anyhow::Result<()> {
        let sealed = self.channel.seal(message);
        in_time(self.socket.write_all(&[&u32::try_from(sealed.len())?.to_be_bytes(), &sealed[..]].concat())).await
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> anyhow::Result<T> {
        let length = in_time(self.socket.read_u32()).await? as usize;
        ensure!(length <= MOST_BYTES, "a message has {length} bytes, and none has more than {MOST_BYTES}");
        let mut sealed = vec![0; length];
        in_time(self.socket.read_exact(&mut sealed)).await?;
        self.channel.open(&sealed).context("refusing a message")
    }
}
