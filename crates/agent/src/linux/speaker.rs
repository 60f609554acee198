//! Runs one BFD session over UDP (RFC 5881). The firewall checks the TTL.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::Context;
use socket2::Socket;
use tokio::net::UdpSocket;
use tokio::sync::watch;

use super::monitor_config::{Endpoints, MonitorConfig, Reachability};
use super::sockets;
use crate::protocol::bfd::{PORT, Packet, Session, State, Timers};

const FIRST_SOURCE_PORT: u16 = 49152;

#[derive(Clone, Copy, Debug, Default)]
pub struct SessionReport {
    /// `None` while there is no session.
    pub state: Option<State>,
    pub flaps: u64,
    pub overdue_at: Option<Instant>,
}

pub struct Speaker {
    pub config: watch::Receiver<MonitorConfig>,
    pub reachability: watch::Receiver<Reachability>,
    pub report: watch::Sender<SessionReport>,
}

impl Speaker {
    pub async fn run(mut self) -> anyhow::Result<()> {
        loop {
            let config = *self.config.borrow_and_update();
            match config.endpoints.zip(config.timers) {
                Some((endpoints, timers)) => self.speak(endpoints, timers).await?,
                None => self.config.changed().await?,
            }
            self.report.send_modify(|report| (report.state, report.overdue_at) = (None, None));
        }
    }

    /// Returns when the config no longer name these endpoints.
    async fn speak(&mut self, endpoints: Endpoints, timers: Timers) -> anyhow::Result<()> {
        let Endpoints { local, peer } = endpoints;
        let listener = sockets::udp(local, PORT).and_then(|socket| UdpSocket::from_std(socket.into()));
        let listener = listener.with_context(|| format!("cannot listen for BFD on {local}"))?;
        let sender = bind_source_port(local).with_context(|| format!("cannot send BFD from {local}"))?;
        let destination = SocketAddr::new(peer, PORT).into();
        let mut session = Session::new(NonZeroU32::MIN.saturating_add(fastrand::u32(..)), timers);
        let mut buffer = [0; 256];
        loop {
            let now = Instant::now();
            while let Some(packet) = session.transmit(now, fastrand::u8(..)) {
                // OVN acts on silence at once, and on an explicit Down only seconds later.
                if *self.reachability.borrow() == Reachability::Answering
                    && let Err(error) = sender.send_to(&packet.encode(), &destination)
                {
                    tracing::debug!(%peer, %error, "cannot send a BFD packet");
                }
            }
            self.publish(peer, &session);

            let deadline = session.deadline(now).unwrap_or(now + Duration::from_secs(1));
            tokio::select! {
                // After a stall, the packets that waited count before the detection time does.
                biased;
                changed = self.config.changed() => {
                    changed?;
                    let config = *self.config.borrow_and_update();
                    match config.timers {
                        Some(timers) if config.endpoints == Some(endpoints) => session.set_timers(timers),
                        _ => return Ok(()),
                    }
                }
                received = listener.recv_from(&mut buffer) => {
                    if let Ok((length, from)) = received && from.ip() == peer {
                        match Packet::parse(&buffer[..length]) {
                            Ok(packet) => session.receive(&packet, Instant::now()),
                            Err(reason) => tracing::debug!(%peer, %reason, "discarding a BFD packet"),
                        }
                    }
                }
                () = tokio::time::sleep_until(deadline.into()) => {}
            }
        }
    }

    fn publish(&self, peer: IpAddr, session: &Session) {
        let (state, overdue_at) = (session.state(), session.overdue_at());
        self.report.send_if_modified(|report| {
            let previous = report.state.replace(state);
            if previous != Some(state) {
                tracing::info!(%peer, ?state, "BFD session changed state");
                report.flaps += u64::from(previous == Some(State::Up));
            }
            std::mem::replace(&mut report.overdue_at, overdue_at) != overdue_at || previous != Some(state)
        });
    }
}

fn bind_source_port(local: IpAddr) -> io::Result<Socket> {
    let mut attempts = (FIRST_SOURCE_PORT..=u16::MAX).map(|port| sockets::udp(local, port));
    let taken = |error: &io::Error| error.kind() == io::ErrorKind::AddrInUse;
    attempts.find(|attempt| !attempt.as_ref().is_err_and(taken)).unwrap_or(Err(io::ErrorKind::AddrInUse.into()))
}
