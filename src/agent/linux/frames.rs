//! The Ethernet frames of ARP (RFC 826, RFC 5227) and neighbour discovery (RFC 4861) that the probe uses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use socket2::SockFilter;

pub type Mac = [u8; 6];

const BROADCAST: Mac = [0xff; 6];
const ARP: u16 = 0x0806;
const IPV6: u16 = 0x86dd;
const ICMPV6: u8 = 58;
const ARP_REPLY: u8 = 2;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
const ROUTER_AND_OVERRIDE: u8 = 0xa0;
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
            Self::V4 { .. } => ARP,
            Self::V6 { .. } => IPV6,
        }
    }

    /// Tells the network that the address is now at `mac`.
    pub fn announcement(self, mac: Mac) -> Vec<u8> {
        match self {
            Self::V4 { own, .. } => arp_request(mac, BROADCAST, own, own),
            Self::V6 { own, .. } => {
                let head = [ADVERTISEMENT, 0, 0, 0, ROUTER_AND_OVERRIDE, 0, 0, 0];
                icmpv6(mac, multicast(ALL_NODES), own, ALL_NODES, [&head[..], &own.octets(), &[2, 1], &mac].concat())
            }
        }
    }

    /// Asks for the gateway: at `known`, or else everywhere.
    pub fn question(self, mac: Mac, known: Option<Mac>) -> Vec<u8> {
        match self {
            Self::V4 { own, gateway } => arp_request(mac, known.unwrap_or(BROADCAST), own, gateway),
            Self::V6 { own, gateway } => {
                let group = SOLICITED_NODES | (gateway & Ipv6Addr::from_bits(0xff_ffff));
                let (to_mac, to) = known.map_or((multicast(group), group), |known| (known, gateway));
                let head = [SOLICITATION, 0, 0, 0, 0, 0, 0, 0];
                icmpv6(mac, to_mac, own, to, [&head[..], &gateway.octets(), &[1, 1], &mac].concat())
            }
        }
    }

    /// The sender, if the frame is the gateway's answer.
    pub fn answer(self, frame: &[u8]) -> Option<Mac> {
        let about_gateway = match self {
            Self::V4 { gateway, .. } => frame.get(28..32)? == gateway.octets(),
            Self::V6 { gateway, .. } => frame.get(62..78)? == gateway.octets(),
        };
        let is_answer = self.signature().iter().all(|(at, byte)| frame.get(usize::from(*at)) == Some(byte));
        frame.get(6..12).filter(|_| about_gateway && is_answer)?.try_into().ok()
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
            Self::V6 { .. } => [(20, ICMPV6), (54, ADVERTISEMENT)],
        }
    }
}

fn arp_request(from_mac: Mac, to_mac: Mac, from: Ipv4Addr, about: Ipv4Addr) -> Vec<u8> {
    let head = [0, 1, 8, 0, 6, 4, 0, 1];
    [&to_mac[..], &from_mac, &ARP.to_be_bytes(), &head, &from_mac, &from.octets(), &[0; 6], &about.octets()].concat()
}

fn multicast(group: Ipv6Addr) -> Mac {
    let [.., a, b, c, d] = group.octets();
    [0x33, 0x33, a, b, c, d]
}

fn icmpv6(from_mac: Mac, to_mac: Mac, from: Ipv6Addr, to: Ipv6Addr, mut message: Vec<u8>) -> Vec<u8> {
    // Both messages are a header, an address and one link-layer option.
    const LENGTH: u8 = 32;
    let addresses = [from.octets(), to.octets()].concat();
    let covered = [&addresses[..], &[0, LENGTH, 0, ICMPV6], &message].concat();
    let sum = covered.as_chunks().0.iter().fold(0u16, |sum, word| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(*word));
        sum + u16::from(carry)
    });
    message[2..4].copy_from_slice(&(!sum).to_be_bytes());
    let head = [0x60, 0, 0, 0, 0, LENGTH, ICMPV6, 255];
    [&to_mac[..], &from_mac, &IPV6.to_be_bytes(), &head, &addresses, &message].concat()
}
