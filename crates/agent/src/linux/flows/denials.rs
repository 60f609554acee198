//! Reads the first packets of denied connections, which the firewall logs.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use etherparse::{LaxNetSlice, LaxSlicedPacket};
use netlink_packet_netfilter::nflog::{ConfigCmd, ConfigMode, ConfigNla, CopyMode, PacketNla, ULogMessage};
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily};
use nix::libc::{ENOBUFS, IPPROTO_SCTP, IPPROTO_TCP, IPPROTO_UDP};

use crate::dataplane::filter::LOG_GROUP;
use crate::flows::{Counts, Flow, Observation, State, now};
use crate::linux::netfilter::Netfilter;

/// Enough for the headers.
const COPIED_BYTES: u32 = 256;
/// Room for all that the firewall's limit lets through at once.
const BUFFER_BYTES: usize = 4 << 20;

pub struct Denials(Netfilter);

impl Denials {
    pub fn subscribe() -> io::Result<Self> {
        let mut socket = Netfilter::subscribe(0, BUFFER_BYTES)?;
        let mode = ConfigMode::new(COPIED_BYTES, CopyMode::Packet);
        let config = ULogMessage::Config(vec![ConfigCmd::Bind.into(), mode.into(), ConfigNla::QThresh(1)]);
        socket.request(
            NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, LOG_GROUP), config),
            0,
        )?;
        Ok(Self(socket))
    }

    pub fn take(&mut self) -> io::Result<Vec<Observation>> {
        let mut observations = Vec::new();
        loop {
            let read = self.0.read(|message| {
                if let NetfilterMessageInner::ULog(ULogMessage::Packet(attributes)) = message.inner {
                    let packet =
                        attributes.iter().find_map(|it| if let PacketNla::Payload(it) = it { Some(it) } else { None });
                    observations.extend(packet.and_then(|packet| observation(packet)));
                }
                Ok(())
            });
            match read {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(observations),
                Err(error) if error.raw_os_error() == Some(ENOBUFS) => tracing::warn!("missed some denied connections"),
                read => drop(read?),
            }
        }
    }
}

fn observation(packet: &[u8]) -> Option<Observation> {
    let net = LaxSlicedPacket::from_ip(packet).ok()?.net?;
    let (source, destination, bytes) = match &net {
        LaxNetSlice::Ipv4(it) => {
            (it.header().source_addr().into(), it.header().destination_addr().into(), it.header().total_len().into())
        }
        LaxNetSlice::Ipv6(it) => (
            it.header().source_addr().into(),
            it.header().destination_addr().into(),
            u64::from(it.header().payload_length()) + 40,
        ),
        LaxNetSlice::Arp(_) => return None,
    };
    let payload = net.ip_payload_ref()?;
    let protocol = payload.ip_number.0;
    let has_ports = [IPPROTO_TCP, IPPROTO_UDP, IPPROTO_SCTP].contains(&protocol.into());
    let port =
        |at: usize| payload.payload.get(at..)?.first_chunk().copied().map(u16::from_be_bytes).filter(|_| has_ports);
    let [source, destination] =
        [(source, 0), (destination, 2)].map(|(ip, at)| SocketAddr::new(ip, port(at).unwrap_or(0)));
    Some(Observation {
        flow: Flow { protocol, source, egress: source, destination },
        began: now(),
        is_copy: false,
        state: State::Denied,
        outbound: Counts { packets: 1, bytes },
        inbound: Counts::default(),
    })
}
