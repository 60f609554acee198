//! Runs BIRD, and keeps what it announces in step with what the pod can forward.

use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::Family;
use crate::dataplane::bgp::{self, Announcement, Quotable};
use crate::dataplane::interfaces::Interfaces;
use crate::protocol::election::Outcome;
use crate::report::BgpSession;
use crate::settings::{Bgp, BgpPeer, PASSWORDS_DIR, Password, Settings};

const POLL: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_secs(5);
/// A holder that has handed over goes on announcing, at its worse rank, so that the router is never without a route.
const OVERLAP: Duration = Duration::from_secs(2);

/// How well the pod forwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    None,
    /// It is terminating, or OVN sends it nothing. It may still hold the egress addresses.
    Reduced,
    Full,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Config {
    bgp: Bgp,
    families: Vec<Interfaces>,
    service: Service,
}

pub struct Bird {
    pub sessions: watch::Receiver<Vec<BgpSession>>,
    config: watch::Sender<Option<Config>>,
}

impl Bird {
    /// `election` is for a gateway with egress addresses.
    pub fn start(
        run_dir: &Path,
        election: Option<watch::Receiver<Outcome>>,
        tasks: &mut JoinSet<anyhow::Result<()>>,
    ) -> Self {
        let (config, (reports, sessions)) = (watch::Sender::default(), watch::channel(Vec::new()));
        tasks.spawn(run(run_dir.into(), config.subscribe(), election, reports));
        Self { sessions, config }
    }

    pub fn configure(&self, settings: &Settings, families: &[Interfaces], service: Service) {
        let config = settings.bgp.clone().map(|bgp| Config { bgp, families: families.to_vec(), service });
        self.config.send_if_modified(|previous| std::mem::replace(previous, config) != *previous);
    }

    /// Why no router learns from this pod what it has to announce, of some family that has peers.
    pub fn fault(&self, settings: &Settings) -> Option<String> {
        let (bgp, sessions) = (settings.bgp.as_ref()?, self.sessions.borrow());
        Family::ALL.into_iter().find_map(|family| {
            let is_own = |address: IpAddr| Family::of(address) == family;
            let is_needed = settings.families.iter().any(|path| is_own(path.external.gateway))
                && (settings.egress_addresses(family).next().is_some()
                    || bgp.prefixes.iter().any(|it| is_own(it.addr())))
                && !sessions.iter().any(|it| is_own(it.peer) && it.fault.is_none());
            let peer = bgp.peers.iter().map(|it| it.address).find(|it| is_own(*it)).filter(|_| is_needed)?;
            let cause = sessions.iter().find(|it| it.peer == peer).and_then(|it| it.fault.as_deref());
            Some(format!("it has no BGP session with {peer}: {}", cause.unwrap_or("BIRD is starting")))
        })
    }
}

