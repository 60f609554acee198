//! The long-running agent: keeps the kernel in step with the settings and the links, until it has drained.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::counters::Counters;
use super::egress::EgressAddresses;
use super::flows::FlowLogs;
use super::health_monitor::HealthMonitor;
use super::netlink::Changes;
use super::path_probe::PathProbe;
use super::pod::Pod;
use super::readiness::{self, Readiness};
use super::reporter::Reporter;
use super::settings_file::SettingsFile;
use super::{connections, metrics};
use crate::Family;
use crate::dataplane::drain::Drain;
use crate::protocol::election::Fitness;
use crate::report::Report;
use crate::settings::Settings;

/// How often the settings file is read.
const TICK: Duration = Duration::from_millis(100);
/// Netlink drops events when it is overrun, and reports some losses of carrier up to a second late.
const RESYNC: Duration = Duration::from_secs(1);

/// A gateway with egress addresses gives `egress`: the file with the key, and a thread for the replication.
pub async fn run(
    settings: PathBuf,
    run_dir: &Path,
    bfd_thread: &Handle,
    egress: Option<(&Path, &Handle)>,
) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut file = SettingsFile::new(settings);
    let mut tasks = JoinSet::new();
    let readiness = watch::Sender::new(Readiness::Err("the agent is starting".to_owned()));
    tasks.spawn(readiness::answer(readiness::listen(run_dir)?, readiness.subscribe()));
    let monitors = Family::ALL.map(|family| HealthMonitor::start(family, &mut tasks, bfd_thread));
    let sessions: Vec<_> = monitors.iter().map(|monitor| (monitor.family, monitor.report.clone())).collect();
    let start = |(key, thread)| EgressAddresses::start(key, sessions.clone(), &mut tasks, (bfd_thread, thread));
    let egress = egress.map(start).transpose()?;
    let outcome = egress.as_ref().map(|egress| egress.outcome.clone());
    let (flows, probe) = (FlowLogs::start(outcome.clone(), &mut tasks), PathProbe::start(&mut tasks));
    let (backlog, verdict) = (flows.backlog.subscribe(), probe.verdict.clone());
    let mut metrics = Some(metrics::Sources { readiness: readiness.subscribe(), sessions, outcome, backlog, verdict });
    let (followed, (found_limits, limits)) = (watch::Sender::new(Settings::default()), watch::channel(Vec::new()));
    tasks.spawn(connections::maintain(followed.subscribe(), found_limits));
    let (mut changes, mut pod, mut reporter) = (Changes::connect()?, Pod::new(monitors)?, Reporter::default());

    let mut has_forwarded = false;
    let mut drain = None;
    let mut next_sync = Instant::now();
    loop {
        let is_changed = file.refresh();
        let settings = file.current().and_then(|settings| match (&settings.egress, &egress) {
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
            let mut report = Report { fault: fault.clone(), ..Report::default() };
            if let Some(egress) = &egress {
                egress.configure(settings, &pod.families, fitness(fault.is_some(), drain.is_some(), &probe));
                (report, fault) = egress.report(settings, fault);
            }
            if pod.has_firewall() && !pod.is_failing() {
                flows.configure(settings, &pod.families);
                probe.configure(settings, &pod.families, egress.as_ref().map(|it| it.outcome.borrow()).as_deref());
            }
            if settings.has_reports() {
                reporter.write(&with_checks(report, &flows, &probe));
            } else {
                reporter.withdraw();
            }
        }
        publish(&readiness, fault);

        if let Some(drain) = drain.as_mut().filter(|_| egress.as_ref().is_some_and(EgressAddresses::has_successor)) {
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
    flows.stop().await;
    Ok(())
}

fn fitness(is_faulty: bool, is_terminating: bool, probe: &PathProbe) -> Fitness {
    match (is_faulty, is_terminating, probe.has_failed()) {
        (true, ..) => Fitness::Faulty,
        (_, true, _) => Fitness::Terminating,
        (.., true) => Fitness::ProbeFailed,
        _ => Fitness::Fit,
    }
}

fn with_checks(report: Report, flows: &FlowLogs, probe: &PathProbe) -> Report {
    let recording = flows.state.borrow().clone();
    let cause = recording.clone().and_then(Result::err).map(|cause| format!("it cannot record flows; {cause}"));
    let (flow_logs, probe) = (recording == Some(Ok(())), probe.verdict.borrow().clone());
    Report { flow_logs, probe, fault: report.fault.or(cause), ..report }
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
