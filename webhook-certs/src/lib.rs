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
mod pace;
mod resolver;
mod secret;
mod settling;
mod targets;

use std::{path::PathBuf, sync::Arc, time::SystemTime};

use kube::Client;
use rustls::server::ResolvesServerCert;

use crate::{
    files::Files,
    managed::Managed,
    pace::{Pace, RESYNC},
    resolver::Resolver,
};
pub use crate::{managed::SelfManaged, resolver::crypto_provider, targets::Targets};

/// A webhook server's certificate. Nothing happens until [`run`](Self::run) is polled.
pub struct Certificates {
    client: Client,
    targets: Targets,
    source: Source,
    resolver: Arc<Resolver>,
}

enum Source {
    Managed(Box<SelfManaged>),
    Files(PathBuf),
}

impl Certificates {
    /// Keeps a CA in a Secret that all replicas share, and serves a certificate whose key never leaves this process.
    pub fn self_managed(client: Client, settings: SelfManaged) -> Self {
        let targets = settings.targets.clone();
        Self { client, targets, source: Source::Managed(settings.into()), resolver: Arc::default() }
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
        targets.until_token_is_known().await;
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
