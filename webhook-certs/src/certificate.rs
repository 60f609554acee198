//! A parsed certificate, and bundles of them as PEM.

use std::time::{Duration, SystemTime};

use base64::{Engine, engine::general_purpose::STANDARD};
use rustls::pki_types::{CertificateDer, pem::PemObject};

/// Our certificates are valid from this long before they were made, for API servers whose clocks are behind.
pub(crate) const BACKDATING: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, Eq, PartialEq)]
pub(crate) struct Certificate {
    pub(crate) der: CertificateDer<'static>,
    pub(crate) not_before: SystemTime,
    pub(crate) not_after: SystemTime,
}

impl Certificate {
    pub(crate) fn from_der(der: CertificateDer<'static>) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(&der).ok()?;
        let validity = parsed.validity();
        let (not_before, not_after) = (validity.not_before.to_datetime(), validity.not_after.to_datetime());
        Some(Self { der, not_before: not_before.into(), not_after: not_after.into() })
    }
}

/// Whether two thirds of the life of a certificate that we made have passed, or it was made while the clock was ahead
/// and is not valid yet.
pub(crate) fn due(not_before: SystemTime, not_after: SystemTime, now: SystemTime) -> bool {
    let life = not_after.duration_since(not_before + BACKDATING).unwrap_or_default();
    now >= not_after - life / 3 || now < not_before
}

/// Skips whatever is not a certificate, as the API server does.
pub(crate) fn from_pem(pem: &[u8]) -> Vec<Certificate> {
    CertificateDer::pem_slice_iter(pem).filter_map(|der| Certificate::from_der(der.ok()?)).collect()
}

pub(crate) fn to_pem(certificates: &[Certificate]) -> String {
    let mut pem = String::new();
    for certificate in certificates {
        pem.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in certificate.der.chunks(48) {
            STANDARD.encode_string(line, &mut pem);
            pem.push('\n');
        }
        pem.push_str("-----END CERTIFICATE-----\n");
    }
    pem
}

/// The unexpired certificates, each once, in their order.
pub(crate) fn live(certificates: impl IntoIterator<Item = Certificate>, now: SystemTime) -> Vec<Certificate> {
    let mut kept = Vec::new();
    for certificate in certificates {
        if certificate.not_after > now && !kept.contains(&certificate) {
            kept.push(certificate);
        }
    }
    kept
}
