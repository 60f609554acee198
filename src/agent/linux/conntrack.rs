//! Lists and deletes the entries of the pod's connection table.

use std::io;
use std::net::IpAddr;

use super::netfilter::{Attributes, Netfilter};

// From linux/netfilter/nfnetlink_conntrack.h.
const GET: u16 = 0x0101;
const DELETE: u16 = 0x0102;
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const PROTOCOL_INFO: u16 = 4;
const ID: u16 = 12;
const TIMESTAMP: u16 = 20;
const TIMESTAMP_START: u16 = 1;
const TUPLE_ADDRESSES: u16 = 1;
const TUPLE_PROTOCOL: u16 = 2;
/// For IPv4, and for IPv6.
const SOURCE: [u16; 2] = [1, 3];
const DESTINATION: [u16; 2] = [2, 4];
const PROTOCOL_NUMBER: u16 = 1;
const DESTINATION_PORT: u16 = 3;
const INFO_TCP: u16 = 1;
const TCP_STATE: u16 = 1;
// TIME_WAIT and CLOSE, from linux/netfilter/nf_conntrack_tcp.h.
const TCP_ENDED: [u64; 2] = [7, 8];

/// A connection whose source the pod translates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Connection {
    pub id: u64,
    pub source: IpAddr,
    /// Absent if the protocol has no ports.
    pub destination: Option<Destination>,
    /// Nanoseconds since the Unix epoch, or 0 on a kernel that keeps no timestamps.
    pub began: u64,
    pub has_ended: bool,
}

/// The connections to one of these need a port of the external address each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Destination {
    pub address: IpAddr,
    pub protocol: u8,
    pub port: u16,
}

pub fn list() -> io::Result<Vec<Connection>> {
    let mut connections = Vec::new();
    Netfilter::connect()?.dump(GET, |_, entry| {
        connections.extend(connection(entry));
        Ok(())
    })?;
    Ok(connections)
}

/// Returns how many it deleted.
pub fn delete(is_unwanted: impl Fn(&Connection) -> bool) -> io::Result<usize> {
    let (mut writer, mut deleted) = (Netfilter::connect()?, 0);
    Netfilter::connect()?.dump(GET, |family, entry| {
        if connection(entry).is_some_and(|connection| is_unwanted(&connection)) {
            // The id spares a newer connection that has taken the same addresses and ports.
            match writer.change(DELETE, family, &[entry.whole(ORIGINAL), entry.whole(ID)].concat()) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => deleted += 1,
            }
        }
        Ok(())
    })?;
    Ok(deleted)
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

fn connection(entry: Attributes) -> Option<Connection> {
    let original = entry.nested(ORIGINAL);
    let source = address(original, SOURCE)?;
    if address(entry.nested(REPLY), DESTINATION)? == source {
        return None;
    }
    let transport = original.nested(TUPLE_PROTOCOL);
    let (address, protocol) = (address(original, DESTINATION)?, *transport.bytes(PROTOCOL_NUMBER).first()?);
    let port = transport.bytes(DESTINATION_PORT).try_into().ok().map(u16::from_be_bytes);
    Some(Connection {
        id: entry.number(ID),
        source,
        destination: port.map(|port| Destination { address, protocol, port }),
        began: entry.nested(TIMESTAMP).number(TIMESTAMP_START),
        has_ended: TCP_ENDED.contains(&entry.nested(PROTOCOL_INFO).nested(INFO_TCP).number(TCP_STATE)),
    })
}

fn address(tuple: Attributes, [v4, v6]: [u16; 2]) -> Option<IpAddr> {
    let addresses = tuple.nested(TUPLE_ADDRESSES);
    let v4 = <[u8; 4]>::try_from(addresses.bytes(v4)).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(addresses.bytes(v6)).map(IpAddr::from)).ok()
}
