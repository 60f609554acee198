//! Certificates for `ssl:` endpoints.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub struct Files {
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
}

pub struct Authority(pub CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// Writes this authority, and a new key with a certificate for `name`.
    pub fn issue(&self, folder: &Path, name: &str) -> Files {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.0).unwrap();
        let write = |file, pem: String| {
            fs::write(folder.join(file), pem).unwrap();
            folder.join(file)
        };
        let (ca, cert) = (write("ca.pem", self.0.pem()), write("cert.pem", certificate.pem()));
        Files { ca, cert, key: write("key.pem", key.serialize_pem()) }
    }
}
