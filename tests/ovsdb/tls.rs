//! `ssl:` endpoints.

use std::fs;

use ovsdb::{Pem, Tls};
use postern::ovn::{Config, Ovn};
use rcgen::KeyPair;
use tempfile::TempDir;

use crate::{
    authority::{Authority, Files},
    fixture::{apply, config, down_with, gateway, populate, session, up_after},
    server::Server,
};

struct Rig {
    authority: Authority,
    server: Server,
    server_folder: TempDir,
    client_folder: TempDir,
    files: Files,
}

impl Rig {
    /// A server whose certificate does not name its address.
    fn new() -> Self {
        let (authority, server_folder, client_folder) =
            (Authority::new("first"), TempDir::new().unwrap(), TempDir::new().unwrap());
        let issued = authority.issue(server_folder.path(), "ovn");
        let files = authority.issue(client_folder.path(), "postern");
        let server = Server::with_tls(&issued.ca, &issued.cert, &issued.key);
        Self { authority, server, server_folder, client_folder, files }
    }

    fn reissue_server(&mut self) {
        self.server.stop();
        self.authority.issue(self.server_folder.path(), &self.server.address.ip().to_string());
        self.server.restart();
    }

    fn connect(&self, verify_name: bool) -> Ovn {
        let [ca, cert, key] = [&self.files.ca, &self.files.cert, &self.files.key].map(|file| Pem::File(file.clone()));
        let tls = Some(Tls { ca, cert, key, verify_name });
        Ovn::connect(Config { tls, ..config(&self.server.endpoint()) })
    }
}

#[tokio::test]
async fn certificates_that_rotate_on_disk_are_used_for_the_next_connection() {
    let mut rig = Rig::new();
    rig.reissue_server();
    populate(&rig.server);
    let ovn = rig.connect(true);
    up_after(&ovn, 0).await;
    let first = session(&ovn);

    rig.authority = Authority::new("second");
    rig.reissue_server();
    down_with(&ovn, "UnknownIssuer").await;
    fs::write(&rig.files.ca, rig.authority.0.pem()).unwrap();
    down_with(&ovn, "UnknownCA").await;
    rig.authority.issue(rig.client_folder.path(), "postern");
    up_after(&ovn, first).await;

    // Large enough to take many TLS records each way.
    let mut rows = gateway("a", &[10]);
    let hosts = (0..50_000_u32).map(|host| std::net::IpAddr::from(host.to_be_bytes()).into());
    rows.address_sets.insert("a.large".to_owned(), hosts.collect());
    ovn.lock().await.unwrap();
    apply(&ovn, &[("a", &rows)]).await;
}

#[tokio::test]
async fn the_name_check_can_be_turned_off_and_the_chain_check_cannot() {
    let rig = Rig::new();
    down_with(&rig.connect(true), "not valid for name").await;
    up_after(&rig.connect(false), 0).await;
    fs::write(&rig.files.ca, Authority::new("other").0.pem()).unwrap();
    down_with(&rig.connect(false), "UnknownIssuer").await;
}

#[test]
fn a_command_checks_no_name_by_default_as_the_chart_does_not() {
    let rig = Rig::new();
    let mut command = lab::tool(env!("CARGO_BIN_EXE_postern"));
    command.args(["cleanup", "--dry-run", "a/b", "--ovn-northbound", &rig.server.endpoint()]);
    for (flag, file) in [("ca", &rig.files.ca), ("cert", &rig.files.cert), ("key", &rig.files.key)] {
        command.arg(format!("--ovn-{flag}-file={}", file.display()));
    }
    // There is no cluster, which it turns to next.
    let said = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(said.contains("OVN is done"), "{said}");
}

#[tokio::test]
async fn unusable_files_are_named() {
    let rig = Rig::new();
    down_with(&Ovn::connect(config(&rig.server.endpoint())), "ssl: needs a CA").await;
    fs::write(&rig.files.key, KeyPair::generate().unwrap().serialize_pem()).unwrap();
    down_with(&rig.connect(false), "cert.pem: with the key").await;
    fs::write(&rig.files.key, "").unwrap();
    down_with(&rig.connect(false), "key.pem: it holds no PEM private key").await;
    fs::remove_file(&rig.files.ca).unwrap();
    down_with(&rig.connect(false), "ca.pem: No such file").await;
}
