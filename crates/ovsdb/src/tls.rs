//! TLS with a client certificate.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
    sync::Arc,
};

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

/// PEM files for `ssl:` endpoints. They are read for each connection, so they can rotate on disk.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
    /// Whether the server's certificate must name the endpoint's host. Its chain is always verified.
    pub verify_name: bool,
}

impl TlsFiles {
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
            .map_err(|error| unusable(&self.cert, format!("with the key {}: {error}", self.key.display())))
    }
}

/// The one or more items of this kind in a file.
async fn read<T: PemObject>(path: &Path, kind: &str) -> Result<Vec<T>, Fault> {
    let pem = tokio::fs::read(path).await.map_err(|error| unusable(path, error))?;
    let items: Vec<T> = T::pem_slice_iter(&pem).collect::<Result<_, _>>().map_err(|error| unusable(path, error))?;
    if items.is_empty() { Err(unusable(path, format!("it holds no PEM {kind}"))) } else { Ok(items) }
}

fn unusable(path: &Path, reason: impl Display) -> Fault {
    Fault::Unusable(format!("cannot use {}: {reason}", path.display()))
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
