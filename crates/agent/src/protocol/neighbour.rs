//! The Ethernet frames of ARP (RFC 826, RFC 5227) and neighbour discovery (RFC 4861) that the probe uses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::icmpv6::{NdpOptionType, NeighborAdvertisementHeader};
use etherparse::{
    ArpEthIpv4Packet, ArpOperation, EtherType, Icmpv6Type, IpNumber, LinkSlice, NetSlice, PacketBuilder, SlicedPacket,
    TransportSlice,
};
use socket2::SockFilter;

pub type Mac = [u8; 6];

const BROADCAST: Mac = [0xff; 6];
const ARP_REPLY: u8 = 2;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const SOLICITED_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);

/// The pod's external address and its gateway.
#[derive(Clone, Copy, Debug)]
pub enum Neighbours {
    V4 { own: Ipv4Addr, gateway: Ipv4Addr },
    V6 { own: Ipv6Addr, gateway: Ipv6Addr },
}

impl Neighbours {
    pub fn new(own: IpAddr, gateway: IpAddr) -> Option<Self> {
        match (own, gateway) {
            (IpAddr::V4(own), IpAddr::V4(gateway)) => Some(Self::V4 { own, gateway }),
            (IpAddr::V6(own), IpAddr::V6(gateway)) => Some(Self::V6 { own, gateway }),
            _ => None,
        }
    }

    pub fn ether_type(self) -> u16 {
        match self {
            Self::V4 { .. } => EtherType::ARP.0,
            Self::V6 { .. } => EtherType::IPV6.0,
        }
    }

    /// Tells the network that the address is now at `mac`.
    pub fn announcement(self, mac: Mac) -> Vec<u8> {
        match self {
            Self::V4 { own, .. } => arp_request(mac, BROADCAST, own, own),
            Self::V6 { own, .. } => {
                let flags = NeighborAdvertisementHeader { router: true, solicited: false, r#override: true };
                let body = discovery_body(own, NdpOptionType::TARGET_LINK_LAYER_ADDRESS, mac);
                icmpv6((mac, own), (multicast(ALL_NODES), ALL_NODES), Icmpv6Type::NeighborAdvertisement(flags), &body)
            }
        }
    }

    /// Asks for the gateway: at `known`, or else everywhere.
    pub fn question(self, mac: Mac, known: Option<Mac>) -> Vec<u8> {
        match self {
            Self::V4 { own, gateway } => arp_request(mac, known.unwrap_or(BROADCAST), own, gateway),
            Self::V6 { own, gateway } => {
                let group = SOLICITED_NODES | (gateway & Ipv6Addr::from_bits(0xff_ffff));
                let to = known.map_or((multicast(group), group), |known| (known, gateway));
                let body = discovery_body(gateway, NdpOptionType::SOURCE_LINK_LAYER_ADDRESS, mac);
                icmpv6((mac, own), to, Icmpv6Type::NeighborSolicitation, &body)
            }
        }
    }

    /// The sender, if the frame is the gateway's answer.
    pub fn answer(self, frame: &[u8]) -> Option<Mac> {
        let SlicedPacket { link: Some(LinkSlice::Ethernet2(ethernet)), net, transport, .. } =
            SlicedPacket::from_ethernet(frame).ok()?
        else {
            return None;
        };
        let is_answer = match (self, net, transport) {
            (Self::V4 { gateway, .. }, Some(NetSlice::Arp(arp)), _) => {
                arp.operation() == ArpOperation::REPLY && arp.sender_protocol_addr() == gateway.octets()
            }
            (Self::V6 { gateway, .. }, _, Some(TransportSlice::Icmpv6(icmp))) => {
                matches!(icmp.icmp_type(), Icmpv6Type::NeighborAdvertisement(_))
                    && icmp.payload().starts_with(&gateway.octets())
            }
            _ => false,
        };
        is_answer.then(|| ethernet.source())
    }

    /// A classic BPF program that keeps forwarded traffic out of the probe's socket.
    pub fn filter(self) -> Vec<SockFilter> {
        const LOAD_BYTE: u16 = 0x30;
        const JUMP_IF_EQUAL: u16 = 0x15;
        const KEEP_BYTES: u16 = 0x06;
        let require = |(at, byte): (u8, u8)| {
            [
                SockFilter::new(LOAD_BYTE, 0, 0, at.into()),
                SockFilter::new(JUMP_IF_EQUAL, 1, 0, byte.into()),
                SockFilter::new(KEEP_BYTES, 0, 0, 0),
            ]
        };
        self.signature().into_iter().flat_map(require).chain([SockFilter::new(KEEP_BYTES, 0, 0, 128)]).collect()
    }

    /// The offsets and values of the bytes that make a frame an answer.
    fn signature(self) -> [(u8, u8); 2] {
        match self {
            Self::V4 { .. } => [(20, 0), (21, ARP_REPLY)],
            Self::V6 { .. } => [(20, IpNumber::IPV6_ICMP.0), (54, etherparse::icmpv6::TYPE_NEIGHBOR_ADVERTISEMENT)],
        }
    }
}

fn arp_request(from_mac: Mac, to_mac: Mac, from: Ipv4Addr, about: Ipv4Addr) -> Vec<u8> {
    let request = ArpEthIpv4Packet {
        operation: ArpOperation::REQUEST,
        sender_mac: from_mac,
        sender_ipv4: from.octets(),
        target_mac: [0; 6],
        target_ipv4: about.octets(),
    };
    let mut frame = Vec::new();
    let written = PacketBuilder::ethernet2(from_mac, to_mac).arp(request.into()).write_to_vec(&mut frame);
    written.map(|()| frame).unwrap_or_default()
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
