//! Netfilter's netlink socket, which needs no other process and no optional `/proc` file.

use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::time::Duration;

use netlink_packet_core::{
    DefaultNla, Emitable, NLA_F_NESTED, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload, Nla,
    NlasIterator,
};
use netlink_packet_netfilter::nftables::NfTablesMessage;
use netlink_packet_netfilter::none::ControlMessage;
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily, NetfilterSubsystem,
};
use nix::libc;
use nix::sys::socket::sockopt::{RcvBuf, RcvBufForce};
use nix::sys::socket::{NetlinkAddr, bind, setsockopt};
use socket2::{Domain, SockFilter, Socket, Type};

pub struct Netfilter {
    socket: Socket,
    buffer: Vec<u8>,
}

impl Netfilter {
    /// The answers to so many fit into a socket's usual buffer.
    pub const MOST_REQUESTS: usize = 24;

    pub fn connect() -> io::Result<Self> {
        let socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(libc::NETLINK_NETFILTER.into()))?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        Ok(Self { socket, buffer: vec![0; 32 * 1024] })
    }

    /// Receives the messages of these multicast groups, through [`read`](Self::read).
    pub fn subscribe(groups: u32, buffer_bytes: usize) -> io::Result<Self> {
        let this = Self::connect()?;
        // Only root of the node's own user namespace may pass the node's limit.
        setsockopt(&this.socket, RcvBufForce, &buffer_bytes)
            .or_else(|_| setsockopt(&this.socket, RcvBuf, &buffer_bytes))?;
        this.socket.set_nonblocking(true)?;
        bind(this.socket.as_raw_fd(), &NetlinkAddr::new(0, groups))?;
        Ok(this)
    }

    pub fn attach_filter(&self, filter: &[SockFilter]) -> io::Result<()> {
        self.socket.attach_filter(filter)
    }

    /// Gives `visit` the objects that exist, of at most [`MOST_REQUESTS`](Self::MOST_REQUESTS).
    pub fn look_up(
        &mut self,
        requests: Vec<NetfilterMessage>,
        mut visit: impl FnMut(NetfilterMessage),
    ) -> io::Result<()> {
        let count = requests.len();
        if count > 0 {
            self.send(requests.into_iter().map(|request| (request, 0)))?;
        }
        for _ in 0..count {
            let read = self.read(|object| {
                visit(object);
                Ok(())
            });
            match read {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                read => drop(read?),
            }
        }
        Ok(())
    }

    /// Gives `visit` each object, of any address family.
    pub fn dump(
        &mut self,
        request: impl Into<NetfilterMessageInner>,
        mut visit: impl FnMut(NetfilterMessage) -> io::Result<()>,
    ) -> io::Result<()> {
        self.begin_dump(request)?;
        while self.read(&mut visit)? {}
        Ok(())
    }

    /// The objects come through [`read`](Self::read).
    pub fn begin_dump(&self, request: impl Into<NetfilterMessageInner>) -> io::Result<()> {
        let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, 0);
        self.send([(NetfilterMessage::new(header, request), NLM_F_DUMP)])
    }

    /// Returns the object that the kernel answers with, if it does.
    pub fn request(&mut self, request: NetfilterMessage, flags: u16) -> io::Result<Option<NetfilterMessage>> {
        self.send([(request, NLM_F_ACK | flags)])?;
        let mut answer = None;
        let mut keep = |object| {
            answer = Some(object);
            Ok(())
        };
        while self.read(&mut keep)? {}
        Ok(answer)
    }

    /// Makes changes to nftables as one transaction. After an error the socket is of no further use.
    pub fn commit(&mut self, changes: Vec<(NfTablesMessage, u16)>) -> io::Result<()> {
        let limit =
            NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, u8::from(NetfilterSubsystem::NfTables).into());
        let [begin, end] = [ControlMessage::BatchBegin, ControlMessage::BatchEnd]
            .map(|it| (NetfilterMessage::new(limit.clone(), it), 0));
        let (count, header) = (changes.len(), NetfilterHeader::new(NetfilterProtoFamily::Inet, 0, 0));
        let changes =
            changes.into_iter().map(|(it, flags)| (NetfilterMessage::new(header.clone(), it), NLM_F_ACK | flags));
        self.send([begin].into_iter().chain(changes).chain([end]))?;
        (0..count).try_for_each(|_| self.read(|_| Ok(())).map(drop))
    }

    fn send(&self, requests: impl IntoIterator<Item = (NetfilterMessage, u16)>) -> io::Result<()> {
        let mut bytes = Vec::new();
        for (request, flags) in requests {
            let mut message = NetlinkMessage::from(request);
            message.header.flags = NLM_F_REQUEST | flags;
            message.finalize();
            let start = bytes.len();
            bytes.resize(start + message.buffer_len(), 0);
            message.serialize(&mut bytes[start..]);
        }
        self.socket.send(&bytes).map(drop)
    }

    /// Gives `visit` the objects of one datagram, and returns whether more are to come.
    pub fn read(&mut self, mut visit: impl FnMut(NetfilterMessage) -> io::Result<()>) -> io::Result<bool> {
        let received = self.socket.read(&mut self.buffer)?;
        let mut rest = &self.buffer[..received];
        while !rest.is_empty() {
            let message = NetlinkMessage::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get((message.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
            match message.payload {
                NetlinkPayload::InnerMessage(object) => visit(object)?,
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                NetlinkPayload::Done(done) if done.code != 0 => return Err(io::Error::from_raw_os_error(-done.code)),
                _ => return Ok(false),
            }
        }
        Ok(true)
    }
}

/// An attribute that the library has no type for, and that holds others.
pub fn nested(kind: u16, attributes: &[DefaultNla]) -> DefaultNla {
    let mut value = vec![0; attributes.buffer_len()];
    attributes.emit(&mut value);
    DefaultNla::new(kind | NLA_F_NESTED, value)
}

/// The value of an attribute that the library has no type for. One that is missing reads as empty.
pub fn raw<'a>(attributes: impl IntoIterator<Item = &'a DefaultNla>, kind: u16) -> Vec<u8> {
    let found = attributes.into_iter().find(|it| it.kind() & netlink_packet_core::NLA_TYPE_MASK == kind);
    let mut value = vec![0; found.map_or(0, Nla::value_len)];
    found.inspect(|attribute| attribute.emit_value(&mut value));
    value
}

/// A big-endian number of any width.
pub fn number(value: &[u8]) -> u64 {
    value.iter().fold(0, |number, byte| (number << 8) | u64::from(*byte))
}

/// A number within the value of a nested attribute, or 0.
pub fn nested_number(value: &[u8], kind: u16) -> u64 {
    NlasIterator::new(value).flatten().find(|it| it.kind() == kind).map_or(0, |it| number(it.value()))
}
