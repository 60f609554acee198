//! One family's gateway probe and the BFD session that it gates. Both run on the BFD thread and follow [`Orders`].

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::probe::{self, Target};
use super::settings_file;
use super::speaker::{Endpoints, Report, Speaker};
use super::wiring::{Family, Wiring};
use crate::agent::bfd::Timers;
use crate::agent::settings::Bfd;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orders {
    /// `None` while the family cannot be forwarded, which silences BFD.
    pub target: Option<Target>,
    pub endpoints: Option<Endpoints>,
    pub timers: Option<Timers>,
}

/// What is known of the external gateway.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reachability {
    #[default]
    Unknown,
    Answering,
    Silent,
}

pub struct Sentry {
    pub family: Family,
    pub report: watch::Receiver<Report>,
    orders: watch::Sender<Orders>,
    reachability: watch::Receiver<Reachability>,
}

impl Sentry {
    pub fn post(family: Family, tasks: &mut JoinSet<anyhow::Result<()>>, thread: &Handle) -> Self {
        let orders = watch::Sender::default();
        let (verdict, reachability) = watch::channel(Reachability::default());
        let (reporter, report) = watch::channel(Report::default());
        tasks.spawn_on(probe::run(orders.subscribe(), verdict), thread);
        let speaker = Speaker { orders: orders.subscribe(), reachability: reachability.clone(), report: reporter };
        tasks.spawn_on(speaker.run(), thread);
        Self { family, report, orders, reachability }
    }

    /// With no wiring of its family, the sentry stands down.
    pub fn instruct(&self, wirings: &[Wiring], bfd: Option<&Bfd>) {
        let wiring = wirings.iter().find(|wiring| wiring.family() == self.family);
        let peer = bfd.and_then(|bfd| bfd.peers.iter().copied().find(|peer| Family::of(*peer) == self.family));
        let orders = Orders {
            target: wiring.filter(|wiring| wiring.fault().is_none()).map(|Wiring { external, .. }| Target {
                link: external.link().index,
                mac: external.link().mac,
                address: external.ip(),
                gateway: external.side.gateway,
            }),
            endpoints: wiring.zip(peer).map(|(wiring, peer)| Endpoints { local: wiring.internal.ip(), peer }),
            timers: bfd.and_then(|bfd| settings_file::timers(bfd).ok()),
        };
        self.orders.send_if_modified(|previous| std::mem::replace(previous, orders) != orders);
    }

    /// What is wrong with the external gateway, if it is being probed.
    pub fn fault(&self) -> Option<String> {
        let gateway = self.orders.borrow().target?.gateway;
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
