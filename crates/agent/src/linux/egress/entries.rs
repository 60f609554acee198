//! Reads the kernel's connection table as the replication sends it.

use std::net::SocketAddr;
use std::sync::LazyLock;

use netlink_packet_netfilter::NetfilterMessage;
use netlink_packet_netfilter::conntrack::Status;
use nix::libc::{IPPROTO_TCP, IPPROTO_UDP};

use crate::linux::conntrack::{self, Fields};
use crate::protocol::replication::{Change, Entry, Protocol, Tuple};

/// From `linux/netfilter/nf_conntrack_tcp.h`.
pub const TCP_ESTABLISHED: u8 = 3;

/// The kernel gives a connection a short timeout while it has unacknowledged data, and raises it again without an event.
static ESTABLISHED_TIMEOUT: LazyLock<u32> = LazyLock::new(|| {
    conntrack::sysctl("nf_conntrack_tcp_timeout_established").and_then(|it| it.try_into().ok()).unwrap_or_default()
});

/// What an event or a listed entry means for a copy, and the connection's mark. `None` unless it is translated TCP or UDP.
pub fn change(message: &NetfilterMessage) -> Option<(Change, u32)> {
    let (fields, is_destroyed) = Fields::of_message(message)?;
    let (Fields { original, reply, status, .. }, mut timeout, mark) = (&fields, fields.timeout, fields.copy_mark());
    let protocol = match i32::from(original.protocol?) {
        IPPROTO_TCP => Protocol::Tcp,
        IPPROTO_UDP => Protocol::Udp,
        _ => return None,
    };
    let source = SocketAddr::new(original.source?, original.source_port?);
    let tuple =
        Tuple { protocol, source, destination: SocketAddr::new(original.destination?, original.destination_port?) };
    let egress =
        Some(SocketAddr::new(reply.destination?, reply.destination_port?)).filter(|it| it.ip() != source.ip())?;
    if is_destroyed || fields.has_ended() {
        return Some((Change::Remove(tuple), mark));
    }
    let (is_answered, is_assured) = (status.contains(Status::SeenReply), status.contains(Status::Assured));
    if is_answered && fields.tcp_state == Some(TCP_ESTABLISHED) {
        timeout = timeout.max(*ESTABLISHED_TIMEOUT);
    }
    Some((Change::Put(Entry { tuple, egress, timeout, is_answered, is_assured }), mark))
}
