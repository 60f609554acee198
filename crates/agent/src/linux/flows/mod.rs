//! Records the connections that the pod translates, and serves them to the controller.

mod denials;
mod entries;
mod recorder;
mod server;

use std::net::IpAddr;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;

use self::recorder::{Order, Recorder};
use crate::dataplane::interfaces::Interfaces;
use crate::flows::Backlog;
use crate::protocol::election::Outcome;
use crate::settings::Settings;

/// How long an agent that stops waits for the controller to take its last records.
const LAST_WAIT: Duration = Duration::from_secs(3);

pub struct FlowLogs {
    pub backlog: watch::Sender<Backlog>,
    /// `Ok` while connections are recorded.
    pub state: watch::Receiver<Option<Result<(), String>>>,
    order: watch::Sender<Order>,
}

impl FlowLogs {
    /// `election` is for a gateway with egress addresses.
    pub fn start(election: Option<watch::Receiver<Outcome>>, tasks: &mut JoinSet<anyhow::Result<()>>) -> Self {
        let (backlog, order) = (watch::Sender::new(Backlog::new(fastrand::u64(1..))), watch::Sender::default());
        let (states, state) = watch::channel(None);
        tasks.spawn(Recorder { order: order.subscribe(), election, backlog: backlog.clone(), state: states }.run());
        tasks.spawn(server::serve(backlog.clone()));
        Self { backlog, state, order }
    }

    /// The firewall of `settings` must be in place, as it is what makes the kernel count.
    pub fn configure(&self, settings: &Settings, families: &[Interfaces]) {
        let peers = settings.egress.iter().flat_map(|egress| &egress.peers).flat_map(|peer| &peer.external).copied();
        let replicas: Vec<IpAddr> = families.iter().map(|it| it.external.ip()).chain(peers).collect();
        let order =
            Order { is_on: settings.flow_logs, is_stopping: false, has_filter: settings.filter.is_some(), replicas };
        self.order.send_if_modified(|previous| std::mem::replace(previous, order) != *previous);
    }

    /// Reports the connections that are still open, and gives the controller a moment to read that.
    pub async fn stop(mut self) {
        if self.state.borrow().is_none() {
            return;
        }
        self.order.send_modify(|order| order.is_stopping = true);
        let written = async {
            let _ = self.state.wait_for(Option::is_none).await;
            let _ = self.backlog.subscribe().wait_for(Backlog::is_written).await;
        };
        if tokio::time::timeout(LAST_WAIT, written).await.is_err() {
            tracing::warn!("stopping with flow records that no controller has read");
        }
    }
}
