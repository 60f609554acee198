//! Both ends of the traffic that crosses the pod.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::thread;

use socket2::{Domain, SockRef, Socket, Type};

use crate::namespace::{Namespace, PATIENCE, command};

const ECHO_PORT: u16 = 7;

pub fn ip(address: &str) -> IpAddr {
    address.parse().unwrap()
}

/// Tells each client its address, and then repeats what it sends.
pub struct Echo(TcpListener);

impl Echo {
    pub fn start(namespace: &Namespace) -> Self {
        let listener = namespace.enter(|| TcpListener::bind(("::", ECHO_PORT))).unwrap();
        let accepting = listener.try_clone().unwrap();
        thread::spawn(move || {
            while let Ok((stream, peer)) = accepting.accept() {
                thread::spawn(move || {
                    writeln!(&stream, "{}", peer.ip().to_canonical())?;
                    io::copy(&mut &stream, &mut &stream)
                });
            }
        });
        Self(listener)
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        let _ = SockRef::from(&self.0).shutdown(Shutdown::Both);
    }
}

pub struct Connection {
    stream: BufReader<TcpStream>,
    pub seen_as: IpAddr,
}

impl Connection {
    pub fn open(namespace: &Namespace, from: &str, to: &str) -> io::Result<Self> {
        let socket = socket(namespace, from, Type::STREAM, 0);
        socket.connect_timeout(&SocketAddr::new(ip(to), ECHO_PORT).into(), PATIENCE)?;
        let (mut stream, mut line) = (BufReader::new(TcpStream::from(socket)), String::new());
        stream.read_line(&mut line)?;
        Ok(Self { stream, seen_as: ip(line.trim()) })
    }

    pub fn address(&self) -> SocketAddr {
        self.stream.get_ref().local_addr().unwrap()
    }

    pub fn echo(&mut self, bytes: usize) -> io::Result<()> {
        self.stream.get_mut().write_all(&vec![0; bytes])?;
        self.stream.read_exact(&mut vec![0; bytes])
    }
}

#[track_caller]
pub fn assert_alive(connections: &mut [Connection]) {
    for connection in connections {
        let outcome = connection.echo(100);
        assert!(outcome.is_ok(), "the connection seen as {} broke: {outcome:?}", connection.seen_as);
    }
}

/// The two ends of a connection whose client has sent its FIN twice, while the server has yet to answer.
pub fn half_closed(vpc: &Namespace, outside: &Namespace, from: &str, to: &str) -> [TcpStream; 2] {
    let lose_first_fin = "table inet lossy { chain input { type filter hook input priority 0; \
                          tcp flags & fin == fin numgen inc mod 1000 == 0 drop; }; }";
    outside.run(command("nft").arg(lose_first_fin)).unwrap();
    let listener = outside.enter(|| TcpListener::bind((ip(to), 0))).unwrap();
    let client = socket(vpc, from, Type::STREAM, 0);
    client.connect_timeout(&listener.local_addr().unwrap().into(), PATIENCE).unwrap();
    let (mut server, _) = listener.accept().unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    assert_eq!(server.read(&mut [0]).unwrap(), 0);
    outside.run(command("nft").arg("delete table inet lossy")).unwrap();
    [client.into(), server]
}

/// The line of `conntrack -L` for the connection from `client`.
pub fn tracked(pod: &Namespace, client: SocketAddr) -> String {
    let (family, port) = (if client.is_ipv4() { "ipv4" } else { "ipv6" }, client.port().to_string());
    pod.run(command("conntrack").args(["-L", "-f", family, "-p", "tcp", "--sport", &port])).unwrap()
}

/// One end of a UDP exchange, or of a raw one.
pub struct Datagrams(UdpSocket);

impl Datagrams {
    pub fn udp(namespace: &Namespace, address: &str) -> Self {
        Self(socket(namespace, address, Type::DGRAM, 0).into())
    }

    /// `None` if the port is taken.
    pub fn udp_at(address: SocketAddr) -> Option<Self> {
        UdpSocket::bind(address).ok().map(Self)
    }

    pub fn raw(namespace: &Namespace, address: &str, protocol: i32) -> Self {
        Self(socket(namespace, address, Type::RAW, protocol).into())
    }

    pub fn address(&self) -> SocketAddr {
        SocketAddr::new(self.0.local_addr().unwrap().ip(), self.port())
    }

    /// A raw socket reports its protocol as its port, and takes none.
    fn port(&self) -> u16 {
        if SockRef::from(&self.0).r#type().unwrap() == Type::RAW { 0 } else { self.0.local_addr().unwrap().port() }
    }

    pub fn send(&self, payload: &[u8], to: SocketAddr) {
        self.0.send_to(payload, to).unwrap();
    }

    /// Waits for a datagram, and gives its sender.
    pub fn receive(&self) -> SocketAddr {
        self.0.recv_from(&mut [0; 2048]).expect("no datagram arrived").1
    }

    pub fn has_mail(&self) -> bool {
        self.0.set_nonblocking(true).unwrap();
        let found = self.0.peek_from(&mut [0; 2048]).is_ok();
        self.0.set_nonblocking(false).unwrap();
        found
    }
}

fn socket(namespace: &Namespace, address: &str, kind: Type, protocol: i32) -> Socket {
    let address = SocketAddr::new(ip(address), 0);
    let socket = namespace.enter(|| Socket::new(Domain::for_address(address), kind, Some(protocol.into()))).unwrap();
    socket.bind(&address.into()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}
