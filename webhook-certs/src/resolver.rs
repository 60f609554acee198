//! The certificate being served, behind the interface that rustls asks at each handshake.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::SystemTime,
};

use parking_lot::RwLock;
use rustls::{
    pki_types::PrivateKeyDer,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use crate::{certificate::Certificate, error::Error};

/// The cryptography that keys are loaded with, for the server that uses them.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but it is the provider that kube and rcgen use here"
)]
pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A serving certificate with its key.
#[derive(Clone, Debug)]
pub(crate) struct Leaf {
    pub(crate) key: Arc<CertifiedKey>,
    pub(crate) not_before: SystemTime,
    pub(crate) not_after: SystemTime,
    pub(crate) ca_not_after: Option<SystemTime>,
}

impl Leaf {
    /// Fails unless `key` belongs to the first certificate of `chain`.
    pub(crate) fn new(
        chain: &[Certificate],
        key: PrivateKeyDer<'static>,
        ca_not_after: Option<SystemTime>,
    ) -> Result<Self, Error> {
        let first = chain.first().ok_or(rustls::Error::NoCertificatesPresented)?;
        let ders = chain.iter().map(|certificate| certificate.der.clone()).collect();
        let key = Arc::new(CertifiedKey::from_der(ders, key, &crypto_provider())?);
        Ok(Self { key, not_before: first.not_before, not_after: first.not_after, ca_not_after })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Resolver {
    leaf: RwLock<Option<Leaf>>,
    /// Never cleared: if one bundle is lost later, taking every replica out of service would break the others too.
    trusted: AtomicBool,
}

impl Resolver {
    pub(crate) fn current(&self) -> Option<Leaf> {
        self.leaf.read().clone()
    }

    pub(crate) fn serve(&self, leaf: Leaf) {
        let not_after = time::OffsetDateTime::from(leaf.not_after);
        tracing::info!(%not_after, "serving a new webhook certificate");
        *self.leaf.write() = Some(leaf);
    }

    pub(crate) fn mark_trusted(&self) {
        self.trusted.store(true, Ordering::Relaxed);
    }

    pub(crate) fn ready(&self) -> bool {
        self.trusted.load(Ordering::Relaxed)
            && self.current().is_some_and(|leaf| (leaf.not_before..leaf.not_after).contains(&SystemTime::now()))
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current().map(|leaf| leaf.key)
    }
}
