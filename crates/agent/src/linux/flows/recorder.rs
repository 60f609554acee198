//! Feeds the tracker from the kernel, and the backlog from the tracker.

use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use nix::libc::ENOBUFS;
use tokio::sync::watch;

use super::denials::Denials;
use super::entries;
use crate::dataplane::filter::UNRECORDED;
use crate::dataplane::firewall::TRANSLATED;
use crate::flows::{Backlog, Batch, Entry, Event, Role, Tracker, now};
use crate::linux::conntrack;
use crate::linux::counters::Counters;
use crate::linux::netfilter::Netfilter;
use crate::protocol::election::Outcome;

/// Events gather for this long, so that a short connection is looked up once. A node that dies takes those with it.
const ROUND: Duration = Duration::from_millis(100);
/// The part of a round between the events and the look-ups, in which reordered packets of closed connections arrive.
const STRAGGLERS: Duration = Duration::from_millis(40);
/// For so long after the loss of the addresses, packets may still pass.
const LEAVING: Duration = Duration::from_millis(500);
/// Open connections are reported this often.
const LISTING_INTERVAL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);
const MOST_OBSERVATIONS: usize = 2000;
/// In one round, so that a flood of events cannot keep it from ending.
const MOST_EVENTS: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Order {
    pub is_on: bool,
    pub is_stopping: bool,
    pub has_filter: bool,
    /// The replicas' own external addresses, from which only probes come.
    pub replicas: Vec<IpAddr>,
}

pub struct Recorder {
    pub order: watch::Receiver<Order>,
    pub election: Option<watch::Receiver<Outcome>>,
    pub backlog: watch::Sender<Backlog>,
    pub state: watch::Sender<Option<Result<(), String>>>,
}

