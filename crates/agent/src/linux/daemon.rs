//! The long-running agent: keeps the kernel in step with the settings and the links, until it has drained.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::counters::Counters;
use super::health_monitor::HealthMonitor;
use super::netlink::Netlink;
use super::readiness::{self, Readiness};
use super::settings_file::SettingsFile;
use super::{connections, init, metrics};
use crate::Family;
use crate::dataplane::drain::Drain;
use crate::dataplane::interfaces::{Detection, Interfaces};
use crate::dataplane::source_limits::Limit;
use crate::dataplane::{firewall, routing};
use crate::settings::Settings;

/// How often the settings file is read.
const TICK: Duration = Duration::from_millis(100);
/// Netlink drops events when it is overrun, and reports some losses of carrier up to a second late.
const RESYNC: Duration = Duration::from_secs(1);
/// How long the pod's network may resist being set up before the agent exits, which puts the cause in the pod's status.
const SETUP_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn run(settings: PathBuf, run_dir: &Path, bfd_thread: &Handle) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut file = SettingsFile::new(settings);
    let mut tasks = JoinSet::new();
    let readiness = watch::Sender::new(Readiness::Err("the agent is starting".to_owned()));
    tasks.spawn(readiness::answer(readiness::listen(run_dir)?, readiness.subscribe()));
    let monitors = Family::ALL.map(|family| HealthMonitor::start(family, &mut tasks, bfd_thread));
    let mut metrics = Some(metrics::Sources {
        readiness: readiness.subscribe(),
        sessions: monitors.iter().map(|monitor| (monitor.family, monitor.report.clone())).collect(),
    });
    let (departed, (found_limits, limits)) = (watch::Sender::new(Vec::new()), watch::channel(Vec::new()));
    tasks.spawn(connections::maintain(departed.subscribe(), found_limits));
    let mut pod = Pod {
        netlink: Netlink::connect()?,
        monitors,
        limits: Vec::new(),
        script: None,
        link_fault: None,
        failure: None,
    };

    let mut has_forwarded = false;
    let mut drain = None;
    let mut next_sync = Instant::now();
    loop {
        let is_changed = file.refresh();
        if is_changed && let Ok(settings) = file.current() {
            departed.send_replace(settings.departed.clone());
        }
        let due = pod.limit(&limits.borrow()) || is_changed || pod.failure.is_some() || Instant::now() >= next_sync;
        if due && let Ok(settings) = file.current() {
            pod.sync(settings).await?;
            next_sync = Instant::now() + RESYNC;
        }
        // Not before the firewall has closed the port to the outside.
        if let Some(sources) = metrics.take_if(|_| pod.script.is_some()) {
            tasks.spawn(metrics::serve(sources));
        }

        let fault = file.current().map_or_else(|cause| Some(cause.to_owned()), |_| pod.fault());
        has_forwarded |= fault.is_none();
        publish(&readiness, fault);

        let forwarded = || Counters::read().ok().map(|counters| counters.outbound_packets());
        if drain.as_mut().is_some_and(|drain: &mut Drain| drain.is_over(forwarded(), Instant::now())) {
            tracing::info!("the drain is over; stopping");
            return Ok(());
        }

        tokio::select! {
            () = tokio::time::sleep(TICK) => {}
            () = pod.netlink.changed() => next_sync = Instant::now(),
            Some(ended) = tasks.join_next() => return ended?,
            _ = terminate.recv(), if drain.is_none() => {
                if !has_forwarded || file.current().is_ok_and(|settings| settings.alone) {
                    return Ok(());
                }
                tracing::info!("forwarding until OVN stops sending traffic here");
                drain = Some(Drain::begin(Instant::now()));
            }
        }
    }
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

/// The pod's network, as the last [`Pod::sync`] left it.
struct Pod {
    netlink: Netlink,
    monitors: [HealthMonitor; 2],
    limits: Vec<Limit>,
    /// The firewall's rules.
    script: Option<String>,
    link_fault: Option<String>,
    /// Since when setting up has failed, and the latest cause.
    failure: Option<(Instant, String)>,
}

impl Pod {
    /// Tells whether the limits differ from those before.
    fn limit(&mut self, limits: &[Limit]) -> bool {
        for Limit { source, destination } in limits.iter().filter(|limit| !self.limits.contains(limit)) {
            tracing::warn!(%source, ?destination, "refusing new connections of a source that holds its share");
        }
        std::mem::replace(&mut self.limits, limits.to_vec()) != limits
    }

    /// An error is fatal.
    async fn sync(&mut self, settings: &Settings) -> anyhow::Result<()> {
        let families = match self.find_interfaces(settings).await {
            Ok(families) => families,
            Err(error) => {
                self.configure(&[], settings);
                return self.tolerate(error);
            }
        };
        let script = firewall::script(&families, &settings.untranslated, &self.limits);
        if self.script.as_ref() != Some(&script) {
            families.iter().try_for_each(|interfaces| init::check(interfaces.family()))?;
            super::nft::load(&script).await?;
            self.script = Some(script);
            tracing::info!(untranslated = settings.untranslated.len(), "loaded the firewall's rules");
        }
        if let Err(error) = self.route(&families, settings).await {
            self.configure(&[], settings);
            return self.tolerate(error);
        }
        self.configure(&families, settings);
        self.link_fault = families.iter().find_map(Interfaces::fault);
        self.failure = None;
        Ok(())
    }

    async fn find_interfaces(&self, settings: &Settings) -> anyhow::Result<Vec<Interfaces>> {
        let addresses = self.netlink.addresses().await?;
        settings.families.iter().map(|path| Interfaces::find(path, &addresses)).collect()
    }

    async fn route(&self, families: &[Interfaces], settings: &Settings) -> anyhow::Result<()> {
        for port in families.iter().flat_map(|interfaces| [&interfaces.internal, &interfaces.external]) {
            if port.address.detection == Detection::Failed {
                tracing::warn!(address = %port.ip(), "another host held this pod's address; taking it over");
                self.netlink.reclaim(&port.address).await?;
            }
        }
        let bfd_peers = settings.bfd.as_ref().map_or(&[][..], |bfd| &bfd.peers);
        let routes: Vec<_> = families.iter().flat_map(|interfaces| routing::routes(interfaces, bfd_peers)).collect();
        self.netlink.set_routes(&routes).await?;
        self.netlink.set_rules(&families.iter().flat_map(routing::rules).collect::<Vec<_>>()).await
    }

    fn configure(&self, families: &[Interfaces], settings: &Settings) {
        for monitor in &self.monitors {
            monitor.configure(families, settings.bfd.as_ref());
        }
    }

    fn tolerate(&mut self, error: anyhow::Error) -> anyhow::Result<()> {
        let since = self.failure.take().map_or_else(Instant::now, |(since, _)| since);
        if since.elapsed() >= SETUP_TIMEOUT {
            return Err(error);
        }
        self.failure = Some((since, format!("{error:#}")));
        Ok(())
    }

    fn fault(&self) -> Option<String> {
        let failure = self.failure.as_ref().map(|(_, cause)| cause.clone());
        failure.or_else(|| self.link_fault.clone()).or_else(|| self.monitors.iter().find_map(HealthMonitor::fault))
    }
}
