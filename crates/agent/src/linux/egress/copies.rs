//! Writes the holder's connections into a standby's table.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use netlink_packet_core::{DefaultNla, NLM_F_CREATE, NLM_F_EXCL};
use netlink_packet_netfilter::NetfilterMessage;
use netlink_packet_netfilter::conntrack::{
    self as netlink, ConntrackAttribute as Attribute, ConntrackMessage, ProtoInfo, ProtoInfoTCP, Status,
};

use super::entries::{self, TCP_ESTABLISHED};
use crate::linux::conntrack;
use crate::linux::netfilter::{Netfilter, nested};
use crate::protocol::replication::{Change, Entry, Operation, Protocol, Tuple};

// From linux/netfilter/nfnetlink_conntrack.h.
const NAT_SOURCE: u16 = 6;
const NAT_V4_ADDRESS: u16 = 1;
const NAT_PORTS: u16 = 3;
const NAT_V6_ADDRESS: u16 = 4;
const NAT_PORT: u16 = 1;

pub struct Copies(Netfilter);

fn is_missing<T>(result: &io::Result<T>) -> bool {
    result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

impl Copies {
    pub fn connect() -> io::Result<Self> {
        Netfilter::connect().map(Self)
    }

    /// `is_standby` is asked during a sweep, which must not reach the connections that this replica opens as the holder.
    pub fn apply(&mut self, operation: Operation, is_standby: &dyn Fn() -> bool) -> io::Result<()> {
        match operation {
            Operation::Put(entry, mark) => match self.put(entry, mark) {
                // Stale copies may fill the table, and the snapshot would never reach its own sweep.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    self.apply(Operation::Sweep(mark), is_standby).and_then(|()| self.put(entry, mark))
                }
                put => put,
            },
            Operation::Remove(tuple) => self.remove(tuple),
            Operation::Sweep(kept) => conntrack::listing().and_then(|mut listing| {
                let mut visit = |message| match entries::change(&message) {
                    Some((change, mark)) if mark != kept && is_standby() => self.remove(change.tuple()),
                    _ => Ok(()),
                };
                while listing.read(&mut visit)? {}
                Ok(())
            }),
        }
    }

    fn put(&mut self, entry @ Entry { tuple, .. }: Entry, mark: u32) -> io::Result<()> {
        match self.create(entry, mark) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => return created,
        }
        // An entry that is right is never taken away, even briefly: this replica may be about to use it.
        let found = self.request(tuple, ConntrackMessage::Get(vec![original(tuple)]), 0);
        if !is_missing(&found)
            && let Some((Change::Put(present), _)) = found?.as_ref().and_then(entries::change)
            && present.egress == entry.egress
        {
            // The kernel refuses to clear these.
            let (is_answered, is_assured) =
                (entry.is_answered || present.is_answered, entry.is_assured || present.is_assured);
            let update = ConntrackMessage::New(state(Entry { is_answered, is_assured, ..entry }, mark));
            let updated = self.request(tuple, update, 0);
            if !is_missing(&updated) {
                return updated.map(drop);
            }
        }
        // The kernel finds an entry by the tuple of either direction.
        self.remove(tuple)?;
        self.remove(Tuple { source: tuple.destination, destination: entry.egress, ..tuple })?;
        self.create(entry, mark)
    }

    fn create(&mut self, entry @ Entry { tuple, egress, .. }: Entry, mark: u32) -> io::Result<()> {
        let address = match egress.ip() {
            IpAddr::V4(address) => DefaultNla::new(NAT_V4_ADDRESS, address.octets().into()),
            IpAddr::V6(address) => DefaultNla::new(NAT_V6_ADDRESS, address.octets().into()),
        };
        let port = nested(NAT_PORTS, &[DefaultNla::new(NAT_PORT, egress.port().to_be_bytes().into())]);
        let mut attributes = state(entry, mark);
        // The kernel would take a translated reply tuple, and then translate nothing.
        attributes.push(Attribute::CtaTupleReply(direction(tuple.protocol, tuple.destination, tuple.source)));
        attributes.push(Attribute::Other(nested(NAT_SOURCE, &[address, port])));
        self.request(tuple, ConntrackMessage::New(attributes), NLM_F_CREATE | NLM_F_EXCL).map(drop)
    }

    fn remove(&mut self, tuple: Tuple) -> io::Result<()> {
        let removed = self.request(tuple, ConntrackMessage::Delete(vec![original(tuple)]), 0);
        if is_missing(&removed) { Ok(()) } else { removed.map(drop) }
    }

    fn request(&mut self, about: Tuple, request: ConntrackMessage, flags: u16) -> io::Result<Option<NetfilterMessage>> {
        self.0.request(conntrack::message(about.source.ip(), request), flags)
    }
}

/// The tuple, and all that may change.
fn state(entry: Entry, mark: u32) -> Vec<Attribute> {
    let mut status = Status::Confirmed;
    status.set(Status::SeenReply, entry.is_answered);
    status.set(Status::Assured, entry.is_assured);
    let mut attributes = vec![
        original(entry.tuple),
        Attribute::CtaStatus(status),
        Attribute::CtaTimeout(entry.timeout),
        Attribute::CtaMark(mark),
    ];
    if entry.tuple.protocol == Protocol::Tcp {
        // This state lets any segment pass. A copy of a handshake's would drop the connection's later packets.
        attributes.push(Attribute::CtaProtoInfo(vec![ProtoInfo::TCP(vec![ProtoInfoTCP::State(TCP_ESTABLISHED)])]));
    }
    attributes
}

fn original(tuple: Tuple) -> Attribute {
    Attribute::CtaTupleOrig(direction(tuple.protocol, tuple.source, tuple.destination))
}

fn direction(protocol: Protocol, from: SocketAddr, to: SocketAddr) -> Vec<netlink::Tuple> {
    let protocol = if protocol == Protocol::Tcp { netlink::Protocol::Tcp } else { netlink::Protocol::Udp };
    conntrack::tuple(protocol.into(), from, to)
}
