//! The election's sockets. Whatever cannot be sent counts as lost on the way.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use anyhow::Context;
use socket2::{Protocol, SockRef, Socket, Type};
use tokio::net::UdpSocket;

use super::shared::Setup;
use crate::Family;
use crate::dataplane::interfaces::Interfaces;
use crate::linux::sockets;
use crate::protocol::Mac;
use crate::protocol::election::Addresses;
use crate::protocol::neighbour::{Message, Neighbours, solicited_nodes};
use crate::settings::PEER_PORT;

/// Of one socket's messages, so that a flood cannot keep the election from its timers.
const MOST_AT_ONCE: usize = 64;
const ICMP_HEADER_BYTES: usize = 8;

pub enum Arrival {
    Heartbeat {
        bytes: Vec<u8>,
        through_router: bool,
    },
    RouterAnswered,
    AddressAnswered(IpAddr),
    /// For an egress address.
    Question {
        about: IpAddr,
        from: IpAddr,
        mac: Mac,
    },
}

#[derive(Default)]
pub struct Links {
    egress: Vec<IpAddr>,
    /// The router is asked, and pinged, in the first family only.
    families: Vec<FamilyLinks>,
    router: Option<Mac>,
    /// Whether the router has answered the last question.
    is_answered: bool,
}

struct FamilyLinks {
    interfaces: Interfaces,
    mac: Mac,
    /// On the internal and on the external side.
    heartbeats: [UdpSocket; 2],
    echoes: UdpSocket,
    frames: UdpSocket,
    groups: BTreeSet<Ipv6Addr>,
}

/// tokio's type serves any socket that has datagrams.
fn registered(socket: Socket) -> std::io::Result<UdpSocket> {
    UdpSocket::from_std(socket.into())
}

fn drain(socket: &UdpSocket, mut visit: impl FnMut(&[u8])) {
    let mut buffer = [0; 1500];
    for _ in 0..MOST_AT_ONCE {
        match socket.try_recv(&mut buffer) {
            Ok(length) => visit(&buffer[..length]),
            Err(_) => return,
        }
    }
}

impl FamilyLinks {
    fn open(interfaces: &Interfaces) -> anyhow::Result<Self> {
        let (external, family) = (&interfaces.external, interfaces.family());
        let udp = |address| {
            sockets::udp(address, PEER_PORT).and_then(registered).with_context(|| format!("cannot listen on {address}"))
        };
        let icmp = if family == Family::V4 { Protocol::ICMPV4 } else { Protocol::ICMPV6 };
        let echoes = sockets::bound(SocketAddr::new(external.ip(), 0), Type::RAW, Some(icmp));
        Ok(Self {
            interfaces: interfaces.clone(),
            mac: external.link().mac.unwrap_or_default(),
            heartbeats: [udp(interfaces.internal.ip())?, udp(external.ip())?],
            echoes: echoes.and_then(registered).context("cannot receive pings, which needs NET_RAW")?,
            frames: registered(sockets::neighbours(external.link().index, family, true)?)?,
            groups: BTreeSet::new(),
        })
    }

    fn is_for(&self, interfaces: &Interfaces) -> bool {
        let key = |Interfaces { internal, external }: &Interfaces| {
            (internal.ip(), external.ip(), external.side, external.link().index, external.link().mac)
        };
        key(&self.interfaces) == key(interfaces)
    }

    /// The interface, and a switch that snoops, pass on questions for an IPv6 address only to members of its group.
    fn join_groups(&mut self, egress: &[IpAddr]) -> std::io::Result<()> {
        let group =
            |address: &IpAddr| if let IpAddr::V6(address) = address { Some(solicited_nodes(*address)) } else { None };
        let wanted: BTreeSet<_> =
            egress.iter().filter(|_| self.interfaces.family() == Family::V6).filter_map(group).collect();
        let (socket, link) = (&self.heartbeats[1], self.interfaces.external.link().index);
        self.groups.difference(&wanted).try_for_each(|group| socket.leave_multicast_v6(group, link))?;
        wanted.difference(&self.groups).try_for_each(|group| socket.join_multicast_v6(group, link))?;
        self.groups = wanted;
        Ok(())
    }

    fn send_frame(&self, own: IpAddr, other: IpAddr, build: impl FnOnce(Neighbours, Mac) -> Vec<u8>) {
        if let Some(neighbours) = Neighbours::new(own, other).filter(|_| Family::of(own) == self.interfaces.family()) {
            let _ = SockRef::from(&self.frames).send(&build(neighbours, self.mac));
        }
    }
}

