//! Keys that are made for one lab and removed with it.

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;

use crate::addresses::{API_SERVER, CONTROL};
use crate::state::{State, sha256};

pub fn write(state: &State) -> Result<()> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "Postern lab");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
    let (v4, v6) = (CONTROL.v4().to_string(), CONTROL.v6().to_string());
    let names = [&v4, &v6, "10.96.0.1", "kubernetes.default.svc"].map(String::from);
    let (server, accounts) = (KeyPair::generate()?, KeyPair::generate()?);
    state.write("pki/ca.crt", authority.pem())?;
    state.write("pki/server.crt", CertificateParams::new(names)?.signed_by(&server, &authority)?.pem())?;
    state.write("pki/server.key", server.serialize_pem())?;
    state.write("pki/accounts.key", accounts.serialize_pem())?;
    state.write("pki/accounts.pub", accounts.public_key_pem())?;

    let token = sha256(&KeyPair::generate()?.serialize_der());
    state.write("pki/tokens.csv", format!("{token},admin,admin,system:masters\n"))?;
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "lab", "cluster": {"server": API_SERVER, "certificate-authority": "pki/ca.crt"}}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        "current-context": "lab",
    });
    crate::state::replace(&state.path("kubeconfig"), format!("{kubeconfig:#}").as_bytes(), 0o600)
}
