//! Makes CAs and the serving certificates under them. No I/O.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::PrivatePkcs8KeyDer;

use crate::{
    certificate::{self, BACKDATING, Certificate},
    error::Error,
    resolver::Leaf,
};

/// A CA with its key.
#[derive(Clone, PartialEq)]
pub(crate) struct Authority {
    pub(crate) certificate: Certificate,
    pub(crate) key_pem: String,
}

impl Authority {
    pub(crate) fn generate(lifetime: Duration, now: SystemTime) -> Result<Self, Error> {
        let key = KeyPair::generate()?;
        let stamp = time::OffsetDateTime::from(now).unix_timestamp();
        let mut params = params(&format!("webhook CA {stamp}"), Vec::new(), now, now + lifetime)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self { certificate: parsed(&params.self_signed(&key)?)?, key_pem: key.serialize_pem() })
    }

    /// Gives nothing unless the certificate is a CA and the key is its own.
    pub(crate) fn from_pem(certificate: &[u8], key: &[u8]) -> Option<Self> {
        let certificate = certificate::from_pem(certificate).into_iter().next()?;
        let key_pem = String::from_utf8(key.to_vec()).ok()?;
        let key = KeyPair::from_pem(&key_pem).ok()?;
        let (_, x509) = x509_parser::parse_x509_certificate(&certificate.der).ok()?;
        let usable = x509.is_ca() && *x509.public_key().subject_public_key.data == *key.public_key_raw();
        usable.then_some(Self { certificate, key_pem })
    }

    /// Issues a serving certificate with a new key. It never outlives this CA.
    pub(crate) fn issue(&self, names: &[String], lifetime: Duration, now: SystemTime) -> Result<Leaf, Error> {
        let issuer = Issuer::from_ca_cert_der(&self.certificate.der, KeyPair::from_pem(&self.key_pem)?)?;
        let key = KeyPair::generate()?;
        let mut params = params("webhook", names.to_vec(), now, self.certificate.not_after.min(now + lifetime))?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let chain = [parsed(&params.signed_by(&key, &issuer)?)?];
        Leaf::new(&chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into(), Some(self.certificate.not_after))
    }
}

fn params(subject: &str, names: Vec<String>, now: SystemTime, end: SystemTime) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, subject);
    params.not_before = (now - BACKDATING).into();
    params.not_after = end.into();
    Ok(params)
}

fn parsed(made: &rcgen::Certificate) -> Result<Certificate, Error> {
    Certificate::from_der(made.der().clone()).ok_or(Error::Issue(rcgen::Error::CouldNotParseCertificate))
}
