//! Asks a resolver, in a way that no source can answer in its place.
//!
//! An agent's own queries must come from the few ports that OVN does not send to agents. A forger would thus have little to
//! guess but the id. So one answer with a wrong id is enough for listed names to be asked over TCP for a while.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use crate::dataplane::dns::Proxy;
use crate::linux::stream::random;
use crate::settings::{DNS_PORT, FIRST_CLIENT_PORT};

/// Above those of services that some name servers refuse to answer.
const PORTS: Range<u16> = 500..FIRST_CLIENT_PORT;
/// A Service's balancer keeps a port with one endpoint, even a dead one, until the port has been idle for up to three
/// minutes. Each is used for so short a time that it then rests for longer.
const PORT_LIFE: Duration = Duration::from_millis(400);
const DISTRUST: Duration = Duration::from_mins(10);
pub const MOST_BYTES: usize = u16::MAX as usize;

pub struct Upstream {
    proxy: Proxy,
    current: Mutex<Option<Arc<Port>>>,
    /// How many ports UDP and TCP have used.
    used: [AtomicU16; 2],
    distrusted_until: Arc<Mutex<Option<Instant>>>,
}

type Waiting = Mutex<HashMap<[u8; 2], Option<oneshot::Sender<Vec<u8>>>>>;

/// It stays open for as long as a query waits on it.
struct Port {
    socket: Arc<UdpSocket>,
    opened: Instant,
    /// By id. One that has been answered stays, so that a duplicate is not taken for a forgery.
    waiting: Arc<Waiting>,
    reader: AbortHandle,
}

impl Drop for Port {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

impl Upstream {
    pub fn new(proxy: Proxy) -> Self {
        let used = [(); 2].map(|()| fastrand::u16(..).into());
        Self { proxy, current: Mutex::default(), used, distrusted_until: Arc::default() }
    }

    pub fn is_udp_trusted(&self) -> bool {
        self.distrusted_until.lock().is_none_or(|until| Instant::now() >= until)
    }

    /// `query` has a whole header.
    pub async fn over_udp(&self, query: &[u8]) -> anyhow::Result<Vec<u8>> {
        let (port, (sender, receiver)) = (self.port()?, oneshot::channel());
        let id = loop {
            let (id, mut waiting) = (random()?, port.waiting.lock());
            if let std::collections::hash_map::Entry::Vacant(place) = waiting.entry(id) {
                place.insert(Some(sender));
                break id;
            }
        };
        port.socket.send(&[&id, &query[2..]].concat()).await?;
        let mut answer = receiver.await?;
        answer[..2].copy_from_slice(&query[..2]);
        Ok(answer)
    }

    pub async fn over_tcp(&self, query: &[u8]) -> anyhow::Result<Vec<u8>> {
        let socket = self.bind(Type::STREAM)?;
        // A reset leaves no state behind, which would keep the port from being used again.
        socket.set_linger(Some(Duration::ZERO))?;
        let mut stream = TcpSocket::from_std_stream(socket.into()).connect(self.server()).await?;
        write_framed(&mut stream, query).await?;
        Ok(read_framed(&mut stream).await?)
    }

    fn server(&self) -> SocketAddr {
        SocketAddr::new(self.proxy.resolver.address, DNS_PORT)
    }

    fn bind(&self, kind: Type) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(self.server()), kind, None)?;
        socket.set_nonblocking(true)?;
        for _ in PORTS {
            let used = self.used[usize::from(kind == Type::STREAM)].fetch_add(1, Ordering::Relaxed);
            let port = if self.proxy.resolver.is_outside { 0 } else { PORTS.start + used % (PORTS.end - PORTS.start) };
            match socket.bind(&SocketAddr::new(self.proxy.origin, port).into()) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                bound => return bound.map(|()| socket),
            }
        }
        Err(ErrorKind::AddrInUse.into())
    }

    fn port(&self) -> io::Result<Arc<Port>> {
        let mut current = self.current.lock();
        // With few ids in use, a guess has next to no chance.
        let is_usable = |port: &&Arc<Port>| port.opened.elapsed() < PORT_LIFE && port.waiting.lock().len() < 4096;
        if let Some(port) = current.as_ref().filter(is_usable) {
            return Ok(port.clone());
        }
        let socket = self.bind(Type::DGRAM)?;
        socket.connect(&self.server().into())?;
        let (socket, waiting) = (Arc::new(UdpSocket::from_std(socket.into())?), Arc::<Waiting>::default());
        let reader = tokio::spawn(read(socket.clone(), waiting.clone(), self.distrusted_until.clone())).abort_handle();
        Ok(current.insert(Arc::new(Port { socket, opened: Instant::now(), waiting, reader })).clone())
    }
}

async fn read(socket: Arc<UdpSocket>, waiting: Arc<Waiting>, distrusted_until: Arc<Mutex<Option<Instant>>>) {
    let mut buffer = Vec::with_capacity(MOST_BYTES);
    loop {
        buffer.clear();
        // An error is about an earlier datagram, whose query times out.
        let _ = socket.recv_buf(&mut buffer).await;
        let Some(id) = buffer.first_chunk() else { continue };
        match waiting.lock().get_mut(id) {
            Some(sender) => drop(sender.take().map(|sender| sender.send(buffer.clone()))),
            None => {
                if distrusted_until.lock().replace(Instant::now() + DISTRUST).is_none_or(|it| it < Instant::now()) {
                    tracing::warn!("got a DNS answer to no query, which may be forged; confirming addresses over TCP");
                }
            }
        }
    }
}

pub async fn read_framed(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await.map(|_| message)
}

pub async fn write_framed(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}
