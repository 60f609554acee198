//! Lists and deletes the entries of the pod's connection table.

use std::io;
use std::net::IpAddr;

use netlink_packet_core::{DefaultNla, NLA_TYPE_MASK, Nla};
use netlink_packet_netfilter::conntrack::{
    ConntrackAttribute as Attribute, ConntrackMessage, IPTuple, ProtoInfo, ProtoInfoTCP, ProtoTuple, Tuple,
};
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterMessageInner};

use super::netfilter::{Netfilter, nested_number, number, raw};
use crate::dataplane::source_limits::{Connection, Destination};

// From linux/netfilter/nfnetlink_conntrack.h.
const ID: u16 = 12;
const TIMESTAMP: u16 = 20;
const TIMESTAMP_START: u16 = 1;
// TIME_WAIT and CLOSE, from linux/netfilter/nf_conntrack_tcp.h.
const TCP_ENDED: [u8; 2] = [7, 8];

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
            match writer.change(NetfilterMessage::new(header, ConntrackMessage::Delete(entry))) {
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

fn sysctl(name: &str) -> Option<usize> {
    std::fs::read_to_string(format!("/proc/sys/net/netfilter/{name}")).ok()?.trim().parse().ok()
}

fn connection(entry: &[Attribute]) -> Option<Connection> {
    let (mut original, mut reply, mut has_ended) = (Direction::default(), Direction::default(), false);
    let mut others: Vec<&DefaultNla> = Vec::new();
    for attribute in entry {
        match attribute {
            Attribute::CtaTupleOrig(tuple) => original = Direction::of(tuple),
            Attribute::CtaTupleReply(tuple) => reply = Direction::of(tuple),
            Attribute::CtaProtoInfo(protocols) => has_ended = protocols.iter().any(is_ended_tcp),
            Attribute::Other(other) => others.push(other),
            _ => {}
        }
    }
    let (address, protocol) = original.destination.zip(original.protocol)?;
    Some(Connection {
        id: number(&raw(others.iter().copied(), ID)),
        source: original.source.filter(|source| reply.destination != Some(*source))?,
        destination: original.port.map(|port| Destination { address, protocol, port }),
        began: nested_number(&raw(others, TIMESTAMP), TIMESTAMP_START),
        has_ended,
    })
}

fn is_ended_tcp(protocol: &ProtoInfo) -> bool {
    let is_ended = |field: &ProtoInfoTCP| matches!(field, ProtoInfoTCP::State(state) if TCP_ENDED.contains(state));
    matches!(protocol, ProtoInfo::TCP(fields) if fields.iter().any(is_ended))
}

/// The packets of one direction of a connection.
#[derive(Default)]
struct Direction {
    source: Option<IpAddr>,
    destination: Option<IpAddr>,
    protocol: Option<u8>,
    /// The destination's.
    port: Option<u16>,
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
                    ProtoTuple::DestinationPort(port) => this.port = Some(*port),
                    _ => {}
                }),
                _ => {}
            }
        }
        this
    }
}
