//! A server that tells clients their address: once for each line or datagram, or as the answer to an HTTP GET.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{IpAddr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use socket2::{Domain, SockRef, Socket, Type};

use crate::addresses::ECHO_PORT;

/// Enough for one lost SYN to be sent again.
const TIMEOUT: Duration = Duration::from_millis(2500);

/// Listens on TCP until it is dropped.
pub struct Server(TcpListener);

impl Server {
    pub(crate) fn start() -> Result<Self> {
        let socket = bind(Type::STREAM, Ipv6Addr::UNSPECIFIED.into())?;
        socket.listen(1024)?;
        let listener = TcpListener::from(socket);
        let server = Self(listener.try_clone()?);
        thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                thread::spawn(move || answer(&stream));
            }
        });
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        SockRef::from(&self.0).shutdown(Shutdown::Both).ok();
    }
}

/// Serves for ever. UDP has a socket for each address, so that an answer comes from the address that was asked.
pub fn serve(addresses: &[IpAddr]) -> Result<()> {
    let _tcp = Server::start()?;
    crate::process::each(addresses, |address| {
        let socket = UdpSocket::from(bind(Type::DGRAM, *address)?);
        loop {
            let (_, peer) = socket.recv_from(&mut [0; 64])?;
            socket.send_to(format!("{}\n", peer.ip()).as_bytes(), peer).ok();
        }
    })
}

fn bind(kind: Type, address: IpAddr) -> Result<Socket> {
    let address = SocketAddr::new(address, ECHO_PORT);
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into()).with_context(|| format!("cannot listen on {address}"))?;
    Ok(socket)
}

fn answer(mut stream: &TcpStream) -> io::Result<()> {
    let peer = format!("{}\n", stream.peer_addr()?.ip().to_canonical());
    let mut lines = BufReader::new(stream).lines();
    while let Some(line) = lines.next() {
        if line?.starts_with("GET ") {
            lines.map_while(Result::ok).take_while(|header| !header.is_empty()).for_each(drop);
            let response = format!("HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n{peer}", peer.len());
            return stream.write_all(response.as_bytes());
        }
        stream.write_all(peer.as_bytes())?;
    }
    Ok(())
}

/// A TCP connection to an echo server, which stays open until it is dropped.
#[derive(Debug)]
pub struct Connection(BufReader<TcpStream>);

impl Connection {
    pub(crate) fn open(server: IpAddr) -> Result<Self> {
        let stream = TcpStream::connect_timeout(&(server, ECHO_PORT).into(), TIMEOUT);
        let stream = stream.with_context(|| format!("cannot connect to {server}"))?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_nodelay(true)?;
        // Close with a reset: a FIN that is sent again later would count as a leak of whatever is tested next.
        SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// One round trip, which fails if the connection is broken or silent.
    pub fn seen_as(&mut self) -> Result<IpAddr> {
        self.0.get_mut().write_all(b"\n").context("the connection is broken")?;
        let mut line = String::new();
        self.0.read_line(&mut line).context("the echo server did not answer")?;
        line.trim().parse().with_context(|| format!("the echo server answered {line:?}"))
    }

    pub fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }
}
