//! Netfilter's netlink socket, which needs no other process and no optional `/proc` file.

use std::io::{self, Read};
use std::time::Duration;

use netlink_packet_core::{
    DefaultNla, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload, Nla, NlasIterator,
};
use netlink_packet_netfilter::{NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily};
use nix::libc;
use socket2::{Domain, Socket, Type};

pub struct Netfilter {
    socket: Socket,
    buffer: Vec<u8>,
}

impl Netfilter {
    pub fn connect() -> io::Result<Self> {
        let socket = Socket::new(Domain::from(libc::AF_NETLINK), Type::RAW, Some(libc::NETLINK_NETFILTER.into()))?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        Ok(Self { socket, buffer: vec![0; 32 * 1024] })
    }

    /// Gives `visit` each object, of any address family.
    pub fn dump(
        &mut self,
        request: impl Into<NetfilterMessageInner>,
        visit: impl FnMut(NetfilterMessage) -> io::Result<()>,
    ) -> io::Result<()> {
        let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, 0);
        self.send(NetfilterMessage::new(header, request), NLM_F_DUMP)?;
        self.receive(visit)
    }

    pub fn change(&mut self, request: NetfilterMessage) -> io::Result<()> {
        self.send(request, NLM_F_ACK)?;
        self.receive(|_| Ok(()))
    }

    fn send(&self, request: NetfilterMessage, flags: u16) -> io::Result<()> {
        let mut message = NetlinkMessage::from(request);
        message.header.flags = NLM_F_REQUEST | flags;
        message.finalize();
        let mut bytes = vec![0; message.buffer_len()];
        message.serialize(&mut bytes);
        self.socket.send(&bytes).map(drop)
    }

    fn receive(&mut self, mut visit: impl FnMut(NetfilterMessage) -> io::Result<()>) -> io::Result<()> {
        loop {
            let received = self.socket.read(&mut self.buffer)?;
            let mut rest = &self.buffer[..received];
            while !rest.is_empty() {
                let message = NetlinkMessage::deserialize(rest).map_err(io::Error::other)?;
                rest = rest.get((message.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
                match message.payload {
                    NetlinkPayload::InnerMessage(object) => visit(object)?,
                    NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                    NetlinkPayload::Done(done) if done.code != 0 => {
                        return Err(io::Error::from_raw_os_error(-done.code));
                    }
                    _ => return Ok(()),
                }
            }
        }
    }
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
