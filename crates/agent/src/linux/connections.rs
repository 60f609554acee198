//! Keeps the connection table free of departed sources, of egress addresses that were removed, and of what one source holds beyond its share.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::conntrack;
use crate::dataplane::source_limits::{self, Connection, Limit};
use crate::settings::{Departure, Settings};

const PERIOD: Duration = Duration::from_millis(250);
/// On a busy node a review is slow for want of a processor, which is no reason to put off the next.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const NANOSECONDS_PER_MILLISECOND: u64 = 1_000_000;

/// Runs until the agent stops. `limits` is for the firewall to enforce.
pub async fn maintain(
    mut settings: watch::Receiver<Settings>,
    limits: watch::Sender<Vec<Limit>>,
) -> anyhow::Result<()> {
    let mut forgotten = HashSet::new();
    let mut egress = Vec::new();
    let mut next_review = Instant::now();
    let mut is_failing = false;
    loop {
        let Settings { departed: all, egress: present, .. } = settings.borrow_and_update().clone();
        let present = present.map(|egress| egress.addresses).unwrap_or_default();
        let removed: Vec<IpAddr> = egress.iter().filter(|address| !present.contains(address)).copied().collect();
        let new: Vec<Departure> = all.iter().filter(|departure| !forgotten.contains(*departure)).copied().collect();
        let began = Instant::now();
        let is_due = began >= next_review;
        let work = move || forget(&new, &removed).and_then(|()| is_due.then(review).transpose());
        match tokio::task::spawn_blocking(work).await? {
            Ok(reviewed) => {
                (forgotten, egress, is_failing) = (all.into_iter().collect(), present, false);
                if let Some(found) = reviewed {
                    limits.send_replace(found);
                    // Reading a large table is to take about a tenth of a processor.
                    next_review = Instant::now() + LONGEST_PAUSE.min(began.elapsed() * 9);
                }
            }
            Err(error) if !is_failing => {
                tracing::warn!(%error, "cannot edit the connection table; the node's kernel needs nf_conntrack_netlink");
                is_failing = true;
            }
            Err(_) => {}
        }
        tokio::select! {
            () = tokio::time::sleep(PERIOD) => {}
            changed = settings.changed() => changed?,
        }
    }
}

/// A stream of datagrams would otherwise keep a `removed` address for as long as it flows, and be dropped.
fn forget(departures: &[Departure], removed: &[IpAddr]) -> io::Result<()> {
    if !removed.is_empty() {
        let connections = conntrack::delete(|connection| removed.contains(&connection.egress))?;
        tracing::info!(?removed, connections, "forgot the connections of removed egress addresses");
    }
    if departures.is_empty() {
        return Ok(());
    }
    let has_departed = |connection: &Connection| {
        let began = connection.began / NANOSECONDS_PER_MILLISECOND;
        departures.iter().any(|departure| began <= departure.at && departure.source.contains(&connection.source))
    };
    let connections = conntrack::delete(has_departed)?;
    tracing::info!(sources = departures.len(), connections, "forgot the connections of departed sources");
    Ok(())
}

fn review() -> io::Result<Vec<Limit>> {
    // A size of 0 means that the table has no bound.
    let size = conntrack::capacity().filter(|size| *size > 0).unwrap_or(u32::MAX as usize);
    if !source_limits::is_due(conntrack::count().unwrap_or_default(), size) {
        return Ok(Vec::new());
    }
    let review = source_limits::review(&conntrack::list()?, size);
    if !review.excess.is_empty() {
        let connections = conntrack::delete(|connection| review.excess.contains(connection))?;
        tracing::warn!(connections, "dropped connections that one source held beyond its share");
    }
    Ok(review.limits)
}
