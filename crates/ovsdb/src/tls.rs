//! TLS with a client certificate.

use std::{fmt, path::PathBuf, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::error::Fault;

/// Certificates or a key.
#[derive(Clone, PartialEq, Eq)]
pub enum Pem {
    /// Read for each connection, so it can rotate on disk.
    File(PathBuf),
    /// `origin` names it in messages.
    Text { origin: String, text: Vec<u8> },
}

impl fmt::Display for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Text { origin, .. } => f.write_str(origin),
        }
    }
}

/// Never shows the text, which may be a key.
impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What `ssl:` endpoints need.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    pub ca: Pem,
    pub cert: Pem,
    pub key: Pem,
    /// Whether the server's certificate must name the endpoint's host. Its chain is always verified.
    pub verify_name: bool,
}

impl Tls {
    pub(crate) async fn secure(&self, host: &str, stream: TcpStream) -> Result<TlsStream<TcpStream>, Fault> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| Fault::Unusable(format!("{host} is not a name that a certificate can hold")))?;
        Ok(TlsConnector::from(Arc::new(self.load().await?)).connect(name, stream).await?)
    }

    async fn load(&self) -> Result<ClientConfig, Fault> {
        let mut roots = RootCertStore::empty();
        for certificate in read::<CertificateDer>(&self.ca, "certificate").await? {
            roots.add(certificate).map_err(|error| unusable(&self.ca, error))?;
        }
        let chain = read::<CertificateDer>(&self.cert, "certificate").await?;
        let key = read::<PrivateKeyDer>(&self.key, "private key").await?.swap_remove(0);
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but the rest of Postern uses it")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Fault::Unusable(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier { roots, algorithms, verify_name: self.verify_name }))
            .with_client_auth_cert(chain, key)
            .map_err(|error| unusable(&self.cert, format!("with the key {}: {error}", self.key)))
    }
}

/// Its one or more items of this kind.
async fn read<T: PemObject>(pem: &Pem, kind: &str) -> Result<Vec<T>, Fault> {
    let text = match pem {
        Pem::File(path) => tokio::fs::read(path).await.map_err(|error| unusable(pem, error))?,
        Pem::Text { text, .. } => text.clone(),
    };
    let items: Vec<T> = T::pem_slice_iter(&text).collect::<Result<_, _>>().map_err(|error| unusable(pem, error))?;
    if items.is_empty() { Err(unusable(pem, format!("it holds no PEM {kind}"))) } else { Ok(items) }
}

fn unusable(pem: &Pem, reason: impl fmt::Display) -> Fault {
    Fault::Unusable(format!("cannot use {pem}: {reason}"))
}

/// The usual verification, with the name check made optional: certificates from `ovs-pki` name no host.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
    verify_name: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let leaf = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(&leaf, &self.roots, intermediates, now, self.algorithms.all)?;
        if self.verify_name {
            verify_server_name(&leaf, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
