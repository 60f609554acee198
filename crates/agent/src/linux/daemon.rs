//! The long-running agent: keeps the kernel in step with the settings and the links, until it has drained.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::counters::Counters;
use super::duties::{Duties, Threads};
use super::egress::EgressAddresses;
use super::health_monitor::HealthMonitor;
use super::netlink::Changes;
use super::pod::Pod;
use super::readiness::{self, Readiness};
use super::reporter::Reporter;
use super::settings_file::SettingsFile;
use super::{connections, metrics};
use crate::Family;
use crate::dataplane::drain::Drain;
use crate::settings::Settings;

/// How often the settings file is read.
const TICK: Duration = Duration::from_millis(100);
/// Netlink drops events when it is overrun, and reports some losses of carrier up to a second late.
const RESYNC: Duration = Duration::from_secs(1);

/// Replicas sign their messages to each other with `secret`.
pub async fn run(
    settings: PathBuf,
    run_dir: &Path,
    threads: Threads<'_>,
    secret: Option<Arc<[u8]>>,
) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut file = SettingsFile::new(settings);
    let mut tasks = JoinSet::new();
    let readiness = watch::Sender::new(Readiness::Err("the agent is starting".to_owned()));
    tasks.spawn(readiness::answer(readiness::listen(run_dir)?, readiness.subscribe()));
    let monitors = Family::ALL.map(|family| HealthMonitor::start(family, &mut tasks, threads.bfd));
    let sessions: Vec<_> = monitors.iter().map(|monitor| (monitor.family, monitor.report.clone())).collect();
    let mut duties = Duties::start(run_dir, threads, secret, sessions, &mut tasks)?;
    let mut metrics = Some(duties.metrics(readiness.subscribe()));
    let (followed, (found_limits, limits)) = (watch::Sender::new(Settings::default()), watch::channel(Vec::new()));
    tasks.spawn(connections::maintain(followed.subscribe(), found_limits));
    let (mut changes, mut pod, mut reporter) = (Changes::connect()?, Pod::new(monitors)?, Reporter::default());

    let mut has_forwarded = false;
    let mut drain = None;
    let mut next_sync = Instant::now();
    loop {
        let is_changed = file.refresh();
        let settings = file.current().and_then(|settings| match (&settings.egress, &duties.egress) {
            (Some(_), None) => Err("the settings have egress addresses, and the agent has no --key-file"),
            (None, Some(_)) => Err("the settings have no egress addresses, and the agent has a --key-file"),
            _ => Ok(settings),
        });
        let due = pod.limit(&limits.borrow()) || is_changed || pod.is_failing() || Instant::now() >= next_sync;
        if due && let Ok(settings) = settings {
            pod.sync(settings).await?;
            followed.send_if_modified(|followed| std::mem::replace(followed, settings.clone()) != *settings);
            next_sync = Instant::now() + RESYNC;
        }
        // Not before the firewall has closed the port to the outside.
        if let Some(sources) = metrics.take_if(|_| pod.has_firewall()) {
            tasks.spawn(metrics::serve(sources));
        }

        let mut fault = settings.map_or_else(|cause| Some(cause.to_owned()), |_| pod.fault());
        has_forwarded |= fault.is_none();
        if let Ok(settings) = settings {
            let report;
            (report, fault) = duties.follow(settings, &pod, fault, drain.is_some());
            if settings.has_reports() {
                reporter.write(&report);
            } else {
                reporter.withdraw();
            }
        }
        publish(&readiness, fault);

        if let Some(drain) =
            drain.as_mut().filter(|_| duties.egress.as_ref().is_some_and(EgressAddresses::has_successor))
        {
            Drain::prolong(drain, Instant::now());
        }
        let forwarded = || Counters::read().ok().map(|counters| counters.outbound_packets());
        if drain.as_mut().is_some_and(|drain: &mut Drain| drain.is_over(forwarded(), Instant::now())) {
            tracing::info!("the drain is over; stopping");
            break;
        }

        tokio::select! {
            () = tokio::time::sleep(TICK) => {}
            () = changes.next() => next_sync = Instant::now(),
            Some(ended) = tasks.join_next() => return ended?,
            _ = terminate.recv(), if drain.is_none() => {
                if !has_forwarded || file.current().is_ok_and(|settings| settings.alone) {
                    break;
                }
                tracing::info!("forwarding until OVN stops sending traffic here");
                drain = Some(Drain::begin(Instant::now()));
            }
        }
    }
    duties.flows.stop().await;
    Ok(())
}

fn publish(readiness: &watch::Sender<Readiness>, fault: Option<String>) {
    let current = fault.map_or(Ok(()), Err);
    if *readiness.borrow() != current {
        match &current {
            Ok(()) => tracing::info!("ready to forward"),
            Err(cause) => tracing::warn!(cause, "not ready"),
        }
        readiness.send_modify(|previous| *previous = current);
    }
}
