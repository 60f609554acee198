//! One TCP connection of the replication. Each message follows its length.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use ring::rand::{SecureRandom, SystemRandom};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::protocol::Key;
use crate::protocol::replication::{Channel, MOST_BYTES, Nonce, Side};

/// TCP retries ever more slowly, so after this long a new connection is the faster way back.
const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Stream {
    socket: TcpStream,
    channel: Channel,
}

pub fn random<const BYTES: usize>() -> anyhow::Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    SystemRandom::new().fill(&mut bytes).map_err(|_| anyhow!("the system gives no random bytes"))?;
    Ok(bytes)
}

pub async fn in_time<T>(work: impl Future<Output = std::io::Result<T>>) -> anyhow::Result<T> {
    Ok(tokio::time::timeout(TIMEOUT, work).await.context("the other replica does not answer")??)
}

impl Stream {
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
