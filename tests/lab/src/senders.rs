//! Watches which hosts of a link use some addresses: as the source of a packet, or in ARP.

use std::io::Read;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::libc::ETH_P_ALL;
use parking_lot::Mutex;
use socket2::{Domain, Socket, Type};

use crate::net::Net;

type Mac = [u8; 6];

/// Each host once for every time that it took over from another.
pub struct Senders(Arc<Mutex<Vec<Mac>>>);

impl Net {
    pub fn senders(&self, link: &str, addresses: &[IpAddr]) -> Result<Senders> {
        let socket = self.enter(|| {
            let every_protocol = i32::from(u16::try_from(ETH_P_ALL)?.to_be());
            let socket = Socket::new(Domain::PACKET, Type::RAW, Some(every_protocol.into()))?;
            let mut links = nix::ifaddrs::getifaddrs()?.filter(|it| it.interface_name == link);
            let address = links.find_map(|it| it.address?.as_link_addr().copied()).context("there is no such link")?;
            nix::sys::socket::bind(std::os::fd::AsRawFd::as_raw_fd(&socket), &address)?;
            Ok(socket)
        })?;
        socket.set_read_timeout(Some(Duration::from_millis(200)))?;
        let senders = Senders(Arc::default());
        let (seen, addresses) = (Arc::downgrade(&senders.0), addresses.to_vec());
        thread::spawn(move || watch(&socket, &addresses, &seen));
        Ok(senders)
    }
}

impl Senders {
    /// Those since the last call, beginning with the one that was last then.
    pub fn take(&self) -> Vec<Mac> {
        let mut seen = self.0.lock();
        let last = Vec::from_iter(seen.last().copied());
        std::mem::replace(&mut seen, last)
    }
}

fn watch(mut socket: &Socket, addresses: &[IpAddr], seen: &Weak<Mutex<Vec<Mac>>>) {
    let mut frame = [0; 64];
    while let Some(seen) = seen.upgrade() {
        let sender = socket.read(&mut frame).ok().and_then(|length| sender(&frame[..length]));
        if let Some((mac, _)) = sender.filter(|(_, address)| addresses.contains(address)) {
            let mut seen = seen.lock();
            if seen.last() != Some(&mac) {
                seen.push(mac);
            }
        }
    }
}

fn sender(frame: &[u8]) -> Option<(Mac, IpAddr)> {
    let address = match frame.get(12..14)? {
        [0x08, 0x00] => IpAddr::from(*frame.get(26..)?.first_chunk::<4>()?),
        [0x08, 0x06] => IpAddr::from(*frame.get(28..)?.first_chunk::<4>()?),
        [0x86, 0xdd] => IpAddr::from(*frame.get(22..)?.first_chunk::<16>()?),
        _ => return None,
    };
    Some((*frame[6..].first_chunk()?, address))
}
