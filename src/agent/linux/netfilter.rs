//! Netfilter's netlink socket, which needs no other process and no optional `/proc` file.

use std::io::{self, Read};
use std::time::Duration;

use nix::libc;
use socket2::{Domain, Socket, Type};

// From linux/netlink.h.
const REQUEST_DUMP: u16 = 0x0301;
const REQUEST_ACKNOWLEDGED: u16 = 0x0005;
const ERROR: u16 = 2;
const DONE: u16 = 3;
const ATTRIBUTE_TYPE: u16 = 0x3fff;
/// A netlink header and a netfilter header, or the error number that takes the latter's place.
const HEADERS: usize = 20;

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

    /// Gives `visit` the address family and the attributes of each object. A request's high byte is its subsystem.
    pub fn dump(&mut self, request: u16, visit: impl FnMut(u8, Attributes) -> io::Result<()>) -> io::Result<()> {
        self.send(request, REQUEST_DUMP, 0, &[])?;
        self.receive(visit)
    }

    pub fn change(&mut self, request: u16, family: u8, attributes: &[u8]) -> io::Result<()> {
        self.send(request, REQUEST_ACKNOWLEDGED, family, attributes)?;
        self.receive(|_, _| Ok(()))
    }

    fn send(&self, request: u16, flags: u16, family: u8, attributes: &[u8]) -> io::Result<()> {
        let length = u32::try_from(HEADERS + attributes.len()).map_err(io::Error::other)?.to_ne_bytes();
        let parts =
            [&length[..], &request.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &[family, 0, 0, 0], attributes];
        self.socket.send(&parts.concat()).map(drop)
    }

    fn receive(&mut self, mut visit: impl FnMut(u8, Attributes) -> io::Result<()>) -> io::Result<()> {
        loop {
            let received = self.socket.read(&mut self.buffer)?;
            let mut rest = &self.buffer[..received];
            while let Some(&[l0, l1, l2, l3, k0, k1, .., e0, e1, e2, e3]) = rest.first_chunk::<HEADERS>() {
                let length = u32::from_ne_bytes([l0, l1, l2, l3]) as usize;
                match (u16::from_ne_bytes([k0, k1]), i32::from_ne_bytes([e0, e1, e2, e3])) {
                    (DONE | ERROR, 0) => return Ok(()),
                    (DONE | ERROR, error) => return Err(io::Error::from_raw_os_error(-error)),
                    _ => visit(e0, Attributes(rest.get(HEADERS..length).ok_or(io::ErrorKind::InvalidData)?))?,
                }
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

/// A list of netlink attributes. One that is missing reads as empty.
#[derive(Clone, Copy)]
pub struct Attributes<'a>(&'a [u8]);

impl<'a> Attributes<'a> {
    /// With its header and padding, as a request takes it.
    pub fn whole(self, kind: u16) -> &'a [u8] {
        let mut rest = self.0;
        while let Some(&[l0, l1, k0, k1]) = rest.first_chunk() {
            let length = usize::from(u16::from_ne_bytes([l0, l1])).max(4).next_multiple_of(4);
            let Some((first, others)) = rest.split_at_checked(length) else { break };
            if u16::from_ne_bytes([k0, k1]) & ATTRIBUTE_TYPE == kind {
                return first;
            }
            rest = others;
        }
        &[]
    }

    pub fn bytes(self, kind: u16) -> &'a [u8] {
        let whole = self.whole(kind);
        whole
            .first_chunk()
            .and_then(|length| whole.get(4..usize::from(u16::from_ne_bytes(*length))))
            .unwrap_or_default()
    }

    pub fn nested(self, kind: u16) -> Self {
        Self(self.bytes(kind))
    }

    pub fn text(self, kind: u16) -> Option<&'a str> {
        std::ffi::CStr::from_bytes_until_nul(self.bytes(kind)).ok()?.to_str().ok()
    }

    /// A big-endian number of any width, or 0.
    pub fn number(self, kind: u16) -> u64 {
        self.bytes(kind).iter().fold(0, |number, byte| (number << 8) | u64::from(*byte))
    }
}
