//! One family's gateway probe and the BFD session that it gates. Both run on the BFD thread and follow [`MonitorConfig`].

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::gateway_probe;
use super::monitor_config::{Endpoints, MonitorConfig, Reachability, Target};
use super::settings_file;
use super::speaker::{SessionReport, Speaker};
use crate::Family;
use crate::dataplane::interfaces::Interfaces;
use crate::settings::Bfd;

pub struct HealthMonitor {
    pub family: Family,
    pub report: watch::Receiver<SessionReport>,
    config: watch::Sender<MonitorConfig>,
    reachability: watch::Receiver<Reachability>,
}

impl HealthMonitor {
    pub fn start(family: Family, tasks: &mut JoinSet<anyhow::Result<()>>, thread: &Handle) -> Self {
        let config = watch::Sender::default();
        let (verdict, reachability) = watch::channel(Reachability::default());
        let (reporter, report) = watch::channel(SessionReport::default());
        tasks.spawn_on(gateway_probe::run(config.subscribe(), verdict), thread);
        let speaker = Speaker { config: config.subscribe(), reachability: reachability.clone(), report: reporter };
        tasks.spawn_on(speaker.run(), thread);
        Self { family, report, config, reachability }
    }

    /// Both stop if there are no interfaces of this family.
    pub fn configure(&self, families: &[Interfaces], bfd: Option<&Bfd>) {
        let interfaces = families.iter().find(|interfaces| interfaces.family() == self.family);
        let peer = bfd.and_then(|bfd| bfd.peers.iter().copied().find(|peer| Family::of(*peer) == self.family));
        let config = MonitorConfig {
            target: interfaces.filter(|interfaces| interfaces.fault().is_none()).map(
                |Interfaces { external, .. }| Target {
                    link: external.link().index,
                    mac: external.link().mac,
                    address: external.ip(),
                    gateway: external.side.gateway,
                },
            ),
            endpoints: interfaces
                .zip(peer)
                .map(|(interfaces, peer)| Endpoints { local: interfaces.internal.ip(), peer }),
            timers: bfd.and_then(|bfd| settings_file::timers(bfd).ok()),
        };
        self.config.send_if_modified(|previous| std::mem::replace(previous, config) != config);
    }

    /// What is wrong with the external gateway, if it is being probed.
    pub fn fault(&self) -> Option<String> {
        let gateway = self.config.borrow().target?.gateway;
        let protocol = if gateway.is_ipv4() { "ARP" } else { "neighbour discovery" };
        match *self.reachability.borrow() {
            Reachability::Answering => None,
            Reachability::Unknown => Some(format!("waiting for the external gateway {gateway} to answer {protocol}")),
            Reachability::Silent => Some(format!(
                "the external gateway {gateway} does not answer {protocol}; check the subnet's gateway and this \
                 node's link to the external network"
            )),
        }
    }
}
