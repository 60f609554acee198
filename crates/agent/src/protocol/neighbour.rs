//! The Ethernet frames of ARP (RFC 826, RFC 5227) and neighbour discovery (RFC 4861), and a ping.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::icmpv6::{
    NdpOptionType, NeighborAdvertisementHeader, TYPE_NEIGHBOR_ADVERTISEMENT, TYPE_NEIGHBOR_SOLICITATION,
};
use etherparse::{
    ArpEthIpv4Packet, ArpOperation, EtherType, IcmpEchoHeader, Icmpv6Type, IpNumber, LinkSlice, NetSlice,
    PacketBuilder, SlicedPacket, TransportSlice,
};
use socket2::SockFilter;

use super::Mac;
use crate::Family;

const BROADCAST: Mac = [0xff; 6];
const ARP_REQUEST: u8 = 1;
const ARP_REPLY: u8 = 2;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const SOLICITED_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);

/// An address of the pod's, and another on the same link.
#[derive(Clone, Copy, Debug)]
pub enum Neighbours {
    V4 { own: Ipv4Addr, other: Ipv4Addr },
    V6 { own: Ipv6Addr, other: Ipv6Addr },
}

/// A frame of ARP or neighbour discovery, with the MAC of its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    Question { about: IpAddr, from: IpAddr, mac: Mac },
    Answer { about: IpAddr, mac: Mac },
}

impl Neighbours {
    pub fn new(own: IpAddr, other: IpAddr) -> Option<Self> {
        match (own, other) {
            (IpAddr::V4(own), IpAddr::V4(other)) => Some(Self::V4 { own, other }),
            (IpAddr::V6(own), IpAddr::V6(other)) => Some(Self::V6 { own, other }),
            _ => None,
        }
    }

    /// Tells the network that the own address is now at `mac`.
    pub fn announcement(self, mac: Mac) -> Vec<u8> {
        match self {
            Self::V4 { own, .. } => arp(ArpOperation::REQUEST, (mac, own), (BROADCAST, own)),
            Self::V6 { own, .. } => advertisement((mac, own), None),
        }
    }

    /// Asks for the other address: at `known`, or else everywhere.
    pub fn question(self, mac: Mac, known: Option<Mac>) -> Vec<u8> {
        match self {
            Self::V4 { own, other } => arp(ArpOperation::REQUEST, (mac, own), (known.unwrap_or(BROADCAST), other)),
            Self::V6 { own, other } => {
                let group = solicited_nodes(other);
                let to = known.map_or((multicast(group), group), |known| (known, other));
                let body = discovery_body(other, NdpOptionType::SOURCE_LINK_LAYER_ADDRESS, mac);
                icmpv6((mac, own), to, Icmpv6Type::NeighborSolicitation, &body)
            }
        }
    }

    /// Answers the other's question for the own address.
    pub fn answer(self, mac: Mac, asker: Mac) -> Vec<u8> {
        match self {
            Self::V4 { own, other } => arp(ArpOperation::REPLY, (mac, own), (asker, other)),
            // One that checks for a duplicate has no address yet.
            Self::V6 { own, other } => advertisement((mac, own), (!other.is_unspecified()).then_some((asker, other))),
        }
    }

    /// An echo request to the other address, at `to`.
    pub fn ping(self, mac: Mac, to: Mac, payload: &[u8]) -> Vec<u8> {
        match self {
            Self::V4 { own, other } => {
                let headers = PacketBuilder::ethernet2(mac, to).ipv4(own.octets(), other.octets(), u8::MAX);
                let mut frame = Vec::new();
                headers.icmpv4_echo_request(0, 0).write_to_vec(&mut frame, payload).map(|()| frame).unwrap_or_default()
            }
            Self::V6 { own, other } => {
                icmpv6((mac, own), (to, other), Icmpv6Type::EchoRequest(IcmpEchoHeader { id: 0, seq: 0 }), payload)
            }
        }
    }
}

