//! Leader election on a Lease. Every write names the version that it read, so only one of two rivals succeeds, and
//! expiry is judged by our own clock, so the replicas' clocks need not agree.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
    jiff::Timestamp,
};
use kube::{Api, Client, api::PostParams};
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{Watches, describe_error};

/// How long a rival waits after the last renewal that it saw.
const DURATION_SECONDS: u16 = 15;
/// How long a leader acts after the start of its last renewal. Less than the duration, to leave a margin.
const DEADLINE: Duration = Duration::from_secs(10);
const PERIOD: Duration = Duration::from_secs(2);
const REQUEST: Duration = Duration::from_secs(4);

#[derive(Debug, thiserror::Error)]
pub enum LeaseError {
    #[error("the API server did not answer")]
    NoAnswer,
    #[error("a rival wrote the Lease")]
    Conflict,
    #[error("the Lease {name} is held by {holder:?}")]
    HeldByAnother { name: String, holder: String },
    #[error("{0}")]
    Api(String),
}

/// Each call has its own time limit, so that an API server which is slow at every call can still be led.
async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, LeaseError> {
    tokio::time::timeout(REQUEST, request).await.map_err(|_| LeaseError::NoAnswer)?.map_err(|error| match error {
        kube::Error::Api(status) if status.code == 409 => LeaseError::Conflict,
        other => LeaseError::Api(describe_error(other)),
    })
}

/// Whether this process leads.
#[derive(Clone)]
pub struct Leadership {
    api: Api<Lease>,
    name: String,
    identity: String,
    until: watch::Receiver<Option<Instant>>,
}

impl Leadership {
    pub fn leads(&self) -> bool {
        self.until.borrow().is_some_and(|until| Instant::now() < until)
    }

    pub async fn won(&self) {
        let mut until = self.until.clone();
        if until.wait_for(|until| until.is_some_and(|until| Instant::now() < until)).await.is_err() {
            std::future::pending::<()>().await;
        }
    }

    pub async fn lost(&self) {
        let mut changes = self.until.clone();
        loop {
            let Some(until) = *changes.borrow_and_update() else { return };
            if !matches!(tokio::time::timeout_at(until, changes.changed()).await, Ok(Ok(()))) {
                return;
            }
        }
    }

    /// Asks the API server, for a decision that must not rest on a clock which may have stood still.
    pub async fn confirm(&self) -> Result<(), LeaseError> {
        match holder(&call(self.api.get(&self.name)).await?.spec.unwrap_or_default()) {
            holder if holder == self.identity => Ok(()),
            holder => Err(LeaseError::HeldByAnother { name: self.name.clone(), holder: holder.into() }),
        }
    }
}

/// Stands for election.
pub struct Elector {
    leadership: Leadership,
    until: watch::Sender<Option<Instant>>,
    /// The Lease as last seen, and since when it has been so.
    seen: Option<(LeaseSpec, Instant)>,
    /// Its `resourceVersion` as last seen.
    revision: Option<u64>,
    watches: Watches,
}

impl Elector {
    pub fn new(client: Client, namespace: &str, name: &str, identity: &str, watches: Watches) -> Self {
        let (until, receiver) = watch::channel(None);
        let api = Api::namespaced(client, namespace);
        let leadership = Leadership { api, name: name.into(), identity: identity.into(), until: receiver };
        Self { leadership, until, seen: None, revision: None, watches }
    }

    pub fn leadership(&self) -> Leadership {
        self.leadership.clone()
    }

    /// Takes and renews the Lease until `stop`, and then frees it so that the standby need not wait.
    pub async fn run(mut self, stop: CancellationToken) {
        while !stop.is_cancelled() {
            let began = Instant::now();
            match self.attempt().await {
                Ok(leads) => {
                    if leads != self.leadership.leads() {
                        tracing::info!(leads, "leadership changed");
                    }
                    self.until.send_replace(leads.then_some(began + DEADLINE));
                }
                Err(error @ LeaseError::Conflict) => tracing::debug!("{error}"),
                Err(error) => tracing::warn!(%error, "cannot read or write the Lease"),
            }
            stop.run_until_cancelled(tokio::time::sleep_until(began + PERIOD)).await;
        }
        if self.until.send_replace(None).is_some() && self.release().await.is_err() {
            tracing::warn!("cannot release the Lease; the standby takes over when it expires");
        }
    }

