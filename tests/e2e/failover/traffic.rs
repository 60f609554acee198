//! Both ends of the traffic. A source's *exit* is the address with which the outside sees it.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use lab::{OUTSIDE_V4, OUTSIDE_V6};
use parking_lot::Mutex;
use socket2::{Domain, SockRef, Socket, Type};

use super::net::{Net, ip};
use super::wait::{until, until_some};

/// How long a connection may stall before it counts as broken.
const STALL: Duration = Duration::from_secs(10);
const ANSWER: Duration = Duration::from_millis(300);

/// A server on the outside host, which tells each caller its exit and remembers it.
pub struct Witness {
    pub port: u16,
    listener: TcpListener,
    calls: Arc<Mutex<Vec<IpAddr>>>,
    exits: Arc<Mutex<BTreeSet<IpAddr>>>,
    _answering: Vec<Repeating>,
}

impl Witness {
    /// Answers at the outside host's two addresses.
    pub fn start() -> Self {
        Self::at(&[OUTSIDE_V4, OUTSIDE_V6])
    }

    pub fn at(addresses: &[IpAddr]) -> Self {
        Self::within(&Net::of("outside"), addresses)
    }

    /// The same server in another network, such as a pod's.
    pub fn within(net: &Net, addresses: &[IpAddr]) -> Self {
        // One UDP socket for each address, so that an answer comes from the address that was asked.
        let (listener, sockets) = until_some("a port is free for both TCP and UDP", || {
            net.enter(|| {
                let listener = TcpListener::bind("[::]:0").unwrap();
                let port = listener.local_addr().unwrap().port();
                let sockets = addresses.iter().map(|address| UdpSocket::bind((*address, port)).ok());
                Some((listener, sockets.collect::<Option<Vec<_>>>()?))
            })
        });
        let (calls, exits) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<Mutex<BTreeSet<_>>>::default());
        SockRef::from(&listener).listen(1024).unwrap();
        let (accepting, log) = (listener.try_clone().unwrap(), calls.clone());
        thread::spawn(move || {
            while let Ok((stream, peer)) = accepting.accept() {
                let exit = peer.ip().to_canonical();
                log.lock().push(exit);
                thread::spawn(move || {
                    (&stream).write_all(format!("{exit}\n").as_bytes())?;
                    io::copy(&mut &stream, &mut &stream)
                });
            }
        });
        let answer = |socket: UdpSocket| {
            let exits = exits.clone();
            socket.set_read_timeout(Some(ANSWER)).unwrap();
            Repeating::start(move || {
                if let Ok((_, peer)) = socket.recv_from(&mut [0; 64]) {
                    exits.lock().insert(peer.ip());
                    let _ = socket.send_to(peer.ip().to_string().as_bytes(), peer);
                }
            })
        };
        let answering = sockets.into_iter().map(answer).collect();
        Self { port: listener.local_addr().unwrap().port(), listener, calls, exits, _answering: answering }
    }

    /// The exit of each TCP connection so far.
    pub fn calls(&self) -> Vec<IpAddr> {
        self.calls.lock().clone()
    }

    /// The exits of all datagrams so far, whether or not their answers arrived.
    pub fn exits(&self) -> BTreeSet<IpAddr> {
        self.exits.lock().clone()
    }

    /// The way here from an address of `net`.
    pub fn flow(&self, net: &Net, from: IpAddr) -> Flow {
        let to = if from.is_ipv4() { OUTSIDE_V4 } else { OUTSIDE_V6 };
        Flow { net: net.clone(), from, to: SocketAddr::new(to, self.port) }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}

/// A source address and the witness that it talks to.
#[derive(Clone)]
pub struct Flow {
    net: Net,
    pub from: IpAddr,
    pub to: SocketAddr,
}

impl Flow {
    pub fn towards(&self, address: IpAddr) -> Self {
        Self { to: SocketAddr::new(address, self.to.port()), ..self.clone() }
    }

    pub fn towards_port(&self, address: IpAddr, port: u16) -> Self {
        Self { to: SocketAddr::new(address, port), ..self.clone() }
    }

    pub fn socket(&self, kind: Type, protocol: i32) -> Socket {
        let from = SocketAddr::new(self.from, 0);
        let socket = self.net.enter(|| Socket::new(Domain::for_address(from), kind, Some(protocol.into()))).unwrap();
        socket.bind(&from.into()).unwrap();
        socket
    }

    pub fn asker(&self, patience: Duration) -> Asker {
        let socket = UdpSocket::from(self.socket(Type::DGRAM, 0));
        socket.set_read_timeout(Some(patience)).unwrap();
        Asker { socket, to: self.to }
    }

