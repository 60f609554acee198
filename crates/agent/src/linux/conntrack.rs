//! Lists, follows and deletes the entries of the pod's connection table.

use std::io;
use std::net::{IpAddr, SocketAddr};

use netlink_packet_core::{DefaultNla, NLA_TYPE_MASK, Nla};
use netlink_packet_netfilter::conntrack::{
    ConntrackAttribute as Attribute, ConntrackMessage, IPTuple, ProtoInfo, ProtoInfoTCP, ProtoTuple, Tuple,
};
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily};

use super::netfilter::{Netfilter, nested_number, number, raw};
use crate::dataplane::source_limits::{Connection, Destination};

// From linux/netfilter/nfnetlink_conntrack.h.
pub const ID: u16 = 12;
pub const TIMESTAMP: u16 = 20;
pub const TIMESTAMP_START: u16 = 1;
const ICMP_IDS: [u16; 2] = [4, 7];
// TIME_WAIT and CLOSE, from linux/netfilter/nf_conntrack_tcp.h.
pub const TCP_ENDED: [u8; 2] = [7, 8];
/// New, updated and destroyed connections, from `linux/netfilter/nfnetlink_compat.h`.
const EVENT_GROUPS: u32 = 0b111;
/// The kernel doubles it, and an event takes about 1 KiB.
const EVENT_BUFFER_BYTES: usize = 16 << 20;

pub fn events() -> io::Result<Netfilter> {
    Netfilter::subscribe(EVENT_GROUPS, EVENT_BUFFER_BYTES)
}

pub fn listing() -> io::Result<Netfilter> {
    let socket = Netfilter::connect()?;
    socket.begin_dump(ConntrackMessage::Get(Vec::new()))?;
    Ok(socket)
}

/// A request about a connection of this address's family.
pub fn message(address: IpAddr, request: ConntrackMessage) -> NetfilterMessage {
    let family = if address.is_ipv4() { NetfilterProtoFamily::IPv4 } else { NetfilterProtoFamily::IPv6 };
    NetfilterMessage::new(NetfilterHeader::new(family, 0, 0), request)
}

/// One direction of a connection with ports.
pub fn tuple(protocol: u8, from: SocketAddr, to: SocketAddr) -> Vec<Tuple> {
    let ports = [
        ProtoTuple::Protocol(protocol.into()),
        ProtoTuple::SourcePort(from.port()),
        ProtoTuple::DestinationPort(to.port()),
    ];
    let addresses = [IPTuple::SourceAddress(from.ip()), IPTuple::DestinationAddress(to.ip())];
    vec![Tuple::Ip(addresses.into()), Tuple::Proto(ports.into())]
}

pub fn list() -> io::Result<Vec<Connection>> {
    let mut connections = Vec::new();
    each_translated(|connection, _, _| {
        connections.push(connection);
        Ok(())
    })?;
    Ok(connections)
}

/// Returns how many it deleted.
pub fn delete(is_unwanted: impl Fn(&Connection) -> bool) -> io::Result<usize> {
    let (mut writer, mut deleted) = (Netfilter::connect()?, 0);
    each_translated(|connection, header, mut entry| {
        if is_unwanted(&connection) {
            // The id spares a newer connection that has taken the same addresses and ports.
            entry.retain(|it| matches!(it, Attribute::CtaTupleOrig(_)) || it.kind() & NLA_TYPE_MASK == ID);
            match writer.request(NetfilterMessage::new(header, ConntrackMessage::Delete(entry)), 0) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => deleted += 1,
            }
        }
        Ok(())
    })?;
    Ok(deleted)
}

fn each_translated(
    mut visit: impl FnMut(Connection, NetfilterHeader, Vec<Attribute>) -> io::Result<()>,
) -> io::Result<()> {
    Netfilter::connect()?.dump(ConntrackMessage::Get(Vec::new()), |NetfilterMessage { header, inner, .. }| {
        let NetfilterMessageInner::Conntrack(ConntrackMessage::New(entry)) = inner else { return Ok(()) };
        connection(&entry).map_or(Ok(()), |connection| visit(connection, header, entry))
    })
}

/// The number of entries in the pod's table.
pub fn count() -> Option<usize> {
    sysctl("nf_conntrack_count")
}

/// The size of the table, which the node sets.
pub fn capacity() -> Option<usize> {
    sysctl("nf_conntrack_max")
}

pub fn sysctl(name: &str) -> Option<usize> {
    std::fs::read_to_string(format!("/proc/sys/net/netfilter/{name}")).ok()?.trim().parse().ok()
}

fn connection(entry: &[Attribute]) -> Option<Connection> {
    let (mut original, mut reply, mut has_ended) = (Direction::default(), Direction::default(), false);
    let mut others: Vec<&DefaultNla> = Vec::new();
    for attribute in entry {
        match attribute {
            Attribute::CtaTupleOrig(tuple) => original = Direction::of(tuple),
            Attribute::CtaTupleReply(tuple) => reply = Direction::of(tuple),
            Attribute::CtaProtoInfo(protocols) => {
                has_ended = tcp_state(protocols).is_some_and(|it| TCP_ENDED.contains(&it));
            }
            Attribute::Other(other) => others.push(other),
            _ => {}
        }
    }
    let (address, protocol) = original.destination.zip(original.protocol)?;
    let egress = reply.destination?;
    Some(Connection {
        id: number(&raw(others.iter().copied(), ID)),
        source: original.source.filter(|source| egress != *source)?,
        egress,
        destination: original.destination_port.map(|port| Destination { address, protocol, port, egress }),
        began: nested_number(&raw(others, TIMESTAMP), TIMESTAMP_START),
        has_ended,
    })
}

pub fn tcp_state(protocols: &[ProtoInfo]) -> Option<u8> {
    let [ProtoInfo::TCP(fields), ..] = protocols else { return None };
    fields.iter().find_map(|field| if let ProtoInfoTCP::State(state) = field { Some(*state) } else { None })
}

/// The packets of one direction of a connection.
#[derive(Default)]
pub struct Direction {
    pub source: Option<IpAddr>,
    pub destination: Option<IpAddr>,
    pub protocol: Option<u8>,
    pub source_port: Option<u16>,
    pub destination_port: Option<u16>,
    pub icmp_id: Option<u16>,
}

impl Direction {
    pub fn of(tuple: &[Tuple]) -> Self {
        let mut this = Self::default();
        for part in tuple {
            match part {
                Tuple::Ip(fields) => fields.iter().for_each(|field| match field {
                    IPTuple::SourceAddress(address) => this.source = Some(*address),
                    IPTuple::DestinationAddress(address) => this.destination = Some(*address),
                    _ => {}
                }),
                Tuple::Proto(fields) => fields.iter().for_each(|field| match field {
                    ProtoTuple::Protocol(protocol) => this.protocol = Some((*protocol).into()),
                    ProtoTuple::SourcePort(port) => this.source_port = Some(*port),
                    ProtoTuple::DestinationPort(port) => this.destination_port = Some(*port),
                    ProtoTuple::Other(id) if ICMP_IDS.contains(&id.kind()) => {
                        this.icmp_id = number(&raw([id], id.kind())).try_into().ok();
                    }
                    _ => {}
                }),
                _ => {}
            }
        }
        this
    }
}
