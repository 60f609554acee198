//! Each replica streams the addresses that it learns to every other. A source may ask one replica and connect through
//! another, in the other family or after a takeover.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

use super::Admitter;
use crate::NamePattern;
use crate::linux::sockets;
use crate::linux::stream::Stream;
use crate::protocol::Key;
use crate::protocol::learnt::Admission;
use crate::protocol::replication::Side;
use crate::settings::NAMES_PORT;

const RETRY: Duration = Duration::from_millis(100);
/// An empty message shows that the stream still works.
const IDLE: Duration = Duration::from_secs(1);
/// Admissions in one message, which has room for so many of the longest names.
const MOST_AT_ONCE: usize = 2048;
/// A few for each replica, and the rest have yet to prove themselves.
const MOST_STREAMS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peers {
    pub gateway: String,
    pub own: IpAddr,
    pub others: Vec<IpAddr>,
    pub names: Vec<NamePattern>,
    /// With egress addresses, a replica that does not hold them relays. It needs an address only after a takeover.
    pub are_standbys: bool,
}

/// The replicas that have told all that they knew, each once for every stream of theirs.
type Informants = watch::Sender<Vec<IpAddr>>;

pub async fn run(
    secret: Arc<[u8]>,
    mut configs: watch::Receiver<Option<Peers>>,
    admitter: Arc<Admitter>,
    informants: Informants,
) -> anyhow::Result<()> {
    // By then the firewall has closed the port to the outside.
    let gateway = configs.wait_for(Option::is_some).await?.as_ref().map(|it| it.gateway.clone()).unwrap_or_default();
    let (key, listener) = (Key::new(&secret, &format!("{gateway} names")), sockets::listen(NAMES_PORT).await?);
    let (mut senders, mut receivers, mut callers) = (JoinSet::new(), JoinSet::new(), informants.subscribe());
    let (mut streams, mut names) = (BTreeMap::<(IpAddr, IpAddr), AbortHandle>::new(), Vec::new());
    loop {
        let config = configs.borrow_and_update().clone();
        let listed = config.as_ref().map(|it| it.names.clone()).unwrap_or_default();
        if std::mem::replace(&mut names, listed) != names {
            // Their senders begin again, with the addresses of a name that they knew of first.
            receivers.shutdown().await;
        }
        // A terminating pod gets no new settings, so it knows of a new replica only by that one's stream.
        let called = callers.borrow_and_update().clone();
        let wanted: Vec<_> =
            config.iter().flat_map(|it| it.others.iter().chain(&called).map(|to| (it.own, *to))).collect();
        streams.extract_if(.., |ends, _| !wanted.contains(ends)).for_each(|(_, task)| task.abort());
        let is_standby = config.is_some_and(|it| it.are_standbys);
        for ends in wanted {
            let start = || senders.spawn(keep_sending(ends, is_standby, key.clone(), admitter.clone()));
            streams.entry(ends).or_insert_with(start);
        }
        tokio::select! {
            changed = configs.changed() => changed?,
            changed = callers.changed() => changed?,
            Some(_) = senders.join_next() => {}
            Some(_) = receivers.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((socket, from)) if receivers.len() < MOST_STREAMS => {
                    let from = from.ip().to_canonical();
                    receivers.spawn(receive((socket, from), key.clone(), admitter.clone(), informants.clone()));
                }
                Ok(_) => {}
                Err(_) => tokio::time::sleep(RETRY).await,
            },
        }
    }
}

/// Runs when a stream ends, also if its task is aborted.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

async fn keep_sending(ends @ (_, replica): (IpAddr, IpAddr), is_standby: bool, key: Key, admitter: Arc<Admitter>) {
    let mut last_cause = String::new();
    loop {
        let Err(error) = send(ends, is_standby, &key, &admitter).await;
        if std::mem::replace(&mut last_cause, format!("{error:#}")) != last_cause {
            tracing::info!(%replica, cause = last_cause, "cannot share learnt addresses; trying again");
        }
        tokio::time::sleep(RETRY).await;
    }
}

async fn send(
    (own, to): (IpAddr, IpAddr),
    is_standby: bool,
    key: &Key,
    admitter: &Admitter,
) -> anyhow::Result<Infallible> {
    let mut stream = Stream::connect(own, SocketAddr::new(to, NAMES_PORT), key).await?;
    let _stop_waiting = OnDrop(|| admitter.confirmed.send_modify(|all| all.retain(|replica, _| *replica != to)));
    let ((mut number, known), mut news) = admitter.follow();
    // An empty message ends what was known.
    for some in known.chunks(MOST_AT_ONCE).chain([&[][..]]) {
        stream.send(&some).await?;
        stream.receive::<()>().await?;
    }
    let confirm = |number| admitter.confirmed.send_modify(|all| all.extend([(to, number)]));
    loop {
        confirm(number);
        let mut gathered = Vec::new();
        while gathered.is_empty() || !news.is_empty() && gathered.len() < MOST_AT_ONCE / 2 {
            let Ok(next) = tokio::time::timeout(IDLE, news.recv()).await else { break };
            let (latest, admissions) = next?;
            gathered.extend_from_slice(&admissions);
            number = latest;
        }
        stream.send(&gathered).await?;
        if is_standby {
            confirm(number);
        }
        stream.receive::<()>().await?;
    }
}

async fn receive(
    (socket, from): (TcpStream, IpAddr),
    key: Key,
    admitter: Arc<Admitter>,
    informants: Informants,
) -> anyhow::Result<()> {
    let (mut stream, mut informant) = (Stream::open(socket, &key, Side::Standby).await?, None);
    let withdraw = || informants.send_modify(|all| all.extract_if(.., |it| *it == from).take(1).for_each(drop));
    loop {
        let admissions: Vec<Admission> = stream.receive().await?;
        if admissions.is_empty() && informant.is_none() {
            informants.send_modify(|all| all.push(from));
            informant = Some(OnDrop(withdraw));
        }
        admitter.adopt(admissions);
        stream.send(&()).await?;
    }
}
