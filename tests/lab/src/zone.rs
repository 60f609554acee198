//! The outside host's name server. Every name below `example` has an address that no answer has had before.
//!
//! | A name that begins with | Leads |
//! |---|---|
//! | `alias` | Through two aliases of another domain |
//! | `many` | To more addresses than fit into a datagram |
//! | `dual` | To an IPv6 address too |

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::atomic::{AtomicU16, Ordering};
use std::thread;

use anyhow::Result;
use domain::base::iana::Rcode;
use domain::base::{Message, MessageBuilder, Name, Rtype, ToName};
use domain::rdata::{A, Aaaa, Cname};

/// The outside host has every address of these.
pub const NAMED_NETWORKS: [&str; 2] = ["198.19.0.0/16", "2001:db8:4::/112"];

pub fn serve(address: IpAddr) -> Result<()> {
    let (udp, tcp) = (UdpSocket::bind((address, 53))?, TcpListener::bind((address, 53))?);
    thread::spawn(move || {
        tcp.incoming().map_while(Result::ok).for_each(|it| drop(thread::spawn(|| answer_stream(it))));
    });
    let mut query = [0; 1500];
    loop {
        let (length, from): (_, SocketAddr) = udp.recv_from(&mut query)?;
        if let Ok(answer) = answer(&query[..length], true) {
            udp.send_to(&answer, from).ok();
        }
    }
}

fn answer_stream(mut stream: TcpStream) -> Result<()> {
    loop {
        let answer = answer(&read_framed(&mut stream)?, false)?;
        write_framed(&mut stream, &answer)?;
    }
}

pub fn read_framed(stream: &mut TcpStream) -> Result<Vec<u8>> {
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message)?;
    Ok(message)
}

pub fn write_framed(stream: &mut TcpStream, message: &[u8]) -> Result<()> {
    Ok(stream.write_all(&[&u16::try_from(message.len())?.to_be_bytes(), message].concat())?)
}

fn answer(query: &[u8], is_datagram: bool) -> Result<Vec<u8>> {
    static COUNT: AtomicU16 = AtomicU16::new(1);
    let query = Message::from_octets(query)?;
    let question = query.sole_question()?;
    let (mut name, text): (Name<Vec<u8>>, _) =
        (question.qname().to_name(), question.qname().to_string().to_lowercase());
    let is_known = text.ends_with(".example");
    let mut answer =
        MessageBuilder::new_vec().start_answer(&query, if is_known { Rcode::NOERROR } else { Rcode::NXDOMAIN })?;
    answer.header_mut().set_ra(true);
    let is_cut = is_known && is_datagram && text.starts_with("many");
    answer.header_mut().set_tc(is_cut);
    if !is_known || is_cut {
        return Ok(answer.finish());
    }
    for alias in ["a.cdn.example", "edge.cdn.example"].into_iter().filter(|_| text.starts_with("alias")) {
        let target: Name<Vec<u8>> = alias.parse()?;
        answer.push((std::mem::replace(&mut name, target.clone()), 5, Cname::new(target)))?;
    }
    for _ in 0..if text.starts_with("many") { 100 } else { 1 } {
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let (ttl, [high, low]) = (u32::from(number % 6), number.to_be_bytes());
        if question.qtype() == Rtype::A {
            answer.push((&name, ttl, A::new(Ipv4Addr::new(198, 19, high, low))))?;
        } else if question.qtype() == Rtype::AAAA && text.starts_with("dual") {
            answer.push((&name, ttl, Aaaa::new(Ipv6Addr::new(0x2001, 0xdb8, 4, 0, 0, 0, 0, number))))?;
        }
    }
    Ok(answer.finish())
}
