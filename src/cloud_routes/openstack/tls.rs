//! Whom to trust, and who we are.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};

/// The texts are PEM.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Tls {
    /// Trusted in place of the system's CAs.
    pub ca: Option<String>,
    /// A client certificate and its key.
    pub identity: Option<(String, String)>,
    pub insecure: bool,
}

impl Tls {
    pub(super) fn config(&self) -> Result<ClientConfig> {
        let provider = Arc::new(webhook_certs::crypto_provider());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = if self.insecure {
            tracing::warn!("tls-insecure is set, so whoever poses as the cloud gets its credentials; prefer ca-file");
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
        } else {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(match &self.ca {
                Some(ca) => certificates(ca, "ca-file")?,
                None => rustls_native_certs::load_native_certs().certs,
            });
            builder.with_root_certificates(roots)
        };
        let Some((cert, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        // The parser's own error may quote the key.
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok().context("key-file holds no key in PEM")?;
        builder.with_client_auth_cert(certificates(cert, "cert-file")?, key).context("cert-file and key-file")
    }
}

fn certificates(pem: &str, setting: &str) -> Result<Vec<CertificateDer<'static>>> {
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok).collect();
    ensure!(!certificates.is_empty(), "{setting} holds no certificate in PEM");
    Ok(certificates)
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