impl Message {
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let SlicedPacket { link: Some(LinkSlice::Ethernet2(ethernet)), net, transport, .. } =
            SlicedPacket::from_ethernet(frame).ok()?
        else {
            return None;
        };
        let mac = ethernet.source();
        match (net?, transport) {
            (NetSlice::Arp(arp), _) => {
                let ip = |bytes: &[u8]| <[u8; 4]>::try_from(bytes).ok().map(IpAddr::from);
                let (from, about) = ip(arp.sender_protocol_addr()).zip(ip(arp.target_protocol_addr()))?;
                match arp.operation() {
                    ArpOperation::REPLY => Some(Self::Answer { about: from, mac }),
                    // An announcement has the form of a question for oneself.
                    ArpOperation::REQUEST if from != about => Some(Self::Question { about, from, mac }),
                    _ => None,
                }
            }
            // Any lower hop limit shows that it comes from another link.
            (NetSlice::Ipv6(ip), Some(TransportSlice::Icmpv6(icmp))) if ip.header().hop_limit() == u8::MAX => {
                let (from, about) = (ip.header().source_addr().into(), (*icmp.payload().first_chunk::<16>()?).into());
                match icmp.icmp_type() {
                    Icmpv6Type::NeighborAdvertisement(_) => Some(Self::Answer { about, mac }),
                    Icmpv6Type::NeighborSolicitation => Some(Self::Question { about, from, mac }),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

pub fn ether_type(family: Family) -> u16 {
    if family == Family::V4 { EtherType::ARP.0 } else { EtherType::IPV6.0 }
}

/// A classic BPF program that keeps forwarded traffic out of a socket, and lets answers in, and maybe questions.
pub fn filter(family: Family, with_questions: bool) -> Vec<SockFilter> {
    const LOAD_BYTE: u16 = 0x30;
    const JUMP_IF_EQUAL: u16 = 0x15;
    const KEEP_BYTES: u16 = 0x06;
    // The offset of a byte, and the two values that it may have.
    let require = |(at, one, other): (u8, u8, u8)| {
        [
            SockFilter::new(LOAD_BYTE, 0, 0, at.into()),
            SockFilter::new(JUMP_IF_EQUAL, 2, 0, one.into()),
            SockFilter::new(JUMP_IF_EQUAL, 1, 0, other.into()),
            SockFilter::new(KEEP_BYTES, 0, 0, 0),
        ]
    };
    let (protocol, kind_at, question, answer) = match family {
        Family::V4 => (0, 21, ARP_REQUEST, ARP_REPLY),
        Family::V6 => (IpNumber::IPV6_ICMP.0, 54, TYPE_NEIGHBOR_SOLICITATION, TYPE_NEIGHBOR_ADVERTISEMENT),
    };
    let bytes = [(20, protocol, protocol), (kind_at, answer, if with_questions { question } else { answer })];
    bytes.into_iter().flat_map(require).chain([SockFilter::new(KEEP_BYTES, 0, 0, 128)]).collect()
}

/// The multicast group to which questions for `address` go.
pub fn solicited_nodes(address: Ipv6Addr) -> Ipv6Addr {
    SOLICITED_NODES | (address & Ipv6Addr::from_bits(0xff_ffff))
}

fn arp(operation: ArpOperation, from: (Mac, Ipv4Addr), to: (Mac, Ipv4Addr)) -> Vec<u8> {
    let packet = ArpEthIpv4Packet {
        operation,
        sender_mac: from.0,
        sender_ipv4: from.1.octets(),
        target_mac: if operation == ArpOperation::REPLY { to.0 } else { [0; 6] },
        target_ipv4: to.1.octets(),
    };
    let mut frame = Vec::new();
    let written = PacketBuilder::ethernet2(from.0, to.0).arp(packet.into()).write_to_vec(&mut frame);
    written.map(|()| frame).unwrap_or_default()
}

/// For the host that `asked`, or else for all.
fn advertisement(from: (Mac, Ipv6Addr), asked: Option<(Mac, Ipv6Addr)>) -> Vec<u8> {
    let flags = NeighborAdvertisementHeader { router: true, solicited: asked.is_some(), r#override: true };
    let body = discovery_body(from.1, NdpOptionType::TARGET_LINK_LAYER_ADDRESS, from.0);
    icmpv6(from, asked.unwrap_or((multicast(ALL_NODES), ALL_NODES)), Icmpv6Type::NeighborAdvertisement(flags), &body)
}

fn multicast(group: Ipv6Addr) -> Mac {
    let [.., a, b, c, d] = group.octets();
    [0x33, 0x33, a, b, c, d]
}

/// A target address, and a link-layer option, whose length counts units of 8 bytes.
fn discovery_body(target: Ipv6Addr, option: NdpOptionType, mac: Mac) -> Vec<u8> {
    [&target.octets()[..], &[option.0, 1], &mac].concat()
}

fn icmpv6(from: (Mac, Ipv6Addr), to: (Mac, Ipv6Addr), message: Icmpv6Type, body: &[u8]) -> Vec<u8> {
    let headers = PacketBuilder::ethernet2(from.0, to.0).ipv6(from.1.octets(), to.1.octets(), u8::MAX).icmpv6(message);
    let mut frame = Vec::new();
    headers.write_to_vec(&mut frame, body).map(|()| frame).unwrap_or_default()
}
