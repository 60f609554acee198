//! Reads the counters of the firewall and of connection tracking.

use std::collections::BTreeMap;
use std::io;

use super::firewall;
use super::netfilter::Netfilter;
use super::wiring::Family;

// From linux/netfilter/nf_tables.h and nfnetlink_conntrack.h.
const GET_OBJECTS: u16 = 0x0a13;
const OBJECT_TABLE: u16 = 1;
const OBJECT_NAME: u16 = 2;
const OBJECT_DATA: u16 = 4;
const COUNTER_BYTES: u16 = 1;
const COUNTER_PACKETS: u16 = 2;
const GET_STATISTICS: u16 = 0x0104;
const INSERT_FAILED: u16 = 9;
const DROPPED: u16 = 10;

#[derive(Clone, Copy, Debug, Default)]
pub struct Count {
    pub packets: u64,
    pub bytes: u64,
}

/// The firewall's named counters.
pub struct Counters(BTreeMap<String, Count>);

impl Counters {
    pub fn read() -> io::Result<Self> {
        let mut counters = BTreeMap::new();
        Netfilter::connect()?.dump(GET_OBJECTS, |_, object| {
            if let (Some(firewall::TABLE), Some(name)) = (object.text(OBJECT_TABLE), object.text(OBJECT_NAME)) {
                let data = object.nested(OBJECT_DATA);
                let count = Count { packets: data.number(COUNTER_PACKETS), bytes: data.number(COUNTER_BYTES) };
                counters.insert(name.to_owned(), count);
            }
            Ok(())
        })?;
        Ok(Self(counters))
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
        let (mut no_free_port, mut dropped) = (0, 0);
        Netfilter::connect()?.dump(GET_STATISTICS, |_, processor| {
            no_free_port += processor.number(INSERT_FAILED);
            dropped += processor.number(DROPPED);
            Ok(())
        })?;
        // The kernel counts a clash of ports under both names.
        Ok(Self { no_free_port, table_full: dropped.saturating_sub(no_free_port) })
    }
}
