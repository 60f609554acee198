//! Reads the counters of the firewall and of connection tracking.

use std::collections::BTreeMap;
use std::io;

use netlink_packet_netfilter::NetfilterMessageInner::{Conntrack, NfTables};
use netlink_packet_netfilter::conntrack::ConntrackMessage;
use netlink_packet_netfilter::nftables::NfTablesMessage;

use super::netfilter::{Netfilter, nested_number, number, raw};
use crate::Family;
use crate::dataplane::firewall;

// From linux/netfilter/nf_tables.h and nfnetlink_conntrack.h.
const OBJECT_TABLE: u16 = 1;
const OBJECT_NAME: u16 = 2;
const OBJECT_DATA: u16 = 4;
const COUNTER_BYTES: u16 = 1;
const COUNTER_PACKETS: u16 = 2;
const GET_STATISTICS: u8 = 4;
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
        Netfilter::connect()?.dump(NfTablesMessage::GetObject(Vec::new()), |message| {
            let NfTables(NfTablesMessage::NewObject(object)) = message.inner else { return Ok(()) };
            let text = |kind| String::from_utf8_lossy(&raw(&object, kind)).trim_end_matches('\0').to_owned();
            if text(OBJECT_TABLE) == firewall::TABLE {
                let data = raw(&object, OBJECT_DATA);
                let [packets, bytes] = [COUNTER_PACKETS, COUNTER_BYTES].map(|kind| nested_number(&data, kind));
                counters.insert(text(OBJECT_NAME), Count { packets, bytes });
            }
            Ok(())
        })?;
        Ok(Self(counters))
    }

    pub fn get(&self, name: &str) -> Count {
        self.0.get(name).copied().unwrap_or_default()
    }

    /// Those of sources, whether they went to the outside or to the holder.
    pub fn outbound_packets(&self) -> u64 {
        let names = Family::ALL.into_iter().map(firewall::outbound).chain([firewall::RELAYED.into()]);
        names.map(|name| self.get(&name).packets).sum()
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
        let request = ConntrackMessage::Other { message_type: GET_STATISTICS, attributes: Vec::new() };
        Netfilter::connect()?.dump(request, |processor| {
            if let Conntrack(ConntrackMessage::Other { attributes, .. }) = processor.inner {
                no_free_port += number(&raw(&attributes, INSERT_FAILED));
                dropped += number(&raw(&attributes, DROPPED));
            }
            Ok(())
        })?;
        // The kernel counts a clash of ports under both names.
        Ok(Self { no_free_port, table_full: dropped.saturating_sub(no_free_port) })
    }
}
