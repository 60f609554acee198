//! Runs the election and the replication of a gateway with egress addresses.

mod copies;
mod elector;
mod entries;
mod lease;
mod links;
mod receiving;
mod sending;
mod shared;

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::elector::Elector;
use self::shared::{Setup, Shared};
use super::speaker::SessionReport;
use super::stream;
use crate::Family;
use crate::dataplane::interfaces::Interfaces;
use crate::protocol::election::{Addresses, Config, Fault, Fitness, Outcome, Timers};
use crate::report::Report;
use crate::settings::Settings;

pub struct EgressAddresses {
    pub outcome: watch::Receiver<Outcome>,
    setup: watch::Sender<Option<Setup>>,
}

impl EgressAddresses {
    pub fn start(
        secret: Arc<[u8]>,
        sessions: Vec<(Family, watch::Receiver<SessionReport>)>,
        tasks: &mut JoinSet<anyhow::Result<()>>,
        (election_thread, replication_thread): (&Handle, &Handle),
    ) -> anyhow::Result<Self> {
        let (setup, progress) = (watch::Sender::default(), watch::Sender::default());
        let (outcomes, outcome) = watch::channel(Outcome { fault: Some(Fault::NoHolder), ..Outcome::default() });
        let run = u64::from_ne_bytes(stream::random()?);
        let shared = Shared { secret, run, setup: setup.subscribe(), outcome: outcome.clone() };
        let sessions = sessions.into_iter().map(|(_, report)| report).collect();
        let elector = Elector { shared: shared.clone(), sessions, progress: progress.subscribe(), outcomes };
        tasks.spawn_on(elector.run(), election_thread);
        tasks.spawn_on(sending::run(shared.clone(), progress), replication_thread);
        tasks.spawn_on(receiving::run(shared), replication_thread);
        Ok(Self { outcome, setup })
    }

    /// `families` must have their firewall already, or an address would be announced before it is translated to.
    pub fn configure(&self, settings: &Settings, families: &[Interfaces], fitness: Fitness) {
        let Some((egress, first)) = settings.egress.clone().zip(families.first()) else { return };
        let own = Addresses {
            internal: families.iter().map(|interfaces| interfaces.internal.ip()).collect(),
            external: families.iter().map(|interfaces| interfaces.external.ip()).collect(),
            mac: first.internal.link().mac.unwrap_or_default(),
        };
        let config = Config { egress, own, timers: Timers::new(settings.bfd.as_ref()), fitness };
        let setup = Some(Setup { config, families: families.to_vec() });
        self.setup.send_if_modified(|previous| std::mem::replace(previous, setup) != *previous);
    }

    pub fn has_successor(&self) -> bool {
        self.outcome.borrow().has_successor
    }

    /// `fault` is what keeps the pod from forwarding.
    /// Returns what keeps it from being ready too.
    pub fn report(&self, settings: &Settings, fault: Option<String>) -> (Report, Option<String>) {
        let outcome = self.outcome.borrow();
        let addresses = settings.egress.as_ref().map_or(&[][..], |egress| &egress.addresses);
        let lacks_arp =
            self.setup.borrow().iter().flat_map(|it| &it.families).any(|it| it.external.link().mac.is_none());
        let unfit = if lacks_arp {
            Some("egress addresses need an external interface that uses ARP, such as a macvlan".into())
        } else if addresses.is_empty() {
            Some("no egress address is reserved for the gateway".into())
        } else {
            outcome.fault.as_ref().map(ToString::to_string)
        };
        let (fault, warning) = (fault.or(unfit), outcome.warning.as_ref().map(ToString::to_string));
        let (term, held) = (outcome.term, outcome.held.clone());
        (Report { term, held, fault: fault.clone().or(warning), ..Report::default() }, fault)
    }
}