    /// Asks once, from a new port.
    pub fn exit(&self) -> Option<IpAddr> {
        self.asker(ANSWER).ask()
    }

    /// Waits for an answer with any exit.
    #[track_caller]
    pub fn some_exit(&self) -> IpAddr {
        until_some(&format!("{} gets an answer from {}", self.from, self.to), || self.exit())
    }

    #[track_caller]
    pub fn until_exit_in(&self, exits: &[IpAddr]) -> IpAddr {
        until_some(&format!("{} reaches {} as one of {exits:?}", self.from, self.to), || {
            self.exit().filter(|exit| exits.contains(exit))
        })
    }

    #[track_caller]
    pub fn until_dropped(&self) {
        until(&format!("{} gets no answer", self.from), || (0..3).all(|_| self.exit().is_none()));
    }

    pub fn try_connect(&self) -> io::Result<Connection> {
        let socket = self.socket(Type::STREAM, 0);
        socket.set_read_timeout(Some(STALL))?;
        socket.connect_timeout(&self.to.into(), STALL)?;
        let (mut stream, mut line) = (BufReader::new(TcpStream::from(socket)), String::new());
        stream.read_line(&mut line)?;
        Ok(Connection { stream, from: self.from, exit: line.trim().parse().map_err(io::Error::other)? })
    }

    pub fn connect(&self) -> Connection {
        self.try_connect().unwrap_or_else(|error| panic!("{} cannot connect to {}: {error}", self.from, self.to))
    }

    /// Keeps sending, so that the witness sees any exit that this flow takes meanwhile.
    pub fn beacon(&self) -> Repeating {
        let (socket, to) = (self.socket(Type::DGRAM, 0), self.to.into());
        Repeating::start(move || {
            // The pod's link goes away at the end of its life.
            let _ = socket.send_to(b"?", &to);
            thread::sleep(Duration::from_millis(10));
        })
    }
}

pub struct Asker {
    socket: UdpSocket,
    to: SocketAddr,
}

impl Asker {
    pub fn ask(&self) -> Option<IpAddr> {
        let mut answer = [0; 64];
        self.socket.send_to(b"?", self.to).ok()?;
        let length = self.socket.recv(&mut answer).ok()?;
        Some(ip(str::from_utf8(&answer[..length]).unwrap()))
    }
}

pub struct Connection {
    stream: BufReader<TcpStream>,
    pub from: IpAddr,
    pub exit: IpAddr,
}

impl Connection {
    pub fn echo(&mut self) -> io::Result<()> {
        self.stream.get_mut().write_all(b"!")?;
        self.stream.read_exact(&mut [0])
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Break {
    pub at: Instant,
    what: String,
}

/// Connections that stay in use, so that even a brief move to another replica resets them.
pub struct Held {
    stop: Arc<AtomicBool>,
    users: Vec<JoinHandle<Option<Break>>>,
}

impl Held {
    pub fn new(connections: impl IntoIterator<Item = Connection>) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let keep = |mut connection: Connection| {
            let stop = stop.clone();
            thread::spawn(move || {
                loop {
                    let is_last = stop.load(Ordering::Relaxed);
                    if let Err(error) = connection.echo() {
                        let what = format!("{} as {}: {error}", connection.from, connection.exit);
                        return Some(Break { at: Instant::now(), what });
                    } else if is_last {
                        return None;
                    }
                    thread::sleep(Duration::from_millis(fastrand::u64(100..300)));
                }
            })
        };
        let users: Vec<_> = connections.into_iter().map(keep).collect();
        assert!(!users.is_empty(), "there are no connections to hold");
        Self { stop, users }
    }

    /// Uses each connection once more, and gives those that broke.
    pub fn release(mut self) -> Vec<Break> {
        self.stop.store(true, Ordering::Relaxed);
        self.users.drain(..).filter_map(|user| user.join().unwrap()).collect()
    }

    pub fn release_all(groups: Vec<Self>) -> Vec<Break> {
        for group in &groups {
            group.stop.store(true, Ordering::Relaxed);
        }
        groups.into_iter().flat_map(Self::release).collect()
    }

    #[track_caller]
    pub fn assert_unbroken(self) {
        assert_eq!(self.release(), []);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}

/// Repeats some work on a thread of its own until dropped.
pub struct Repeating {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Repeating {
    pub fn start(mut work: impl FnMut() + Send + 'static) -> Self {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                work();
            }
        });
        Self { stop, thread: Some(thread) }
    }
}

impl Drop for Repeating {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let outcome = self.thread.take().unwrap().join();
        assert!(outcome.is_ok() || thread::panicking(), "a background thread failed");
    }
}
