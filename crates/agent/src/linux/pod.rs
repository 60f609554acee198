//! Sets the pod's firewall and routes, and knows what keeps it from forwarding.

use std::time::{Duration, Instant};

use super::health_monitor::HealthMonitor;
use super::init;
use super::netlink::Netlink;
use crate::dataplane::interfaces::{Detection, Interfaces};
use crate::dataplane::source_limits::Limit;
use crate::dataplane::{firewall, routing};
use crate::settings::Settings;

/// How long the pod's network may resist being set up before the agent exits, which puts the cause in the pod's status.
const SETUP_TIMEOUT: Duration = Duration::from_secs(10);

/// The pod's network, as the last [`Pod::sync`] left it.
pub struct Pod {
    netlink: Netlink,
    monitors: [HealthMonitor; 2],
    limits: Vec<Limit>,
    /// The firewall's rules.
    script: Option<String>,
    /// Those that the rules are for.
    pub families: Vec<Interfaces>,
    /// Since when setting up has failed, and the latest cause.
    failure: Option<(Instant, String)>,
}

impl Pod {
    pub fn new(monitors: [HealthMonitor; 2]) -> anyhow::Result<Self> {
        let netlink = Netlink::connect()?;
        Ok(Self { netlink, monitors, limits: Vec::new(), script: None, families: Vec::new(), failure: None })
    }

    pub fn has_firewall(&self) -> bool {
        self.script.is_some()
    }

    pub fn is_failing(&self) -> bool {
        self.failure.is_some()
    }

    /// Tells whether the limits differ from those before.
    pub fn limit(&mut self, limits: &[Limit]) -> bool {
        for Limit { source, destination } in limits.iter().filter(|limit| !self.limits.contains(limit)) {
            tracing::warn!(%source, ?destination, "refusing new connections of a source that holds its share");
        }
        std::mem::replace(&mut self.limits, limits.to_vec()) != limits
    }

    /// An error is fatal.
    pub async fn sync(&mut self, settings: &Settings) -> anyhow::Result<()> {
        let families = match self.find_interfaces(settings).await {
            Ok(families) => families,
            Err(error) => {
                self.configure(&[], settings);
                return self.tolerate(error);
            }
        };
        let script = firewall::script(&families, settings, &self.limits);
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
        (self.families, self.failure) = (families, None);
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
        self.netlink.set_routes(&[routing::INWARD, routing::OUTWARD], &routes).await?;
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

    pub fn fault(&self) -> Option<String> {
        let failure = self.failure.as_ref().map(|(_, cause)| cause.clone());
        failure
            .or_else(|| self.families.iter().find_map(Interfaces::fault))
            .or_else(|| self.monitors.iter().find_map(HealthMonitor::fault))
    }
}
