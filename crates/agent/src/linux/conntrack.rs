//! Lists, follows and deletes the entries of the pod's connection table.

use std::io;
use std::net::{IpAddr, SocketAddr};

use netlink_packet_core::{DefaultNla, NLA_TYPE_MASK, Nla};
use netlink_packet_netfilter::conntrack::{
    ConntrackAttribute as Attribute, ConntrackMessage, IPTuple, ProtoInfo, ProtoInfoTCP, ProtoTuple, Status, Tuple,
};
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily};

use super::netfilter::{Netfilter, nested_number, number, raw};
use crate::dataplane::source_limits::{Connection, Destination};
use crate::protocol::replication::{BOTH_FINS, DESTINATION_FIN, SOURCE_FIN};

// From linux/netfilter/nfnetlink_conntrack.h.
pub const ID: u16 = 12;
const TIMESTAMP: u16 = 20;
const TIMESTAMP_START: u16 = 1;
const ICMP_IDS: [u16; 2] = [4, 7];
// From linux/netfilter/nf_conntrack_tcp.h.
pub const TCP_TIME_WAIT: u8 = 7;
pub const TCP_CLOSE: u8 = 8;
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
    let fields = Fields::of(entry);
    let Fields { original, reply, .. } = &fields;
    let (address, protocol) = original.destination.zip(original.protocol)?;
    let egress = reply.destination?;
    Some(Connection {
        id: number(&fields.raw(ID)),
        source: original.source.filter(|source| egress != *source)?,
        egress,
        destination: original.destination_port.map(|port| Destination { address, protocol, port, egress }),
        began: fields.began(),
        has_ended: fields.has_ended(),
    })
}

/// An entry of the table, or an event about one.
pub struct Fields<'a> {
    pub original: Direction,
    pub reply: Direction,
    pub status: Status,
    /// An update has it only if it has changed.
    pub tcp_state: Option<u8>,
    pub timeout: u32,
    mark: u32,
    others: Vec<&'a DefaultNla>,
}

impl<'a> Fields<'a> {
    /// With whether the message tells of its destruction.
    pub fn of_message(message: &'a NetfilterMessage) -> Option<(Self, bool)> {
        match &message.inner {
            NetfilterMessageInner::Conntrack(ConntrackMessage::New(entry)) => Some((Self::of(entry), false)),
            NetfilterMessageInner::Conntrack(ConntrackMessage::Delete(entry)) => Some((Self::of(entry), true)),
            _ => None,
        }
    }

    fn of(entry: &'a [Attribute]) -> Self {
        let (original, reply, status) = (Direction::default(), Direction::default(), Status::empty());
        let mut this = Self { original, reply, status, tcp_state: None, timeout: 0, mark: 0, others: Vec::new() };
        for attribute in entry {
            match attribute {
                Attribute::CtaTupleOrig(tuple) => this.original = Direction::of(tuple),
                Attribute::CtaTupleReply(tuple) => this.reply = Direction::of(tuple),
                Attribute::CtaProtoInfo(protocols) => this.tcp_state = tcp_state(protocols),
                Attribute::CtaStatus(status) => this.status = *status,
                Attribute::CtaTimeout(timeout) => this.timeout = *timeout,
                Attribute::CtaMark(mark) => this.mark = *mark,
                Attribute::Other(other) => this.others.push(other),
                _ => {}
            }
        }
        this
    }

    /// An attribute that the netlink crate does not parse.
    pub fn raw(&self, kind: u16) -> Vec<u8> {
        raw(self.others.iter().copied(), kind)
    }

    pub fn began(&self) -> u64 {
        nested_number(&self.raw(TIMESTAMP), TIMESTAMP_START)
    }

    /// 0 unless the replication wrote it.
    pub fn copy_mark(&self) -> u32 {
        self.mark & !BOTH_FINS
    }

    /// A repeated FIN leads to `TIME_WAIT` while the other end may still send. Its own FIN then changes only the mark.
    pub fn has_ended(&self) -> bool {
        match (self.tcp_state, self.mark & BOTH_FINS) {
            (Some(TCP_TIME_WAIT), SOURCE_FIN | DESTINATION_FIN) => false,
            (Some(TCP_TIME_WAIT | TCP_CLOSE), _) | (None, BOTH_FINS) => true,
            _ => false,
        }
    }
}

fn tcp_state(protocols: &[ProtoInfo]) -> Option<u8> {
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
    fn of(tuple: &[Tuple]) -> Self {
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
