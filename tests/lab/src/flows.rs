//! Many open TCP and UDP flows between two networks. One thread plays both ends of each.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::once;
use std::net::{IpAddr, SocketAddr};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::net::Net;

/// How long a flow may stall before it counts as broken.
const LONGEST_STALL: Duration = Duration::from_secs(20);
/// UDP does not send a lost datagram again by itself.
const RESEND: Duration = Duration::from_millis(20);
/// The first busy flows have a short pause, so that a stall's beginning is not missed. All at that pace would fill the lab.
const FAST_FLOWS: usize = 12;
const PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(400)];
/// The kernel forgets an idle UDP flow after 30 seconds. It waits for 120 once a flow that has had an answer is used at this age.
const UDP_STREAM_AGE: Duration = Duration::from_millis(2100);
/// So many first datagrams are under way at once.
const OPENED_AT_ONCE: usize = 50;

#[derive(Clone, Copy, Debug)]
enum Manner {
    Busy(Duration),
    Idle,
    IdleUntilTheServerSpeaks,
}

/// A client's socket and a server's, each connected to the other as it sees it.
enum Pair<T, U> {
    Tcp([T; 2]),
    Udp([U; 2]),
}

/// What has happened since the last check.
#[derive(Debug, Default)]
pub struct Check {
    /// Each with the address that the server knew it by.
    pub broken: Vec<(IpAddr, String)>,
    /// The longest round trip of a busy flow.
    pub tcp_stall: Duration,
    pub udp_stall: Duration,
}

pub struct Flows {
    /// For each flow, the address with which the server sees it.
    pub exits: Vec<IpAddr>,
    unbroken: usize,
    checks: watch::Sender<()>,
    results: mpsc::Receiver<Check>,
}

impl Flows {
    /// A third is busy, a third idle, and a third idle until the server speaks. Each third is half TCP and half UDP.
    /// `ends` are addresses of the client and of the server, which the flows take in turn.
    pub fn open((client, server): (&Net, &Net), ends: &[(IpAddr, IpAddr)], count: usize) -> Result<Self> {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
        let kind = |index: usize| if (index / 3).is_multiple_of(2) { Type::STREAM } else { Type::DGRAM };
        let sockets = |net: &Net, side: fn((IpAddr, IpAddr)) -> IpAddr| {
            net.enter(|| {
                (0..count).map(|it| bound(side(ends[it / 6 % ends.len()]), kind(it))).collect::<Result<Vec<_>>>()
            })
        };
        let all = sockets(client, |ends| ends.0)?.into_iter().zip(sockets(server, |ends| ends.1)?);
        let (mut udp, tcp): (Vec<_>, Vec<_>) = all.enumerate().partition(|(index, _)| kind(*index) == Type::DGRAM);
        let mut opened = BTreeMap::new();
        for (index, ends) in tcp {
            opened.insert(index, connect_tcp(ends)?);
        }
        // Last, and in batches, or on a busy machine the first would expire before the last is open.
        while !udp.is_empty() {
            let batch = udp.split_off(udp.len().saturating_sub(OPENED_AT_ONCE));
            for (_, (client, server)) in &batch {
                client.connect(&server.local_addr()?)?;
                client.send(&[0; 8])?;
            }
            for (index, ends) in batch {
                opened.insert(index, accept_udp(ends)?);
            }
        }
        let (pairs, exits): (Vec<_>, Vec<_>) = opened.into_values().unzip();

        let (checks, (reporter, results)) = (watch::Sender::new(()), mpsc::channel());
        let (runtime, mut tasks) = (tokio::runtime::Builder::new_current_thread().enable_all().build()?, Vec::new());
        for (index, (pair, exit)) in pairs.into_iter().zip(&exits).enumerate() {
            let manner = match index % 3 {
                0 => Manner::Busy(PAUSES[usize::from(index >= FAST_FLOWS)]),
                1 => Manner::Idle,
                _ => Manner::IdleUntilTheServerSpeaks,
            };
            let _context = runtime.enter();
            let flow = Flow { pair: pair.registered()?, manner, exit: *exit, serial: 0 };
            tasks.push(runtime.spawn(flow.run(index, checks.subscribe(), reporter.clone())));
        }
        thread::spawn(move || runtime.block_on(futures::future::join_all(tasks)));
        Ok(Self { exits, unbroken: count, checks, results })
    }

    pub fn distinct_exits(&self) -> BTreeSet<IpAddr> {
        self.exits.iter().copied().collect()
    }

    /// Uses the flows until the kernel keeps an idle UDP one for two minutes. Fails if any breaks.
    pub fn prolong(&mut self) -> Result<()> {
        let began = Instant::now();
        for age in [Duration::ZERO, UDP_STREAM_AGE] {
            thread::sleep(age.saturating_sub(began.elapsed()));
            let broken = self.check()?.broken;
            ensure!(broken.is_empty(), "{} flows broke with no fault, such as {:?}", broken.len(), broken.first());
        }
        Ok(())
    }