async fn run(
    run_dir: PathBuf,
    mut configs: watch::Receiver<Option<Config>>,
    mut election: Option<watch::Receiver<Outcome>>,
    reports: watch::Sender<Vec<BgpSession>>,
) -> anyhow::Result<()> {
    let mut process = Process { run_dir, child: None, loaded: String::new() };
    let (mut held, mut held_at) = ((Vec::new(), 0), Instant::now());
    loop {
        let Some(Config { bgp, families, service }) = configs.borrow_and_update().clone() else {
            process.child = None;
            reports.send_replace(Vec::new());
            configs.changed().await?;
            continue;
        };
        match election.as_mut().map(|it| it.borrow_and_update().clone()).filter(|outcome| outcome.holds) {
            Some(outcome) => (held, held_at) = ((outcome.held, outcome.term), Instant::now()),
            None if held_at.elapsed() >= OVERLAP => held.0.clear(),
            None => {}
        }
        let announcement = Announcement {
            prefixes: if service == Service::Full { bgp.prefixes.clone() } else { Vec::new() },
            held: if service == Service::None { Vec::new() } else { held.0.clone() },
            term: held.1,
        };
        let before = reports.borrow().clone();
        let sessions = follow(&mut process, (&bgp, &families), &announcement, &before).await;
        for BgpSession { peer, fault } in sessions.iter().filter(|it| !before.contains(it)) {
            tracing::info!(%peer, established = fault.is_none(), cause = fault, "a BGP session changed");
        }
        reports.send_replace(sessions);
        let elected = async {
            match &mut election {
                Some(election) => election.changed().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            changed = configs.changed() => changed?,
            changed = elected => changed?,
            () = tokio::time::sleep(POLL) => {}
        }
    }
}

/// A peer whose password cannot be used gets no session.
async fn follow(
    process: &mut Process,
    (bgp, families): (&Bgp, &[Interfaces]),
    announcement: &Announcement,
    before: &[BgpSession],
) -> Vec<BgpSession> {
    let (mut usable, mut unusable) = (Vec::new(), Vec::new());
    for peer in &bgp.peers {
        let family = Family::of(peer.address);
        let interfaces =
            families.iter().find(|it| it.family() == family).ok_or_else(|| format!("the gateway carries no {family}"));
        match interfaces.and_then(|interfaces| Ok((peer, interfaces, password(peer)?))) {
            Ok(session) => usable.push(session),
            Err(cause) => unusable.push(BgpSession { peer: peer.address, fault: Some(cause) }),
        }
    }
    let protocols = process.apply(bgp::configuration(bgp, &usable, announcement)).await;
    // It must not go on announcing what it could not be told to withdraw.
    process.child.take_if(|_| protocols.is_err());
    let session = |peer| match &protocols {
        Ok(protocols) => bgp::session(peer, protocols, before),
        Err(error) => BgpSession { peer, fault: Some(format!("{error:#}")) },
    };
    usable.iter().map(|(peer, ..)| session(peer.address)).chain(unusable).collect()
}

fn password(peer: &BgpPeer) -> Result<Option<Quotable>, String> {
    let text = match &peer.password {
        None => return Ok(None),
        Some(Password::Text(text)) => text.clone(),
        Some(Password::File(name)) => {
            std::fs::read_to_string(Path::new(PASSWORDS_DIR).join(name)).map_err(|error| {
                let (secret, key) = name.split_once('/').unwrap_or_default();
                format!(
                    "its password cannot be read ({}); create the Secret {secret} with the key {key} in Postern's own \
                     namespace, and wait a few minutes or delete this pod",
                    error.kind()
                )
            })?
        }
    };
    Quotable::new(&text).map(Some)
}

struct Process {
    run_dir: PathBuf,
    /// Dropping it kills BIRD, and the kernel then closes its sessions.
    child: Option<Child>,
    loaded: String,
}

impl Process {
    /// Returns the answer to `show protocols`.
    async fn apply(&mut self, configuration: String) -> anyhow::Result<String> {
        if self.child.is_none() || configuration != self.loaded {
            let mut options = std::fs::File::options();
            let file = options.write(true).create(true).truncate(true).mode(0o600).open(self.run_dir.join("bird.conf"));
            file.and_then(|mut it| it.write_all(configuration.as_bytes()))
                .context("cannot write BIRD's configuration")?;
            if self.child.is_none() {
                self.start().await?;
            } else {
                self.ask("configure").await?;
            }
            self.loaded = configuration;
        }
        self.ask("show protocols").await
    }

    async fn start(&mut self) -> anyhow::Result<()> {
        let mut command = Command::new("bird");
        command.current_dir(&self.run_dir).args(["-f", "-c", "bird.conf", "-s", "bird.ctl"]).stdin(Stdio::null());
        let mut child = command
            .kill_on_drop(true)
            .spawn()
            .context("cannot run bird, which the agent's image must have on its PATH")?;
        let began = Instant::now();
        while let Err(error) = self.ask("show status").await {
            if let Some(status) = child.try_wait()? {
                bail!("BIRD stopped ({status}); the pod's log says why");
            }
            ensure!(began.elapsed() < TIMEOUT, error);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.child = Some(child);
        Ok(())
    }

    async fn ask(&self, command: &str) -> anyhow::Result<String> {
        let exchange = async {
            let mut socket = UnixStream::connect(self.run_dir.join("bird.ctl")).await?;
            socket.write_all(format!("{command}\n").as_bytes()).await?;
            let (mut lines, mut answer) = (BufReader::new(socket).lines(), String::new());
            // The first line is a greeting. A code and a space end an answer, and codes from 8000 up are errors.
            lines.next_line().await?;
            while let Some(line) = lines.next_line().await? {
                match line.split_once(' ').and_then(|(code, _)| code.parse::<u16>().ok()) {
                    Some(8000..) => bail!("{line}"),
                    Some(_) => return Ok(answer),
                    None => answer = answer + &line + "\n",
                }
            }
            bail!("it has stopped")
        };
        tokio::time::timeout(TIMEOUT, exchange).await.context("no answer").flatten().context("cannot control BIRD")
    }
}
