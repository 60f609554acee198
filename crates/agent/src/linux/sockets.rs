//! Opens the sockets that more than one part of the agent needs. None of them blocks.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsRawFd;

use anyhow::Context;
use nix::sys::socket::LinkAddr;
use socket2::{Domain, Protocol, Socket, Type};
use tokio::net::TcpListener;

use crate::Family;
use crate::protocol::neighbour;

/// The traffic class CS6, so that queues full of forwarded traffic let the agent's own pass.
const NETWORK_CONTROL: u32 = 0xc0;

/// On every address of the pod.
pub async fn listen(port: u16) -> anyhow::Result<TcpListener> {
    // The first takes both families, and the second is for a kernel without IPv6.
    let addresses: [SocketAddr; 2] = [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    TcpListener::bind(&addresses[..]).await.with_context(|| format!("cannot listen on port {port}"))
}

pub fn udp(local: IpAddr, port: u16) -> io::Result<Socket> {
    bound(SocketAddr::new(local, port), Type::DGRAM, None)
}

pub fn bound(address: SocketAddr, kind: Type, protocol: Option<Protocol>) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, protocol)?;
    if address.is_ipv4() {
        socket.set_ttl_v4(255)?;
        socket.set_tos_v4(NETWORK_CONTROL)?;
        socket.set_freebind_v4(true)?;
    } else {
        socket.set_unicast_hops_v6(255)?;
        socket.set_tclass_v6(NETWORK_CONTROL)?;
        // The address may still be tentative.
        socket.set_freebind_v6(true)?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    Ok(socket)
}

/// Sends any Ethernet frame on a link, and receives the family's answers of ARP or neighbour discovery, and maybe questions.
pub fn neighbours(link: u32, family: Family, with_questions: bool) -> anyhow::Result<Socket> {
    let address: LinkAddr = nix::ifaddrs::getifaddrs()?
        .filter_map(|interface| interface.address?.as_link_addr().copied())
        .find(|address| address.ifindex() == link as usize)
        .context("the external interface is gone")?;
    let socket = Socket::new(Domain::PACKET, Type::RAW, Some(i32::from(neighbour::ether_type(family).to_be()).into()))?;
    socket.attach_filter(&neighbour::filter(family, with_questions))?;
    socket.set_nonblocking(true)?;
    nix::sys::socket::bind(socket.as_raw_fd(), &address)?;
    Ok(socket)
}