impl Recorder {
    pub async fn run(mut self) -> anyhow::Result<()> {
        loop {
            self.order.wait_for(|order| order.is_on && !order.is_stopping).await?;
            // On a thread of its own, as a large table takes a while to read.
            let recorded;
            (recorded, self) = tokio::task::spawn_blocking(move || (self.record(), self)).await?;
            let fault = recorded.err().map(|error| {
                format!(
                    "the node's kernel needs nf_conntrack_netlink, and nfnetlink_log to record what is denied: {error}"
                )
            });
            if self.state.send_replace(fault.clone().map(Err)) != fault.clone().map(Err) {
                tracing::info!(cause = fault, "stopped recording flows");
            }
            if fault.is_some() {
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    fn record(&self) -> io::Result<()> {
        let mut session = Session::new(self.backlog.clone())?;
        // An earlier run of the agent may have held the addresses until now.
        let (mut listed_at, mut carried_at) = (None, Instant::now());
        loop {
            let order = self.order.borrow().clone();
            let is_last = !order.is_on || order.is_stopping || self.order.has_changed().is_err();
            let role = if is_last {
                Role::Standby
            } else if self.election.as_ref().is_none_or(|election| election.borrow().holds) {
                carried_at = Instant::now();
                Role::Carrying
            } else if carried_at.elapsed() < LEAVING {
                Role::Leaving
            } else {
                Role::Standby
            };
            let has_moved = std::mem::replace(&mut session.tracker.role, role) != role && role != Role::Leaving;
            let is_due = listed_at.is_none_or(|at: Instant| at.elapsed() >= LISTING_INTERVAL);
            let lists = has_moved || session.is_catching_up || is_due && !self.backlog.borrow().is_backed_up();
            listed_at = if lists { Some(Instant::now()) } else { listed_at };
            session.replicas = order.replicas;
            if order.has_filter {
                session.record_denials()?;
            }
            match session.round(lists) {
                Err(error) if error.raw_os_error() == Some(ENOBUFS) => session.events_lost()?,
                round => round?,
            }
            if is_last {
                session.flush(&Batch { complete_as_of: Some(u64::MAX), ..Batch::default() }, 0);
                return Ok(());
            }
            self.state.send_if_modified(|state| state.replace(Ok(())) != Some(Ok(())));
            std::thread::sleep(ROUND.saturating_sub(STRAGGLERS));
        }
    }
}

struct Session {
    tracker: Tracker,
    events: Netfilter,
    table: Netfilter,
    backlog: watch::Sender<Backlog>,
    replicas: Vec<IpAddr>,
    is_catching_up: bool,
    /// A time before which no event was missed, and how many connections had been translated by then.
    whole: Option<(u64, u64)>,
    /// While catching up: the connections found that began after that.
    recovered: u64,
    /// With the count of those that the firewall has not logged.
    denials: Option<(Denials, u64)>,
}

impl Session {
    fn new(backlog: watch::Sender<Backlog>) -> io::Result<Self> {
        let (tracker, events, table) = (Tracker::default(), entries::events()?, Netfilter::connect()?);
        Ok(Self {
            tracker,
            events,
            table,
            backlog,
            replicas: Vec::new(),
            is_catching_up: true,
            whole: None,
            recovered: 0,
            denials: None,
        })
    }

    fn record_denials(&mut self) -> io::Result<()> {
        let unrecorded = Counters::read()?.get(UNRECORDED).packets;
        let (denials, before) = match &mut self.denials {
            Some(known) => known,
            None => self.denials.insert((Denials::subscribe()?, unrecorded)),
        };
        let (observations, lost) = (denials.take()?, unrecorded.saturating_sub(std::mem::replace(before, unrecorded)));
        if !observations.is_empty() || lost > 0 {
            let batch = Batch { at: now(), observations, ..Batch::default() };
            self.backlog.send_modify(|backlog| backlog.push(&batch, lost));
        }
        Ok(())
    }

    fn events_lost(&mut self) -> io::Result<()> {
        tracing::warn!("missed some of the kernel's events; reading the connection table again");
        self.flush(&Batch::default(), 0);
        self.tracker.events_lost();
        (self.events, self.is_catching_up) = (entries::events()?, true);
        Ok(())
    }

    fn round(&mut self, lists: bool) -> io::Result<()> {
        let (began, translated) = (now(), Counters::read()?.get(TRANSLATED).packets);
        if lists {
            self.list(began)?;
        }
        let has_all_events = self.read_events()?;
        std::thread::sleep(STRAGGLERS);
        for flows in self.tracker.take_marked().chunks(Netfilter::MOST_REQUESTS) {
            let requests = flows.iter().copied().filter_map(entries::request).collect();
            let tracker = &mut self.tracker;
            self.table
                .look_up(requests, |found| entries::entry(&found).iter().for_each(|(_, it)| tracker.found(it)))?;
            self.flush_if_full();
        }
        let missed =
            self.whole.filter(|_| self.is_catching_up).map_or(0, |(_, before)| translated.saturating_sub(before));
        self.flush(
            &Batch { has_all_events, complete_as_of: lists.then_some(began), ..Batch::default() },
            missed.saturating_sub(self.recovered),
        );
        if lists {
            self.tracker.end_listing();
        }
        if has_all_events || self.is_catching_up {
            self.whole = Some((began, translated));
        }
        self.is_catching_up = false;
        Ok(())
    }

    fn list(&mut self, began: u64) -> io::Result<()> {
        self.tracker.begin_listing(self.is_catching_up);
        let (mut listing, unseen) = (conntrack::listing()?, self.whole.map_or(0, |(at, _)| at)..began);
        self.recovered = 0;
        loop {
            let has_more = listing.read(|message| {
                if let Some((_, entry)) = self.sources_entry(&message) {
                    self.recovered += u64::from(!entry.is_marked && unseen.contains(&entry.began));
                    self.tracker.listed(&entry);
                }
                Ok(())
            })?;
            self.flush_if_full();
            if !has_more {
                return Ok(());
            }
        }
    }

    /// Returns whether none is left.
    fn read_events(&mut self) -> io::Result<bool> {
        for _ in 0..MOST_EVENTS {
            let mut messages = Vec::new();
            let read = self.events.read(|message| {
                messages.push(message);
                Ok(())
            });
            match read {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(true),
                read => read?,
            };
            for message in messages {
                if let Some((event, entry)) = self.sources_entry(&message) {
                    self.tracker.event(event, &entry);
                }
            }
            self.flush_if_full();
        }
        Ok(false)
    }

    fn sources_entry(&self, message: &netlink_packet_netfilter::NetfilterMessage) -> Option<(Event, Entry)> {
        entries::entry(message).filter(|(_, entry)| !self.replicas.contains(&entry.flow.source.ip()))
    }

    fn flush_if_full(&mut self) {
        if self.tracker.pending() >= MOST_OBSERVATIONS {
            self.flush(&Batch::default(), 0);
        }
    }

    fn flush(&mut self, batch: &Batch, lost: u64) {
        let observations = self.tracker.take_observations();
        if !observations.is_empty() || batch.complete_as_of.is_some() {
            let batch = Batch { at: now(), may_repeat: self.is_catching_up, observations, ..*batch };
            self.backlog.send_modify(|backlog| backlog.push(&batch, lost));
        }
    }
}
