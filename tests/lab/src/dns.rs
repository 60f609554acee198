//! CoreDNS as the cluster's name server, and a client that asks as a pod's resolver library does.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use domain::base::{Message, MessageBuilder, Name, Rtype};
use domain::rdata::{A, Aaaa};

use crate::faults::Undo;
use crate::handle::Lab;
use crate::wait::eventually;
use crate::zone::{read_framed, write_framed};
use crate::{cache, image};

pub const CLUSTER_DNS: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 96, 0, 10));
const MANIFEST: &str = include_str!("../assets/coredns.yaml");
/// With `ATTEMPTS`, less than the ten seconds that resolver libraries wait in all.
const TIMEOUT: Duration = Duration::from_secs(1);
const ATTEMPTS: usize = 8;

impl Lab {
    /// Runs CoreDNS on node1, behind the Service `kube-system/kube-dns`.
    pub fn start_cluster_dns(&self) -> Result<()> {
        image::build_coredns(&self.state, &cache::coredns()?)?;
        self.running_nodes().try_for_each(image::load)?;
        self.apply(MANIFEST)?;
        let node = self.net("node1")?;
        let lookup = Lookup::new(CLUSTER_DNS, "kubernetes.default.svc.cluster.local");
        eventually("CoreDNS answers", || node.enter(|| lookup.run())).map(drop)
    }

    /// The same until the result is dropped.
    pub fn cluster_dns(&self) -> Result<Undo> {
        let lab = self.clone();
        let undo =
            Undo::new(move || lab.kubectl_with(&["delete", "--ignore-not-found", "-f", "-"], MANIFEST).map(drop));
        self.start_cluster_dns().map(|()| undo)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Lookup<'a> {
    pub server: IpAddr,
    pub name: &'a str,
    pub is_v6: bool,
    pub is_over_tcp: bool,
}

impl<'a> Lookup<'a> {
    /// For IPv4, over UDP.
    pub fn new(server: IpAddr, name: &'a str) -> Self {
        Self { server, name, is_v6: false, is_over_tcp: false }
    }

    /// In the calling thread's network. Returns the answer's last address.
    pub fn run(self) -> Result<IpAddr> {
        let mut query = MessageBuilder::new_vec().question();
        query.header_mut().set_rd(true);
        query.push((self.name.parse::<Name<Vec<u8>>>()?, if self.is_v6 { Rtype::AAAA } else { Rtype::A }))?;
        let mut attempts = (0..ATTEMPTS).map(|_| self.exchange(query.as_slice()));
        let first = attempts.next().context("no attempt")?;
        let answer = first.or_else(|error| attempts.find_map(Result::ok).ok_or(error));
        let answer = Message::from_octets(answer.with_context(|| format!("no answer to {self:?}"))?)?;
        if answer.header().tc() && !self.is_over_tcp {
            return Self { is_over_tcp: true, ..self }.run();
        }
        ensure!(answer.no_error(), "{self:?} is answered with {}", answer.header().rcode());
        let v4 = answer.answer()?.limit_to::<A>().flatten().map(|it| IpAddr::V4(it.data().addr()));
        let v6 = answer.answer()?.limit_to::<Aaaa>().flatten().map(|it| IpAddr::V6(it.data().addr()));
        v4.chain(v6).last().with_context(|| format!("{self:?} has no address"))
    }

    fn exchange(self, query: &[u8]) -> Result<Vec<u8>> {
        if self.is_over_tcp {
            let mut stream = TcpStream::connect_timeout(&(self.server, 53).into(), TIMEOUT)?;
            stream.set_read_timeout(Some(TIMEOUT))?;
            write_framed(&mut stream, query)?;
            return read_framed(&mut stream);
        }
        let any: IpAddr =
            if self.server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let (socket, mut answer) = (UdpSocket::bind((any, 0))?, vec![0; 4096]);
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.connect((self.server, 53))?;
        socket.send(query)?;
        let length = socket.recv(&mut answer)?;
        Ok(answer[..length].into())
    }
}
