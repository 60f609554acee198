//! Reads the kernel's connection table as flow logs need it.

use std::io;
use std::net::SocketAddr;

use netlink_packet_core::NLM_F_CREATE;
use netlink_packet_netfilter::NetfilterMessage;
use netlink_packet_netfilter::conntrack::{ConntrackAttribute as Attribute, ConntrackMessage};
use nix::libc::{self, BPF_ABS, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_LDX, BPF_RET};
use socket2::SockFilter;

use crate::flows::{Counts, Entry, Event, Flow};
use crate::linux::conntrack::{self, Fields, ID, TCP_CLOSE, TCP_TIME_WAIT};
use crate::linux::netfilter::{Netfilter, nested_number, number};
use crate::protocol::replication::BOTH_FINS;

// From linux/netfilter/nfnetlink_conntrack.h.
const PROTOCOL_INFO: u32 = 4;
const PROTOCOL_INFO_TCP: u32 = 1;
const TCP_STATE: u32 = 1;
const MARK: u32 = 8;
const COUNTERS: [u16; 2] = [9, 10];
const PACKETS: u16 = 1;
const BYTES: u16 = 2;
/// From `linux/netfilter/nf_conntrack_tcp.h`.
const TCP_LAST_ACK: u8 = 6;
/// The type of a message about a new or changed connection.
const NEW: u16 = 0x100;

/// Only new, closed and destroyed connections. The other updates are most of the events, and would only cost time.
pub fn events() -> io::Result<Netfilter> {
    let socket = conntrack::events()?;
    socket.attach_filter(&filter())?;
    Ok(socket)
}

#[expect(clippy::cast_possible_truncation, reason = "an operation's code has 16 bits")]
fn filter() -> [SockFilter; 27] {
    let jump = |test: u32, value, yes, no| SockFilter::new((BPF_JMP | test) as u16, yes, no, value);
    let step = |code: u32, value| SockFilter::new(code as u16, 0, 0, value);
    // These turn an offset and, in the index register, an attribute's type into that attribute's offset, or 0.
    let find = |how: i32| step(BPF_LD | BPF_B | BPF_ABS, (libc::SKF_AD_OFF + how).cast_unsigned());
    let attribute = |kind| step(BPF_LDX | BPF_IMM, kind);
    [
        // The header is in the host's byte order, and a load takes the network's.
        step(BPF_LD | BPF_H | BPF_ABS, 4),
        jump(BPF_JEQ, NEW.to_be().into(), 0, 23),
        step(BPF_LD | BPF_H | BPF_ABS, 6),
        jump(libc::BPF_JSET, NLM_F_CREATE.to_be().into(), 21, 0),
        step(BPF_LD | BPF_IMM, 20),
        attribute(PROTOCOL_INFO),
        find(libc::SKF_AD_NLATTR),
        jump(BPF_JEQ, 0, 10, 0),
        attribute(PROTOCOL_INFO_TCP),
        find(libc::SKF_AD_NLATTR_NEST),
        jump(BPF_JEQ, 0, 15, 0),
        attribute(TCP_STATE),
        find(libc::SKF_AD_NLATTR_NEST),
        jump(BPF_JEQ, 0, 12, 0),
        step(libc::BPF_MISC | libc::BPF_TAX, 0),
        step(BPF_LD | BPF_B | BPF_IND, 4),
        jump(BPF_JGE, TCP_TIME_WAIT.into(), 0, 9),
        jump(libc::BPF_JGT, TCP_CLOSE.into(), 8, 7),
        // The state has not changed.
        step(BPF_LD | BPF_IMM, 20),
        attribute(MARK),
        find(libc::SKF_AD_NLATTR),
        jump(BPF_JEQ, 0, 4, 0),
        step(libc::BPF_MISC | libc::BPF_TAX, 0),
        step(BPF_LD | libc::BPF_W | BPF_IND, 4),
        jump(BPF_JGE, BOTH_FINS, 0, 1),
        step(BPF_RET, u32::MAX),
        step(BPF_RET, 0),
    ]
}

/// `None` unless it is about a translated connection.
pub fn entry(message: &NetfilterMessage) -> Option<(Event, Entry)> {
    let (fields, is_destroyed) = Fields::of_message(message)?;
    let Fields { original, reply, .. } = &fields;
    let end = |address: Option<_>, port: Option<u16>| Some(SocketAddr::new(address?, port.unwrap_or_default()));
    let flow = Flow {
        protocol: original.protocol?,
        source: end(original.source, original.source_port.or(original.icmp_id))?,
        egress: end(reply.destination, reply.destination_port.or(reply.icmp_id))?,
        destination: end(original.destination, original.destination_port)?,
    };
    let counts = |it: Vec<u8>| Counts { packets: nested_number(&it, PACKETS), bytes: nested_number(&it, BYTES) };
    let [outbound, inbound] = COUNTERS.map(|kind| counts(fields.raw(kind)));
    let (id, began, is_marked) = (number(&fields.raw(ID)).try_into().ok()?, fields.began(), fields.copy_mark() != 0);
    let (is_closed, is_closing) = (fields.has_ended(), fields.tcp_state == Some(TCP_LAST_ACK));
    // The filter lets no update by that is in another state.
    let event = match (is_destroyed, is_closed || fields.tcp_state == Some(TCP_TIME_WAIT)) {
        (true, _) => Event::Destroy,
        (false, true) => Event::Update,
        (false, false) => Event::New,
    };
    (flow.source.ip() != flow.egress.ip())
        .then_some((event, Entry { id, flow, began, is_marked, is_closed, is_closing, outbound, inbound }))
}

/// `None` for a protocol whose entries the kernel does not find by ports. Those wait for the next listing.
pub fn request(Flow { protocol, source, destination, .. }: Flow) -> Option<NetfilterMessage> {
    let tuple = Attribute::CtaTupleOrig(conntrack::tuple(protocol, source, destination));
    (destination.port() != 0).then(|| conntrack::message(source.ip(), ConntrackMessage::Get(vec![tuple])))
}
