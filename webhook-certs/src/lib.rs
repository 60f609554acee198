//! Serving certificates for Kubernetes webhooks, and upkeep of the `caBundle` fields that make the API server trust
//! them.
//!
//! ```text
//! Secret (one CA) ──> managed ─┐                 1. the CA joins every caBundle      (targets)
//!                              ├──> resolver     2. the API servers get time to see it (settling)
//! tls.crt, tls.key ──> files ──┘                 3. a certificate under it is served
//! ```
//!
//! Replicas need no leader: every write is conditional on the version that was read. Watches only prompt a pass,
//! and each pass reads afresh, so a replica whose watch lags cannot undo another's work.

mod authority;
mod certificate;
mod error;
mod files;
mod managed;
mod resolver;
mod secret;
mod settling;
mod targets;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, StreamExt, stream::BoxStream};
use kube::{
    Api, Client,
    api::DynamicObject,
    runtime::{WatchStreamExt, watcher},
};
use rustls::server::ResolvesServerCert;

use crate::{error::Error, files::Files, managed::Managed, resolver::Resolver};
pub use crate::{managed::SelfManaged, targets::Targets};

/// The longest wait between passes. Timers stop while a machine is suspended, and a watch can die in silence.
const RESYNC: Duration = Duration::from_secs(30);
const FIRST_RETRY: Duration = Duration::from_millis(100);
/// The field manager of our writes.
const MANAGER: &str = "webhook-certs";

/// A webhook server's certificate. Nothing happens until [`run`](Self::run) is polled.
pub struct Certificates {
    client: Client,
    targets: Targets,
    source: Source,
    resolver: Arc<Resolver>,
}

enum Source {
    Managed(SelfManaged),
    Files(PathBuf),
}

impl Certificates {
    /// Keeps a CA in a Secret that all replicas share, and serves a certificate whose key never leaves this process.
    pub fn self_managed(client: Client, settings: SelfManaged) -> Self {
        Self { client, targets: settings.targets.clone(), source: Source::Managed(settings), resolver: Arc::default() }
    }

    /// Serves `tls.crt` and `tls.key` from `directory`, and follows changes to them. If there is a `ca.crt`, it is
    /// added to the bundles of `targets`.
    pub fn from_files(directory: impl Into<PathBuf>, client: Client, targets: Targets) -> Self {
        Self { client, targets, source: Source::Files(directory.into()), resolver: Arc::default() }
    }

    /// Always gives the current certificate. Handshakes fail until there is one.
    pub fn resolver(&self) -> Arc<dyn ResolvesServerCert> {
        self.resolver.clone()
    }

    /// Whether a certificate that is valid now is being served and its CA has reached every target that exists.
    pub fn ready(&self) -> bool {
        self.resolver.ready()
    }

    /// When the serving certificate expires.
    pub fn not_after(&self) -> Option<SystemTime> {
        self.resolver.current().map(|leaf| leaf.not_after)
    }

    /// When the CA behind the serving certificate expires, if that is known.
    pub fn ca_not_after(&self) -> Option<SystemTime> {
        self.resolver.current()?.ca_not_after
    }

    /// Keeps the certificate and the bundles current until dropped. Failures are logged and retried.
    pub async fn run(self: Arc<Self>) {
        let (client, targets, resolver) = (&self.client, &self.targets, &*self.resolver);
        let mut changes = targets.changes(client);
        match &self.source {
            Source::Managed(settings) => {
                let mut managed = Managed::new(client, settings, resolver);
                changes.push(managed.changes());
                let mut pace = Pace::new(changes, managed.interval());
                loop {
                    pace.wait(managed.pass().await).await;
                }
            }
            Source::Files(directory) => {
                let mut files = Files::new(client, directory, targets, resolver);
                changes.push(files.changes());
                let mut pace = Pace::new(changes, RESYNC);
                loop {
                    pace.wait(files.pass().await).await;
                }
            }
        }
    }
}

/// The cryptography that keys are loaded with, for the server that uses them.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is the provider that kube and rcgen use here"
)]
pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Yields whenever something may have changed.
type Changes = BoxStream<'static, ()>;

fn watch(api: Api<DynamicObject>, name: &str) -> Changes {
    let config = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let name = name.to_owned();
    let events = watcher(api, config).default_backoff().filter_map(move |event| {
        let event = event.inspect_err(|error| tracing::warn!(name, %error, "a certificate watch failed"));
        std::future::ready(event.ok().map(drop))
    });
    events.boxed()
}

/// Decides when the next pass runs.
struct Pace {
    changes: futures::stream::SelectAll<Changes>,
    interval: Duration,
    retry: Duration,
}

impl Pace {
    fn new(changes: Vec<Changes>, interval: Duration) -> Self {
        Self { changes: futures::stream::select_all(changes), interval, retry: FIRST_RETRY }
    }

    /// `outcome` is that of the last pass, which may ask for the next one to come early.
    async fn wait(&mut self, outcome: Result<Option<Duration>, Error>) {
        let pause = match outcome {
            Ok(wanted) => {
                self.retry = FIRST_RETRY;
                wanted.unwrap_or(self.interval)
            }
            Err(error) => {
                if error.is_lost_race() {
                    tracing::debug!(%error, "another writer was first");
                } else {
                    tracing::warn!(%error, "cannot bring the webhook certificate up to date");
                }
                self.retry = (self.retry * 2).min(RESYNC);
                self.retry
            }
        };
        // The floor bounds the write rate if some other injector insists on a different bundle.
        tokio::time::sleep(FIRST_RETRY).await;
        let _ = tokio::time::timeout(pause.min(self.interval), self.changes.next()).await;
        while self.changes.next().now_or_never().flatten().is_some() {}
    }
}
