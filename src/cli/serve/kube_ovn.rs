//! Keeps what the process knows of kube-ovn current.
//!
//! This asks and does not watch, because the process has one watch for each kind, and that of Deployments is limited to
//! gateways'.

use std::time::Duration;

use kube::Client;
use tokio::sync::watch;

use crate::{
    api::views::KubeOvnController,
    ovn,
    runtime::discovery::{Discovery, NotFound},
};

const POLL: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(1);
/// Lets the other replica restart first, so that one of them answers.
const LEADER_RESTARTS_LATER: Duration = Duration::from_secs(20);

pub struct KubeOvn {
    client: Client,
    discovery: Discovery,
    /// kube-ovn's defaults while it has not been found.
    controller: watch::Sender<KubeOvnController>,
    northbound: watch::Sender<Result<ovn::Config, String>>,
}

impl KubeOvn {
    pub fn new(client: Client, discovery: Discovery) -> Self {
        let northbound = watch::Sender::new(discovery.given().ok_or_else(|| "looking for kube-ovn".into()));
        Self { client, discovery, controller: watch::Sender::default(), northbound }
    }

    pub fn controller(&self) -> watch::Receiver<KubeOvnController> {
        self.controller.subscribe()
    }

    /// The database is looked for only while a module holds one of these.
    pub fn northbound(&self) -> ovn::Location {
        self.northbound.subscribe()
    }

    /// Returns once the API server has said whether kube-ovn is there. A default VPC is written into gateways for good,
    /// so it must not be a guess.
    pub async fn find(&self) -> Result<KubeOvnController, NotFound> {
        loop {
            match self.discovery.controller(&self.client).await {
                Ok(found) => {
                    self.controller.send_if_modified(|known| replace(known, found.clone()));
                    return Ok(found);
                }
                Err(NotFound::Unanswered(cause)) => tracing::warn!("{cause}"),
                absent => return absent,
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Follows the database and its certificates, from what [`Self::find`] gave if any module needs kube-ovn. Returns when
    /// the process should restart, because kube-ovn has settings that `fit` rejects.
    pub async fn until_outdated(
        &self,
        found: Option<Result<KubeOvnController, NotFound>>,
        fit: impl Fn(&KubeOvnController) -> bool,
        leads: impl Fn() -> bool,
    ) {
        let Some(mut found) = found else { return std::future::pending().await };
        if let Err(cause) = &found {
            tracing::warn!("taking kube-ovn's defaults for what is not given: {cause}");
        }
        while fit(&self.controller.borrow()) {
            if self.northbound.receiver_count() > 0 {
                self.publish(self.discovery.northbound(&self.client, &found).await);
            }
            tokio::time::sleep(POLL).await;
            found = self.find().await;
        }
        tracing::info!("kube-ovn's settings have changed, and are read only at a start");
        if leads() {
            tokio::time::sleep(LEADER_RESTARTS_LATER).await;
        }
    }

    /// What has been found stays in use until there is something new: kube-ovn may be in the midst of a reinstall.
    fn publish(&self, found: Result<ovn::Config, NotFound>) {
        let found = found.map_err(|cause| cause.to_string());
        let is_news = |known: &mut Result<_, _>| (found.is_ok() || known.is_err()) && replace(known, found.clone());
        if self.northbound.send_if_modified(is_news) {
            match found {
                Ok(config) => tracing::info!(endpoints = %config.endpoints, "found OVN's northbound database"),
                Err(cause) => tracing::warn!("cannot find OVN's northbound database: {cause}"),
            }
        }
    }
}

/// Whether that changed it.
fn replace<T: PartialEq>(known: &mut T, new: T) -> bool {
    let differs = *known != new;
    *known = new;
    differs
}