impl Links {
    pub fn follow(&mut self, Setup { config, families }: &Setup) -> anyhow::Result<()> {
        let is_same =
            self.families.len() == families.len() && self.families.iter().zip(families).all(|(a, b)| a.is_for(b));
        if !is_same {
            *self = Self::default();
            self.families = families.iter().map(FamilyLinks::open).collect::<Result<_, _>>()?;
        }
        if self.egress != config.egress.addresses {
            self.egress.clone_from(&config.egress.addresses);
            for family in &mut self.families {
                family.join_groups(&self.egress).context("cannot listen for neighbour discovery")?;
            }
        }
        Ok(())
    }

    pub async fn readable(&self) {
        let sockets = self.families.iter().flat_map(|it| it.heartbeats.iter().chain([&it.echoes, &it.frames]));
        let _ = futures::future::select_all(sockets.map(|socket| Box::pin(socket.readable()))).await;
    }

    pub fn arrivals(&mut self) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        for (index, family) in self.families.iter().enumerate() {
            for socket in &family.heartbeats {
                drain(socket, |bytes| arrivals.push(Arrival::Heartbeat { bytes: bytes.into(), through_router: false }));
            }
            drain(&family.echoes, |packet| {
                // Only IPv4 delivers the IP header, whose first byte counts its words.
                let words =
                    packet.first().filter(|_| family.interfaces.family() == Family::V4).map_or(0, |it| it & 0xf);
                let payload = packet.get(usize::from(words) * 4 + ICMP_HEADER_BYTES..).unwrap_or_default();
                arrivals.push(Arrival::Heartbeat { bytes: payload.into(), through_router: true });
            });
            drain(&family.frames, |frame| match Message::parse(frame) {
                Some(Message::Answer { about, mac })
                    if index == 0 && about == family.interfaces.external.side.gateway =>
                {
                    (self.router, self.is_answered) = (Some(mac), true);
                    arrivals.push(Arrival::RouterAnswered);
                }
                // A router may answer for every address of a network whose hosts are kept apart.
                Some(Message::Answer { about, mac }) if self.router.is_some_and(|router| router != mac) => {
                    arrivals.push(Arrival::AddressAnswered(about));
                }
                Some(Message::Question { about, from, mac }) if self.egress.contains(&about) => {
                    arrivals.push(Arrival::Question { about, from, mac });
                }
                _ => {}
            });
        }
        arrivals
    }

    /// Uses the first family that both replicas have.
    pub fn send(&self, heartbeat: &[u8], to: &Addresses, through_router: bool) {
        let like = |addresses: &[IpAddr], own: &FamilyLinks| {
            addresses.iter().copied().find(|address| Family::of(*address) == own.interfaces.family())
        };
        for (side, addresses) in [&to.internal, &to.external].into_iter().enumerate() {
            if let Some((own, address)) = self.families.iter().find_map(|own| Some((own, like(addresses, own)?))) {
                let to = SocketAddr::new(address, PEER_PORT);
                let _ = SockRef::from(&own.heartbeats[side]).send_to(heartbeat, &to.into());
            }
        }
        // The ping has the peer's address as its source, so the router answers it to the peer. Unlike forwarding a packet
        // back into the network that it came from, nearly every router does that.
        if let Some((own, router)) = self.families.first().zip(self.router).filter(|_| through_router)
            && let Some(peer) = like(&to.external, own)
        {
            own.send_frame(peer, own.interfaces.external.side.gateway, |it, mac| it.ping(mac, router, heartbeat));
        }
    }

    /// Only a question that follows a miss is broadcast.
    pub fn ask_router(&mut self) {
        let known = self.router.filter(|_| std::mem::take(&mut self.is_answered));
        if let Some(own @ FamilyLinks { interfaces: Interfaces { external, .. }, .. }) = self.families.first() {
            own.send_frame(external.ip(), external.side.gateway, |it, mac| it.question(mac, known));
        }
    }

    pub fn ask_for(&self, address: IpAddr) {
        for own in &self.families {
            own.send_frame(own.interfaces.external.ip(), address, |it, mac| it.question(mac, None));
        }
    }

    /// An address outside the external network is announced by BGP alone.
    pub fn announce(&self, address: IpAddr) {
        for own in self.families.iter().filter(|own| own.interfaces.external.side.network.contains(&address)) {
            own.send_frame(address, address, Neighbours::announcement);
        }
    }

    pub fn answer(&self, about: IpAddr, from: IpAddr, asker: Mac) {
        for own in &self.families {
            own.send_frame(about, from, |it, mac| it.answer(mac, asker));
        }
    }
}