    async fn attempt(&mut self) -> Result<bool, LeaseError> {
        let Leadership { api, name, identity, .. } = &self.leadership;
        let Some(mut lease) = call(api.get_opt(name)).await? else {
            // Deleting the Lease does not depose its holder, who gets the usual time to make it again.
            if self.seen.as_ref().is_some_and(|(spec, since)| !may_take(spec, identity, since.elapsed())) {
                return Ok(false);
            }
            let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
            let spec = Some(taken(LeaseSpec::default(), identity));
            return call(api.create(&PostParams::default(), &Lease { metadata, spec })).await.map(|_| true);
        };
        // The Lease is written every few seconds, so it is the first object to show that etcd has gone back in time.
        let revision = lease.metadata.resource_version.as_ref().and_then(|text| text.parse().ok());
        if std::mem::replace(&mut self.revision, revision) > revision {
            tracing::warn!("the API server's data is older than it was, as after a restore; listing everything again");
            self.watches.relist();
        }
        let spec = lease.spec.take().unwrap_or_default();
        let since = self.seen.take().filter(|(seen, _)| *seen == spec).map_or_else(Instant::now, |(_, since)| since);
        self.seen = Some((spec.clone(), since));
        if !may_take(&spec, identity, since.elapsed()) {
            return Ok(false);
        }
        lease.spec = Some(taken(spec, identity));
        call(api.replace(name, &PostParams::default(), &lease)).await.map(|_| true)
    }

    async fn release(&self) -> Result<(), LeaseError> {
        let Leadership { api, name, identity, .. } = &self.leadership;
        let mut lease = call(api.get(name)).await?;
        if let Some(spec) = lease.spec.as_mut().filter(|spec| holder(spec) == identity) {
            spec.holder_identity = None;
            call(api.replace(name, &PostParams::default(), &lease)).await?;
        }
        Ok(())
    }
}

fn holder(spec: &LeaseSpec) -> &str {
    spec.holder_identity.as_deref().unwrap_or_default()
}

fn may_take(spec: &LeaseSpec, identity: &str, unchanged_for: Duration) -> bool {
    let seconds = spec.lease_duration_seconds.and_then(|seconds| u16::try_from(seconds).ok());
    let expired = unchanged_for >= Duration::from_secs(seconds.unwrap_or(DURATION_SECONDS).into());
    expired || ["", identity].contains(&holder(spec))
}

fn taken(mut spec: LeaseSpec, identity: &str) -> LeaseSpec {
    let now = Some(MicroTime(Timestamp::now()));
    if holder(&spec) != identity {
        spec.holder_identity = Some(identity.into());
        spec.acquire_time.clone_from(&now);
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    }
    LeaseSpec { renew_time: now, lease_duration_seconds: Some(DURATION_SECONDS.into()), ..spec }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rivals_lease_is_taken_only_after_it_stood_still_for_its_duration() {
        let theirs = taken(LeaseSpec::default(), "a");
        assert!(!may_take(&theirs, "b", Duration::from_millis(14_999)));
        assert!(may_take(&theirs, "b", Duration::from_secs(15)));
        assert!(may_take(&theirs, "a", Duration::ZERO));
        assert!(may_take(&LeaseSpec { holder_identity: None, ..theirs }, "b", Duration::ZERO));
    }

    #[tokio::test]
    async fn an_api_server_that_is_slow_at_every_call_can_be_led() {
        let slow = tower::service_fn(|_| async {
            tokio::time::sleep(Duration::from_millis(2100)).await;
            Ok::<_, std::convert::Infallible>(axum::http::Response::new(axum::body::Body::from("{}")))
        });
        let client = Client::new(slow, "default");
        let watches = Watches::new(client.clone(), crate::runtime::Store::default(), None);
        assert!(Elector::new(client, "default", "postern", "a", watches).attempt().await.unwrap());
    }

    #[test]
    fn a_takeover_counts_as_a_transition_and_a_renewal_does_not() {
        let renewed = taken(taken(LeaseSpec::default(), "a"), "a");
        assert_eq!(renewed.lease_transitions, Some(0));
        assert_eq!(taken(renewed, "b").lease_transitions, Some(1));
    }
}
