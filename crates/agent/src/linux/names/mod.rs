//! Passes sources' DNS queries on, and admits the addresses of listed names before a source has the answer.
//!
//! ```text
//! source ──> proxy ──> upstream ──> resolver
//!              └──> admitter ──> this kernel, and through `sharing` every other replica's
//! ```

mod admitter;
mod proxy;
mod sharing;
mod upstream;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::{Ipv4Net, Ipv6Net};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use self::admitter::Admitter;
use self::sharing::Peers;
use crate::dataplane::dns::{Proxy, proxies};
use crate::dataplane::interfaces::Interfaces;
use crate::linux::conntrack;
use crate::settings::{Filter, Settings};

/// A replica that has not told of its addresses by then may be dead.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Names {
    pub admitter: Arc<Admitter>,
    proxies: watch::Sender<Vec<Proxy>>,
    serving: watch::Receiver<Vec<IpAddr>>,
    peers: watch::Sender<Option<Peers>>,
    informants: watch::Receiver<Vec<IpAddr>>,
    /// Until when it waits for the other replicas' addresses.
    waits_until: Option<Instant>,
    /// That of the last settings, once there have been some.
    filter: Option<Filter>,
}

impl Names {
    /// Without a `secret`, as in a pod from before the gateway had names, it learns by itself.
    pub fn start(secret: Option<Arc<[u8]>>, tasks: &mut JoinSet<anyhow::Result<()>>, thread: &Handle) -> Self {
        let (admitter, proxies, peers) =
            (Arc::new(Admitter::default()), watch::Sender::default(), watch::Sender::default());
        let ((served, serving), (informed, informants)) = (watch::channel(Vec::new()), watch::channel(Vec::new()));
        tasks.spawn_on(proxy::run(proxies.subscribe(), admitter.clone(), served), thread);
        let waits_until = secret.is_none().then(Instant::now);
        if let Some(secret) = secret {
            tasks.spawn_on(sharing::run(secret, peers.subscribe(), admitter.clone(), informed), thread);
        }
        Self { admitter, proxies, serving, peers, informants, waits_until, filter: None }
    }

    /// The firewall of `settings` must be in place, as it has the sets.
    pub fn configure(&mut self, settings: &Settings, families: &[Interfaces]) {
        let names = settings.filter.as_ref().map_or(&[][..], |filter| &filter.names);
        self.admitter.list(names);
        self.end_unlisted_connections(settings.filter.as_ref());
        let wanted: Vec<Proxy> = families.iter().flat_map(|it| proxies(it, settings)).collect();
        self.proxies.send_if_modified(|previous| std::mem::replace(previous, wanted) != *previous);
        let peers = settings.dns.as_ref().zip(families.first()).map(|(dns, first)| {
            let own = first.internal.ip();
            let others = dns.peers.iter().copied().filter(|peer| peer.is_ipv4() == own.is_ipv4()).collect();
            Peers {
                gateway: dns.gateway.clone(),
                own,
                others,
                names: names.to_vec(),
                are_standbys: settings.egress.is_some(),
            }
        });
        let is_informed = peers.iter().flat_map(|it| &it.others).all(|peer| self.informants.borrow().contains(peer));
        let until = self.waits_until.get_or_insert_with(|| Instant::now() + PATIENCE);
        *until = if is_informed { Instant::now().min(*until) } else { *until };
        self.peers.send_if_modified(|previous| std::mem::replace(previous, peers) != *previous);
    }

    /// With names, the firewall lets every open connection go on. So those must end whose address has left the list.
    fn end_unlisted_connections(&mut self, filter: Option<&Filter>) {
        let everything =
            Filter { include: vec![Ipv4Net::default().into(), Ipv6Net::default().into()], ..Filter::default() };
        let new = filter.unwrap_or(&everything);
        if self.filter.as_ref() == Some(new) {
            return;
        }
        let new = new.clone();
        let Some(old) = self.filter.replace(new.clone()).filter(|_| !new.names.is_empty()) else { return };
        let admitter = self.admitter.clone();
        tokio::task::spawn_blocking(move || {
            let is_unlisted = |to: IpAddr| old.includes(to) && !new.includes(to) && !admitter.admits(to);
            // One without ports, such as a ping, is judged anew by its next packet.
            if let Err(error) = conntrack::delete(|it| it.destination.is_none_or(|to| is_unlisted(to.address))) {
                tracing::warn!(%error, "cannot end the connections to addresses that have left the list");
            }
        });
    }

    /// The other replicas that do not get what it learns.
    pub fn unreached(&self) -> Vec<IpAddr> {
        let (peers, reached) = (self.peers.borrow(), self.admitter.confirmed.borrow());
        peers.iter().flat_map(|it| &it.others).filter(|peer| !reached.contains_key(peer)).copied().collect()
    }

    /// The resolvers whose queries it takes.
    pub fn resolvers(&self) -> Vec<IpAddr> {
        self.serving.borrow().clone()
    }

    /// A new replica would drop connections to addresses that sources have from the others.
    pub fn fault(&self) -> Option<String> {
        let is_waiting = self.waits_until.is_some_and(|until| Instant::now() < until);
        is_waiting.then(|| "waiting for the addresses that the other replicas have learnt".into())
    }
}
