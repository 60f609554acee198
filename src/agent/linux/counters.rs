//! Reads netfilter's counters over netlink, so that a scrape starts no process and needs no optional `/proc` file.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::time::Duration;

use nix::libc;
use socket2::{Domain, Socket, Type};

use super::firewall;
use super::wiring::Family;

// From linux/netfilter/nf_tables.h and nfnetlink_conntrack.h. A request's high byte is its subsystem.
const GET_OBJECTS: u16 = 0x0a13;
const OBJECT_TABLE: u16 = 1;
const OBJECT_NAME: u16 = 2;
const OBJECT_DATA: u16 = 4;
const COUNTER_BYTES: u16 = 1;
const COUNTER_PACKETS: u16 = 2;
const GET_STATISTICS: u16 = 0x0104;
const INSERT_FAILED: u16 = 9;
const DROPPED: u16 = 10;

// From linux/netlink.h.
const REQUEST_DUMP: u16 = 0x0301;
const ERROR: u16 = 2;
const DONE: u16 = 3;
const ATTRIBUTE_TYPE: u16 = 0x3fff;
/// A netlink header and a netfilter header, or the error number that takes the latter's place.
const HEADERS: usize = 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub packets: u64,
    pub bytes: u64,
}

/// The firewall's named counters.
pub struct Counters(BTreeMap<String, Count>);

impl Counters {
    pub fn read() -> io::Result<Self> {
        let counter = |object: &Vec<u8>| {
            text(object, OBJECT_TABLE).filter(|table| *table == firewall::TABLE)?;
            let data = attribute(object, OBJECT_DATA)?;
            let count = Count { packets: number(data, COUNTER_PACKETS), bytes: number(data, COUNTER_BYTES) };
            Some((text(object, OBJECT_NAME)?.to_owned(), count))
        };
        Ok(Self(dump(GET_OBJECTS)?.iter().filter_map(counter).collect()))
    }

    pub fn get(&self, name: &str) -> Count {
        self.0.get(name).copied().unwrap_or_default()
    }

    pub fn outbound_packets(&self) -> u64 {
        Family::ALL.into_iter().map(|family| self.get(&firewall::outbound(family)).packets).sum()
    }
}

/// Packets that connection tracking dropped, which no rule gets to see.
pub struct TrackingFailures {
    pub no_free_port: u64,
    pub table_full: u64,
}

impl TrackingFailures {
    pub fn read() -> io::Result<Self> {
        let processors = dump(GET_STATISTICS)?;
        let total = |kind| processors.iter().map(|statistics| number(statistics, kind)).sum::<u64>();
        // The kernel counts a clash of ports under both names.
        Ok(Self { no_free_port: total(INSERT_FAILED), table_full: total(DROPPED).saturating_sub(total(INSERT_FAILED)) })
    }
}

/// The attributes of each message that answers a request.
fn dump(request: u16) -> io::Result<Vec<Vec<u8>>> {
    let mut socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(libc::NETLINK_NETFILTER.into()))?;
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    socket.send(&[&20u32.to_ne_bytes()[..], &request.to_ne_bytes(), &REQUEST_DUMP.to_ne_bytes(), &[0; 12]].concat())?;

    let mut messages = Vec::new();
    let mut buffer = vec![0; 32 * 1024];
    loop {
        let received = socket.read(&mut buffer)?;
        let mut rest = &buffer[..received];
        while let Some(&[l0, l1, l2, l3, k0, k1, .., e0, e1, e2, e3]) = rest.first_chunk::<HEADERS>() {
            let length = u32::from_ne_bytes([l0, l1, l2, l3]) as usize;
            match u16::from_ne_bytes([k0, k1]) {
                DONE => return Ok(messages),
                ERROR => return Err(io::Error::from_raw_os_error(-i32::from_ne_bytes([e0, e1, e2, e3]))),
                _ => messages.push(rest.get(HEADERS..length).ok_or(io::ErrorKind::InvalidData)?.to_vec()),
            }
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn attribute(mut attributes: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let &[l0, l1, k0, k1] = attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([l0, l1]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([k0, k1]) & ATTRIBUTE_TYPE == kind {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn text(attributes: &[u8], kind: u16) -> Option<&str> {
    std::ffi::CStr::from_bytes_until_nul(attribute(attributes, kind)?).ok()?.to_str().ok()
}

/// A big-endian number of any width, or 0.
fn number(attributes: &[u8], kind: u16) -> u64 {
    attribute(attributes, kind).unwrap_or_default().iter().fold(0, |number, byte| (number << 8) | u64::from(*byte))
}
