//! Takes sources' queries, and gives each its answer once that has been admitted.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Admitter;
use super::upstream::{MOST_BYTES, Upstream, read_framed, write_framed};
use crate::dataplane::dns::Proxy;
use crate::protocol::dns;

/// Longer than resolvers take to give up by themselves.
const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(100);
const HEADER_BYTES: usize = 12;
/// No query needs more.
const MOST_QUERY_BYTES: usize = 4096;
/// Queries that wait for an answer, and TCP connections: in all, and of one source, so that it cannot shut the others out.
const MOST_DATAGRAMS: (usize, usize) = (4096, 512);
const MOST_CONNECTIONS: (usize, usize) = (200, 50);

pub async fn run(
    mut configs: watch::Receiver<Vec<Proxy>>,
    admitter: Arc<Admitter>,
    serving: watch::Sender<Vec<IpAddr>>,
) -> anyhow::Result<()> {
    loop {
        let (proxies, mut tasks, mut resolvers) = (configs.borrow_and_update().clone(), JoinSet::new(), Vec::new());
        for proxy in &proxies {
            // The address may be tentative, or the link down.
            let (Ok(udp), Ok(tcp)) = (UdpSocket::bind(proxy.listen).await, TcpListener::bind(proxy.listen).await)
            else {
                continue;
            };
            let server = Arc::new(Server { upstream: Upstream::new(*proxy), admitter: admitter.clone(), udp });
            tasks.spawn(server.clone().take_datagrams());
            tasks.spawn(server.take_connections(tcp));
            resolvers.push(proxy.resolver.address);
        }
        let is_whole = resolvers.len() == proxies.len();
        serving.send_replace(resolvers);
        tokio::select! {
            changed = configs.changed() => changed?,
            Some(ended) = tasks.join_next() => ended?,
            () = tokio::time::sleep(RETRY), if !is_whole => {}
        }
        tasks.shutdown().await;
    }
}

/// The work that is under way, which ends with this.
#[derive(Default)]
struct Work {
    tasks: JoinSet<()>,
    by_source: Arc<Mutex<HashMap<IpAddr, usize>>>,
}

impl Work {
    /// Past the limits it is dropped, as a busy resolver would.
    fn spawn(
        &mut self,
        source: IpAddr,
        (most, each): (usize, usize),
        work: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        while self.tasks.try_join_next().is_some() {}
        if self.tasks.len() >= most || self.by_source.lock().get(&source).is_some_and(|count| *count >= each) {
            return;
        }
        let by_source = self.by_source.clone();
        *by_source.lock().entry(source).or_default() += 1;
        self.tasks.spawn(async move {
            if let Err(error) = work.await {
                tracing::debug!(%source, error = format!("{error:#}"), "a DNS query got no answer");
            }
            let mut counts = by_source.lock();
            let left = counts.remove(&source).map(|count| count - 1).filter(|left| *left > 0);
            counts.extend(left.map(|left| (source, left)));
        });
    }
}

struct Server {
    upstream: Upstream,
    admitter: Arc<Admitter>,
    udp: UdpSocket,
}

impl Server {
    async fn take_datagrams(self: Arc<Self>) {
        let (mut work, mut buffer) = (Work::default(), vec![0; MOST_BYTES]);
        loop {
            if let Ok((length @ HEADER_BYTES..=MOST_QUERY_BYTES, from)) = self.udp.recv_from(&mut buffer).await {
                work.spawn(from.ip(), MOST_DATAGRAMS, self.clone().answer_datagram(buffer[..length].into(), from));
            }
        }
    }

    async fn answer_datagram(self: Arc<Self>, query: Vec<u8>, from: SocketAddr) -> anyhow::Result<()> {
        let mut answer = timeout(TIMEOUT, self.upstream.over_udp(&query)).await??;
        let admissions = dns::admissions(&query, &answer, &self.admitter.names());
        if !admissions.is_empty() {
            if self.upstream.is_udp_trusted() {
                self.admitter.admit(admissions).await;
            } else {
                answer =
                    dns::fit_for_udp(&query, self.ask_over_tcp(&query).await?).context("the query is malformed")?;
            }
        }
        Ok(self.udp.send_to(&answer, from).await.map(drop)?)
    }

    async fn take_connections(self: Arc<Self>, listener: TcpListener) {
        let mut work = Work::default();
        loop {
            match listener.accept().await {
                Ok((stream, from)) => work.spawn(from.ip(), MOST_CONNECTIONS, self.clone().answer_connection(stream)),
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
    }

    async fn answer_connection(self: Arc<Self>, mut stream: TcpStream) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        while let Ok(Ok(query)) = timeout(TIMEOUT, read_framed(&mut stream)).await {
            ensure!(query.len() <= MOST_QUERY_BYTES, "the query is too long");
            let answer = self.ask_over_tcp(&query).await?;
            timeout(TIMEOUT, write_framed(&mut stream, &answer)).await??;
        }
        Ok(())
    }

    async fn ask_over_tcp(&self, query: &[u8]) -> anyhow::Result<Vec<u8>> {
        let answer = timeout(TIMEOUT, self.upstream.over_tcp(query)).await??;
        let admissions = dns::admissions(query, &answer, &self.admitter.names());
        if !admissions.is_empty() {
            self.admitter.admit(admissions).await;
        }
        Ok(answer)
    }
}
