//! While this replica holds the egress addresses, sends its connections to each standby.
//!
//! Each stream has its own subscription to the kernel's events. So what a slow standby has not taken waits in that socket,
//! and costs the agent no memory and the other standbys no time.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use anyhow::Context;
use nix::libc::ENOBUFS;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::entries;
use super::shared::Shared;
use crate::linux::conntrack;
use crate::linux::netfilter::Netfilter;
use crate::linux::stream::Stream;
use crate::protocol::Key;
use crate::protocol::election::Member;
use crate::protocol::replication::{Change, Progress, Sender};
use crate::settings::PEER_PORT;

/// Events gather for this long, so that a short connection's cancel out.
const BATCH: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_millis(100);
/// In one frame.
const MOST_EVENTS: usize = 4096;
/// Datagrams of the listing in one frame. Each has about 130 entries.
const MOST_LISTED: usize = 8;

type Progresses = watch::Sender<BTreeMap<u64, Progress>>;

pub async fn run(mut shared: Shared, progress: Progresses) -> anyhow::Result<()> {
    let (_, key) = shared.started().await?;
    let (mut tasks, mut streams) = (JoinSet::new(), BTreeMap::<(u64, Member), tokio::task::AbortHandle>::new());
    loop {
        let outcome = shared.outcome.borrow_and_update().clone();
        let is_over =
            |(term, standby): &(u64, Member), _: &mut _| *term != outcome.term || !outcome.standbys.contains(standby);
        for ((_, standby), task) in streams.extract_if(.., is_over) {
            task.abort();
            progress.send_if_modified(|all| all.remove(&standby.run).is_some());
        }
        for standby in &outcome.standbys {
            let copy = || keep_copying(standby.clone(), key.clone(), shared.clone(), progress.clone());
            streams.entry((outcome.term, standby.clone())).or_insert_with(|| tasks.spawn(copy()));
        }
        tokio::select! {
            changed = shared.outcome.changed() => changed?,
            Some(Err(error)) = tasks.join_next() => if error.is_panic() { return Err(error.into()) },
        }
    }
}

async fn keep_copying(standby: Member, key: Key, mut shared: Shared, progress: Progresses) {
    let mut last_cause = String::new();
    loop {
        let publish = |now: Progress| {
            progress.send_if_modified(|all| all.insert(standby.run, now) != Some(now));
        };
        let Err(error) = copy(&standby, &key, &mut shared, publish).await;
        let cause = format!("{error:#}");
        if std::mem::replace(&mut last_cause, cause) != last_cause {
            tracing::warn!(standby = standby.pod, cause = last_cause, "cannot copy connections; trying again");
        }
        tokio::time::sleep(RETRY).await;
    }
}

async fn connect(standby: &Member, key: &Key, shared: &Shared) -> anyhow::Result<Stream> {
    let own = shared.setup.borrow().as_ref().map(|setup| setup.config.own.internal.clone()).unwrap_or_default();
    let pair = |from: &IpAddr| Some((*from, *standby.internal.iter().find(|to| to.is_ipv4() == from.is_ipv4())?));
    let (from, to) = own.iter().find_map(pair).context("the two replicas share no address family")?;
    Stream::connect(from, SocketAddr::new(to, PEER_PORT), key).await
}

async fn copy(
    standby: &Member,
    key: &Key,
    shared: &mut Shared,
    publish: impl Fn(Progress),
) -> anyhow::Result<std::convert::Infallible> {
    let mut stream = connect(standby, key, shared).await?;
    let subscribe = || conntrack::events().context("the node's kernel needs nf_conntrack_netlink");
    let (mut sender, mut events, mut listing) = (Sender::new(shared.run), subscribe()?, None);
    loop {
        let (offer, now) = (shared.outcome.borrow_and_update().offer, Instant::now());
        if sender.begin_snapshot(offer, now) {
            listing = Some(conntrack::listing()?);
        }
        let has_all_events = match read_events(&mut events, &mut sender) {
            Err(error) if error.raw_os_error() == Some(ENOBUFS) => {
                tracing::warn!(standby = standby.pod, "a standby has fallen behind; copying every connection again");
                sender.events_lost();
                publish(sender.progress());
                events = subscribe()?;
                continue;
            }
            read => read?,
        };
        listing.take_if(|_| !sender.is_listing());
        if let Some(listing) = &mut listing {
            read_listing(listing, &mut sender)?;
        }
        if let Some(frame) = sender.frame(has_all_events, offer, now) {
            stream.send(&frame).await?;
            stream.receive::<()>().await?;
            sender.answered();
            publish(sender.progress());
        }
        if has_all_events && !sender.is_listing() {
            let _ = tokio::time::timeout_at((now + BATCH).into(), shared.outcome.changed()).await;
        }
    }
}

/// Returns whether none is left.
fn read_events(events: &mut Netfilter, sender: &mut Sender) -> std::io::Result<bool> {
    for _ in 0..MOST_EVENTS {
        let read = events.read(|event| {
            if let Some((change, _)) = entries::change(&event) {
                sender.event(change);
            }
            Ok(())
        });
        match read {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(true),
            read => read?,
        };
    }
    Ok(false)
}

fn read_listing(listing: &mut Netfilter, sender: &mut Sender) -> std::io::Result<()> {
    for _ in 0..MOST_LISTED {
        let has_more = listing.read(|entry| {
            if let Some((Change::Put(entry), _)) = entries::change(&entry) {
                sender.listed(entry);
            }
            Ok(())
        })?;
        if !has_more {
            sender.listing_ended(Instant::now());
            break;
        }
    }
    Ok(())
}
