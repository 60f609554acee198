//! Drives the election: feeds it what arrives, and puts what it decides into the kernel and onto the network.

use std::collections::BTreeMap;
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use tokio::sync::watch;

use super::lease::Forwarder;
use super::links::{Arrival, Links};
use super::shared::Shared;
use crate::linux::speaker::SessionReport;
use crate::protocol::Key;
use crate::protocol::bfd::State;
use crate::protocol::election::{Action, Config, Election, Fitness, Heartbeat, Outcome};
use crate::protocol::replication::Progress;

pub struct Elector {
    pub shared: Shared,
    pub sessions: Vec<watch::Receiver<SessionReport>>,
    /// By each standby's run.
    pub progress: watch::Receiver<BTreeMap<u64, Progress>>,
    pub outcomes: watch::Sender<Outcome>,
}

impl Elector {
    pub async fn run(mut self) -> anyhow::Result<()> {
        let (mut setup, key) = self.shared.started().await?;
        let first_term = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let mut election = Election::new(setup.config.clone(), (self.shared.run, first_term), Instant::now());
        let (mut forwarder, mut links) = (Forwarder::connect()?, Links::default());
        loop {
            let began = Instant::now();
            setup = self.shared.setup.borrow_and_update().clone().unwrap_or(setup);
            links.follow(&setup)?;
            election.configure(self.with_sessions(setup.config.clone()), Instant::now());
            for arrival in links.arrivals() {
                take(arrival, &mut election, &links, &key);
            }
            for (run, progress) in self.progress.borrow_and_update().iter() {
                election.copied(*run, *progress);
            }
            let actions = election.advance(Instant::now());
            forwarder.apply(&election.forwarding(), &setup.families).await?;
            for action in actions {
                match action {
                    Action::Send { to, heartbeat, through_router } => {
                        links.send(&heartbeat.seal(&key), &to, through_router);
                    }
                    Action::AskRouter => links.ask_router(),
                    Action::AskFor(address) => links.ask_for(address),
                    Action::Announce(address) if election.holds(address, Instant::now()) => links.announce(address),
                    Action::Announce(_) => {}
                }
            }
            self.publish(election.outcome());

            let overdue = self.sessions.iter().filter_map(|session| session.borrow().overdue_at);
            let deadline = overdue.filter(|at| *at > began).fold(election.deadline(), Instant::min);
            let sessions = self.sessions.iter_mut().map(|session| Box::pin(session.changed()));
            tokio::select! {
                () = links.readable() => {}
                changed = self.shared.setup.changed() => changed?,
                changed = self.progress.changed() => changed?,
                (changed, ..) = futures::future::select_all(sessions) => changed?,
                () = tokio::time::sleep_until(deadline.into()) => {}
            }
        }
    }

    fn with_sessions(&self, config: Config) -> Config {
        // OVN has given up by the time that a session is overdue, and a move that turns out needless loses nothing.
        let is_lost =
            |it: &SessionReport| it.state == Some(State::Down) || it.overdue_at.is_some_and(|at| at <= Instant::now());
        let is_down = self.sessions.iter().any(|session| is_lost(&session.borrow()));
        Config { fitness: if is_down { config.fitness.min(Fitness::NoSession) } else { config.fitness }, ..config }
    }

    fn publish(&self, outcome: Outcome) {
        self.outcomes.send_if_modified(|previous| {
            let Outcome { term, holds, holder, .. } = &outcome;
            match (holds, holder) {
                (true, _) if !previous.holds => tracing::info!(term, "holding the egress addresses"),
                (false, _) if previous.holds => tracing::info!(term, "no longer holding the egress addresses"),
                (_, Some(to)) if previous.holder != *holder => tracing::info!(term, holder = to.pod, "standing by"),
                _ => {}
            }
            std::mem::replace(previous, outcome) != *previous
        });
    }
}

fn take(arrival: Arrival, election: &mut Election, links: &Links, key: &Key) {
    let now = Instant::now();
    match arrival {
        Arrival::Heartbeat { bytes, through_router } => match Heartbeat::open(&bytes, key) {
            Ok(heartbeat) => election.receive(heartbeat, through_router, now),
            Err(reason) => tracing::debug!(%reason, "discarding a heartbeat"),
        },
        Arrival::RouterAnswered => election.router_answered(),
        Arrival::AddressAnswered(address) => election.address_answered(address, now),
        Arrival::Question { about, from, mac } if election.holds(about, now) => links.answer(about, from, mac),
        Arrival::Question { .. } => {}
    }
}
