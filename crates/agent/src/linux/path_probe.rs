//! Runs `spec.probe`: connects to its target from each address that sources leave with.
//!
//! Answers to an egress address reach only its holder, so a standby cannot probe. It is tested when it takes over.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use socket2::{Domain, Socket, Type};
use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::dataplane::interfaces::Interfaces;
use crate::dataplane::probe::{Origin, origins};
use crate::protocol::election::Outcome;
use crate::protocol::probe::{History, State, THRESHOLD, Verdict};
use crate::settings::Settings;

/// Long enough for one lost packet.
const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// While the holder fails too, a replica that gave way is tried again after this long, in case its path was mended.
const RETRIAL: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Config {
    /// The target and the period.
    probe: Option<(SocketAddr, Duration)>,
    /// Empty on a standby.
    origins: Vec<Origin>,
    is_holder_fit: bool,
}

pub struct PathProbe {
    pub verdict: watch::Receiver<Option<Verdict>>,
    config: watch::Sender<Config>,
}

impl PathProbe {
    pub fn start(tasks: &mut JoinSet<anyhow::Result<()>>) -> Self {
        let (config, (verdicts, verdict)) = (watch::Sender::default(), watch::channel(None));
        tasks.spawn(run(config.subscribe(), verdicts));
        Self { verdict, config }
    }

    pub fn configure(&self, settings: &Settings, families: &[Interfaces], election: Option<&Outcome>) {
        let probe = settings.probe.as_ref().map(|it| (it.target, Duration::from_secs(it.period_seconds.max(1).into())));
        // An address that is not held yet is another host's, or about to be announced.
        let is_usable = |origin: &Origin| {
            election.is_none_or(|it| it.holds && (origin.local.port() != 0 || it.held.contains(&origin.seen_as)))
        };
        let origins = families.iter().flat_map(|interfaces| origins(interfaces, settings)).filter(is_usable).collect();
        let config = Config { probe, origins, is_holder_fit: election.is_some_and(|it| it.is_holder_fit) };
        self.config.send_if_modified(|previous| std::mem::replace(previous, config) != *previous);
    }

    pub fn has_failed(&self) -> bool {
        self.verdict.borrow().as_ref().is_some_and(|verdict| verdict.state == State::Failed)
    }
}

async fn run(mut configs: watch::Receiver<Config>, verdicts: watch::Sender<Option<Verdict>>) -> anyhow::Result<()> {
    let publish = |verdict: Option<Verdict>| {
        if verdicts.send_if_modified(|previous| std::mem::replace(previous, verdict) != *previous) {
            tracing::info!(verdict = ?*verdicts.borrow(), "the probe's verdict changed");
        }
    };
    let (mut last_probed, mut last_probe) = (Instant::now(), None);
    loop {
        let Config { probe, origins, is_holder_fit } = configs.borrow_and_update().clone();
        let is_same = std::mem::replace(&mut last_probe, probe) == probe;
        let has_given_way =
            is_same && origins.is_empty() && verdicts.borrow().as_ref().is_some_and(|it| it.state == State::Failed);
        let work = async {
            let period = probe.map_or(Duration::ZERO, |(_, period)| period);
            if has_given_way {
                // A holder that is still fit after so long has passed, so the addresses will not come straight back.
                let tested = Instant::now() + period * (THRESHOLD + 2);
                tokio::time::sleep_until(if is_holder_fit { tested } else { last_probed + RETRIAL }.into()).await;
            }
            publish(None);
            let Some((target, _)) = probe.filter(|_| !origins.is_empty()) else {
                return std::future::pending::<()>().await;
            };
            let mut history = History::default();
            loop {
                last_probed = Instant::now();
                let attempts = origins.iter().map(|origin| attempt(origin, target, period.min(LONGEST_WAIT)));
                publish(history.count(target, futures::future::join_all(attempts).await.into_iter().collect()));
                tokio::time::sleep_until((last_probed + period).into()).await;
            }
        };
        tokio::select! {
            () = work => {}
            changed = configs.changed() => changed?,
        }
    }
}

async fn attempt(origin: &Origin, target: SocketAddr, patience: Duration) -> Result<(), String> {
    let cause = match tokio::time::timeout(patience, connect(origin, target)).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => error.kind().to_string(),
        Err(_) => "no answer".into(),
    };
    Err(format!("from {}: {cause}", origin.seen_as))
}

async fn connect(Origin { local, mark, .. }: &Origin, target: SocketAddr) -> io::Result<()> {
    let socket = Socket::new(Domain::for_address(target), Type::STREAM, None)?;
    socket.set_mark(*mark)?;
    socket.set_nonblocking(true)?;
    // A reset leaves no state behind, which would keep a fixed port from being used again.
    socket.set_linger((local.port() != 0).then_some(Duration::ZERO))?;
    socket.bind(&(*local).into())?;
    TcpSocket::from_std_stream(socket.into()).connect(target).await.map(drop)
}