    /// Uses each flow once. One that has broken is reported once, and takes no further part.
    pub fn check(&mut self) -> Result<Check> {
        self.checks.send_replace(());
        let mut all = Check::default();
        for _ in 0..self.unbroken {
            let one = self.results.recv().context("the flows' thread has ended")?;
            (all.tcp_stall, all.udp_stall) = (all.tcp_stall.max(one.tcp_stall), all.udp_stall.max(one.udp_stall));
            all.broken.extend(one.broken);
        }
        self.unbroken -= all.broken.len();
        Ok(all)
    }
}

fn bound(address: IpAddr, kind: Type) -> Result<Socket> {
    let address = SocketAddr::new(address, 0);
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

fn connect_tcp((client, server): (Socket, Socket)) -> Result<(Pair<Socket, Socket>, IpAddr)> {
    server.listen(1)?;
    client.connect_timeout(&server.local_addr()?, LONGEST_STALL).context("cannot open a TCP flow")?;
    server.set_read_timeout(Some(LONGEST_STALL))?;
    let (accepted, seen) = server.accept()?;
    for end in [&client, &accepted] {
        end.set_tcp_nodelay(true)?;
        // A FIN that is sent again later would count as a packet of whatever is tested next.
        end.set_linger(Some(Duration::ZERO))?;
    }
    Ok((Pair::Tcp([client, accepted]), seen.as_socket().context("the peer has no address")?.ip()))
}

/// The client has sent its first datagram.
fn accept_udp((client, server): (Socket, Socket)) -> Result<(Pair<Socket, Socket>, IpAddr)> {
    server.set_read_timeout(Some(RESEND * 10))?;
    let retries = (0..50).map(|_| client.send(&[0; 8]).and_then(|_| server.peek_sender()));
    let seen = once(server.peek_sender()).chain(retries).find_map(Result::ok).context("cannot open a UDP flow")?;
    // From now on a datagram from another port is refused.
    server.connect(&seen)?;
    Ok((Pair::Udp([client, server]), seen.as_socket().context("the peer has no address")?.ip()))
}

impl Pair<Socket, Socket> {
    fn registered(self) -> Result<Pair<TcpStream, UdpSocket>> {
        let (Self::Tcp(ends) | Self::Udp(ends)) = &self;
        ends.iter().try_for_each(|end| end.set_nonblocking(true))?;
        Ok(match self {
            Self::Tcp([a, b]) => Pair::Tcp([TcpStream::from_std(a.into())?, TcpStream::from_std(b.into())?]),
            Self::Udp([a, b]) => Pair::Udp([UdpSocket::from_std(a.into())?, UdpSocket::from_std(b.into())?]),
        })
    }
}

struct Flow {
    pair: Pair<TcpStream, UdpSocket>,
    manner: Manner,
    exit: IpAddr,
    serial: u64,
}

impl Flow {
    async fn run(mut self, index: usize, mut checks: watch::Receiver<()>, reporter: mpsc::Sender<Check>) {
        let (mut longest, is_tcp) = (Duration::ZERO, matches!(self.pair, Pair::Tcp(_)));
        let pause = if let Manner::Busy(pause) = self.manner { pause } else { Duration::from_hours(24) };
        // Apart, so that they do not come in bursts.
        let offset = Duration::from_millis(index as u64);
        let mut ticks = tokio::time::interval_at((Instant::now() + pause + offset).into(), pause);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        loop {
            let is_check = tokio::select! {
                _ = ticks.tick() => false,
                changed = checks.changed() => if changed.is_ok() { true } else { return },
            };
            if is_check {
                tokio::time::sleep(offset / 2).await;
            }
            let began = Instant::now();
            let result = timeout(LONGEST_STALL, self.round_trip()).await.context("it is silent").flatten();
            let broken = result.err().map(|error| (self.exit, format!("{:?}, TCP {is_tcp}: {error:#}", self.manner)));
            if matches!(self.manner, Manner::Busy(_)) && broken.is_none() {
                longest = longest.max(began.elapsed());
            }
            if is_check || broken.is_some() {
                let (stall, has_broken) = (std::mem::take(&mut longest), broken.is_some());
                let (tcp_stall, udp_stall) = if is_tcp { (stall, Duration::ZERO) } else { (Duration::ZERO, stall) };
                if reporter.send(Check { broken: Vec::from_iter(broken), tcp_stall, udp_stall }).is_err() || has_broken
                {
                    return;
                }
            }
        }
    }

    async fn round_trip(&mut self) -> Result<()> {
        let first = usize::from(matches!(self.manner, Manner::IdleUntilTheServerSpeaks));
        for from in [first, 1 - first] {
            self.serial += 1;
            self.pass(from, 1 - from).await?;
        }
        Ok(())
    }

    async fn pass(&mut self, from: usize, to: usize) -> Result<()> {
        match &mut self.pair {
            Pair::Tcp(ends) => {
                ends[from].write_u64(self.serial).await?;
                ensure!(ends[to].read_u64().await? == self.serial, "the stream is corrupt");
            }
            Pair::Udp(ends) => {
                let (wanted, mut got) = (self.serial.to_be_bytes(), [0; 8]);
                let mut is_due = true;
                while got != wanted {
                    if is_due {
                        ends[from].send(&wanted).await?;
                    }
                    is_due = timeout(RESEND, ends[to].recv(&mut got)).await.ok().transpose()?.is_none();
                }
            }
        }
        Ok(())
    }
}
